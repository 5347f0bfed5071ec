package logfile

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

type collector struct{ lines []string }

func (c *collector) Skipped(int) { c.lines = append(c.lines, "skipped") }
func (c *collector) Line(_ int, text []byte) error {
	c.lines = append(c.lines, string(text))
	return nil
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestLongLines(t *testing.T) {
	var c collector
	longest := strings.Repeat("x", MaxLine)
	if err := Read(strings.NewReader(longest+"\n"+longest+"x\r\nlast"), &c); err != nil || !slices.Equal(c.lines, []string{longest, "skipped", "last"}) {
		t.Errorf("%d lines, %v", len(c.lines), err)
	}
	if err := Read(io.MultiReader(strings.NewReader("first\n"), io.LimitReader(endless{}, 2*maxSkipped)), &c); err == nil || !strings.Contains(err.Error(), "line 2: longer than 256 MiB") {
		t.Errorf("an endless line gave %v", err)
	}
}

func TestTimes(t *testing.T) {
	for message, want := range map[string]string{
		"2026-03-01T11:00:00.5+01:00 x":    "2026-03-01T10:00:00.5Z",
		"[2026-03-01 10:00:00,25] x":       "2026-03-01T10:00:00.25Z",
		"2026/03/01 10:00:00 x":            "2026-03-01T10:00:00Z",
		"Mar  1 10:00:00 x":                "0000-03-01T10:00:00Z",
		"[Sun Mar  1 10:00:00 2026] x":     "2026-03-01T10:00:00Z",
		"[1772359200.500000] x":            "2026-03-01T10:00:00.5Z",
		"[ 1234.500000] is since the boot": "0001-01-01T00:00:00Z",
	} {
		if got := Time(message).Format(time.RFC3339Nano); got != want {
			t.Errorf("%s: got %s", message, got)
		}
	}
}

// FuzzLines holds the splitter and the sieve to what the standard library finds.
func FuzzLines(f *testing.F) {
	f.Add("node1: [1,2]<stderr>:a\r\n\r\nb CQE\rMar  1 10:00:00 n1 app[2]: c\n\n\r")
	var sieve Sieve
	sieve.Add(Letters("ab")...)
	bit := sieve.Add(Letters("cqe")...)
	words := NewWords("cqe", "ab c")
	ends, word := regexp.MustCompile("\r\n|\r|\n"), regexp.MustCompile("[cC][qQ][eE]")
	f.Fuzz(func(t *testing.T, text string) {
		text = "no mark" + text + "."
		for _, input := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			var c collector
			if err := Read(input, &c); err != nil || !slices.Equal(c.lines, ends.Split(text, -1)) {
				t.Fatalf("got %q, %v", c.lines, err)
			}
		}
		for _, line := range ends.Split(text, -1) {
			if found := sieve.Scan([]byte(line))&bit != 0; found != word.MatchString(line) {
				t.Errorf("the sieve says %v of %q", found, line)
			}
			if !words.In([]byte(line)) && word.MatchString(line) {
				t.Errorf("Words misses %q", line)
			}
			source, message := Split(Clean(line))
			if _, err := Time(message).MarshalJSON(); err != nil || source.Key == "" && source.Host != "" {
				t.Errorf("%q gave %+v, %v", line, source, err)
			}
		}
	})
}
