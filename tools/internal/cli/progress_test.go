package cli

import (
	"strings"
	"testing"
)

func TestBarFitsEveryWidth(t *testing.T) {
	for _, total := range []int{0, 4176} {
		var out strings.Builder
		width := 200
		env := Env{Stderr: &screen{w: &out, columns: func() int { return width }}}
		bar := env.Progress("subnet manager: programming tables", total)
		for done := 30; width > 0; done, width = done+30, width-1 { // the terminal shrinks between draws
			out.Reset()
			bar.Set(done)
			line := strings.TrimSuffix(strings.TrimPrefix(out.String(), eraseBelow), "\r")
			if len(line) >= width || width > 60 && !strings.HasPrefix(line, "subnet manager: programming tables ") {
				t.Fatalf("in %d columns: %q", width, line)
			}
		}
	}
}

func TestAMessageReplacesTheBar(t *testing.T) {
	var out strings.Builder
	env := Env{Stderr: &screen{w: &out, columns: func() int { return 21 }}}
	bar := env.Progress("read", 10)
	bar.Set(5)
	env.Warnf("x")
	bar.Done()
	if want := "\x1b[Jread [===    ]  5/10\r\x1b[J\rwarning: x\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
