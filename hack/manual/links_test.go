package manual

import (
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s:]+)\)`) // a colon would make it a URL
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchor returns the name that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	anchors := map[string]bool{}
	for _, p := range all {
		for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
			anchors[p.path+"#"+anchor(match[1])] = true
		}
	}
	inReadme := map[string]bool{"README.md": true}
	for _, p := range all {
		for _, match := range link.FindAllStringSubmatch(p.prose, -1) {
			file, fragment, _ := strings.Cut(match[1], "#")
			target := p.path
			if file != "" {
				target = path.Join(path.Dir(p.path), file)
			}
			if _, err := os.Stat(path.Join(root, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.path, match[1])
			} else if fragment != "" && !anchors[target+"#"+fragment] {
				t.Errorf("%s links to %s, but that page has no such heading", p.path, match[1])
			}
			inReadme[target] = inReadme[target] || p.path == "README.md"
		}
	}
	for _, p := range all {
		if !inReadme[p.path] {
			t.Errorf("README.md does not link to %s", p.path)
		}
	}
}
