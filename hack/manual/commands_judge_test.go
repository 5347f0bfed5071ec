//go:build judge

package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A command is one use of doorbell that a page shows.
type command struct {
	line   int
	text   string // for bash
	output string // what the page shows of its output
	fails  bool
}

var (
	usesDoorbell = regexp.MustCompile(`^(sudo )?doorbell `)
	needsNoCard  = regexp.MustCompile(`--sim\b|--topology\b|--from\b|doorbell (sim run|decode)\b`)
	saysItFails  = regexp.MustCompile(`#.*\bfails\b`)
	comment      = regexp.MustCompile(`\s+# .*`)
	// firstCommand matches up to the end of a line's first simple command.
	firstCommand = regexp.MustCompile(`^(?:sudo )?((?:'[^']*'|"[^"]*"|[^|<>&;])*)`)
)

// unfinished reports whether the command goes on in the next line.
func unfinished(text string) bool {
	return strings.HasSuffix(text, `\`) || strings.Count(comment.ReplaceAllString(text, ""), "'")%2 == 1
}

func (b block) commands() []command {
	var all []command
	_, fails := b.notes["fails"]
	for i, line := range strings.Split(strings.TrimSpace(b.text), "\n") {
		text, prompted := strings.CutPrefix(line, "$ ")
		switch last := len(all) - 1; {
		case last >= 0 && unfinished(all[last].text):
			all[last].text += "\n" + line
			all[last].fails = all[last].fails || saysItFails.MatchString(line)
		case b.language == "sh" || b.language == "console" && prompted:
			all = append(all, command{line: b.line + i, text: text, fails: fails || saysItFails.MatchString(text)})
		case last >= 0:
			all[last].output += line + "\n"
		}
	}
	return all
}

// shows reports whether a page's excerpt is true to the output. Three dots
// stand for anything, and the amount of white space does not matter.
func shows(excerpt, output string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	parts := strings.Split(strings.ReplaceAll(excerpt, "…", "..."), "...")
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(squeeze(part))
	}
	return regexp.MustCompile("^" + strings.Join(parts, ".*") + "$").MatchString(squeeze(output))
}

// run runs a command that needs no adapter. Of any other it only has the flags parsed.
func (c command) run(ctx context.Context, folder string) error {
	if !needsNoCard.MatchString(c.text) {
		words := firstCommand.FindStringSubmatch(comment.ReplaceAllString(c.text, ""))[1]
		c = command{text: words + " --help"}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	bash := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c", strings.TrimPrefix(c.text, "sudo "))
	bash.Dir, bash.WaitDelay = folder, time.Second
	output, err := bash.CombinedOutput()
	const usageError = 2
	switch code := bash.ProcessState.ExitCode(); {
	case c.fails && (code <= 0 || code == usageError), !c.fails && err != nil:
		return fmt.Errorf("%s\nended with code %d:\n%s", c.text, code, output)
	case c.output != "" && !shows(c.output, string(output)):
		return fmt.Errorf("%s\nprints:\n%s\nbut the page shows:\n%s", c.text, output, c.output)
	}
	return nil
}

func TestJudgeCommandsRun(t *testing.T) {
	binary := os.Getenv("DOORBELL")
	if filepath.Base(binary) != "doorbell" {
		t.Fatal("$DOORBELL must name the static doorbell binary")
	}
	t.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH"))
	for _, p := range pages(t) {
		t.Run(filepath.Base(p.path), func(t *testing.T) {
			folder := t.TempDir()
			for _, b := range p.blocks {
				if name, ok := b.notes["file"]; ok {
					if err := os.WriteFile(filepath.Join(folder, strings.TrimSpace(name)), []byte(b.text), 0o600); err != nil {
						t.Fatal(err)
					}
				}
				for _, c := range b.commands() {
					if !usesDoorbell.MatchString(c.text) {
						continue
					}
					if err := c.run(t.Context(), folder); err != nil {
						t.Errorf("%s:%d: %v", p.path, c.line, err)
					}
				}
			}
		})
	}

	for _, wrong := range []command{
		{text: "doorbell stat --no-such-flag # on a real host"},
		{text: "doorbell stat --sim", output: "2 HCAs found:\n..."},
		{text: "doorbell stat --sim", fails: true},
		{text: "doorbell pingpong rc --sim --fault drop=1"},
	} {
		if wrong.run(t.Context(), t.TempDir()) == nil {
			t.Errorf("the test accepts %+v", wrong)
		}
	}
}
