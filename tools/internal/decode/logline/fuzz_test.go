package logline

import (
	"os"
	"strings"
	"testing"
)

// FuzzParse feeds any two lines to each parser. A report has a real status, or else an event.
func FuzzParse(f *testing.F) {
	reports, err := os.ReadFile("../testdata/reports.txt")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(reports)) {
		if line[0] > '=' {
			f.Add(line[:len(line)/2], strings.TrimSpace(line[len(line)/2:]))
		}
	}
	f.Fuzz(func(t *testing.T, head, tail string) {
		whole := func(head, tail string) (Report, string, bool) {
			r, ok := Parse(head + tail)
			return r, OwnAddress(head + tail), ok
		}
		for _, parse := range []func(head, tail string) (Report, string, bool){whole, Extend, ParseBroken} {
			if r, _, ok := parse(head, tail); ok && (isStatus(uint64(r.Status)) == (r.Event != nil) || r.Vendor != nil && r.UnclearVendor != "") {
				t.Errorf("got %+v", r)
			}
		}
	})
}
