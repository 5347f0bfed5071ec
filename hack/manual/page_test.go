package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

// A page is one Markdown file of the manual.
type page struct {
	path   string // from the repository's root
	prose  string // everything outside the blocks
	blocks []block
}

// A block is a fenced piece of code, with the hidden comments that stand above it.
type block struct {
	line     int // of the first line of text
	language string
	text     string
	notes    map[string]string
}

// note matches a hidden comment such as <!-- given: var id uint64 --> or <!-- fails -->.
var note = regexp.MustCompile(`^<!-- *(given|file|fails):? *(.*?) *-->$`)

func pages(t *testing.T) []page {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs/*.md"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no page in docs: %v", err)
	}
	var all []page
	for _, path := range append(paths, filepath.Join(root, "README.md"), filepath.Join(root, "CHANGELOG.md")) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		relative, _ := filepath.Rel(root, path)
		all = append(all, parsePage(filepath.ToSlash(relative), string(text)))
	}
	return all
}

func parsePage(path, text string) page {
	p := page{path: path}
	notes := map[string]string{}
	var open *block
	for i, line := range strings.Split(strings.ReplaceAll(text, "\r", ""), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch hidden := note.FindStringSubmatch(line); {
		case fence && open == nil:
			open = &block{line: i + 2, language: language, notes: notes}
		case fence:
			p.blocks = append(p.blocks, *open)
			open, notes = nil, map[string]string{}
		case open != nil:
			open.text += line + "\n"
		case hidden != nil:
			notes[hidden[1]] += hidden[2] + "\n"
		default:
			p.prose += line + "\n"
		}
	}
	return p
}
