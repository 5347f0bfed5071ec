package decode

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// printer writes each record as it comes, so that no input is held in memory.
type printer struct {
	w     *bufio.Writer
	json  *json.Encoder
	count int
	start time.Time // of a capture's first frame
}

func newPrinter(env *cli.Env) *printer {
	p := &printer{w: bufio.NewWriter(env.Stdout)}
	if env.JSON {
		p.json = json.NewEncoder(p.w)
		p.json.SetEscapeHTML(false)
	}
	return p
}

func (p *printer) print(r record) error {
	p.count++
	switch {
	case p.json == nil:
		p.printText(r)
	case p.count == 1:
		p.write("{\"records\": [\n")
	default:
		p.write(",")
	}
	if p.json != nil {
		return p.json.Encode(r)
	}
	_, err := p.w.Write(nil)
	return err
}

// close ends the output. JSON that has begun is completed even after a failure.
func (p *printer) close(succeeded bool) error {
	switch {
	case p.json == nil:
	case p.count > 0:
		p.write("]}\n")
	case succeeded:
		p.write("{\"records\": []}\n")
	}
	return p.w.Flush()
}

// write leaves an error for print or close to find, since the buffer keeps it.
func (p *printer) write(text string) { _, _ = p.w.WriteString(text) }

func (p *printer) line(format string, args ...any) {
	p.write(cli.Safe(strings.TrimRight(fmt.Sprintf(format, args...), " ")) + "\n")
}

func (p *printer) printText(r record) {
	if p.count == 1 {
		p.start = r.Time
	} else if r.Frame == 0 || r.Sections != nil {
		p.line("")
	}
	if r.Frame > 0 {
		p.line("%5d %.9f %s", r.Frame, r.Time.Sub(p.start).Seconds(), r.Summary)
	} else {
		p.line("%s at line %d: %s", r.Kind.title(), r.Line, r.Summary)
	}
	for _, assumption := range r.Assumed {
		p.line("  Assumed %s.", assumption)
	}
	for _, note := range r.Notes {
		p.line("  %s", note)
	}
	for _, s := range r.Sections {
		p.printSection(s)
	}
	if r.Failure != nil {
		p.line("  %s", r.Failure.Meaning)
		if len(r.Failure.Causes) > 0 {
			p.line("  Usual causes:")
		}
		for _, cause := range r.Failure.Causes {
			p.line("    - %s", cause)
		}
		if r.Failure.Vendor != nil {
			p.line("  Vendor code 0x%02x (%[1]d) has no public meaning; quote it to the vendor.", *r.Failure.Vendor)
		}
	}
}

func (k kind) title() string {
	if k == kindPacket || k == kindStatus {
		return strings.ToUpper(string(k[:1])) + string(k[1:])
	}
	return strings.ToUpper(string(k))
}

func (p *printer) printSection(s section) {
	const mostDigits = 16
	width := 0
	for _, f := range s.Fields {
		width = max(width, len(f.Name))
	}
	p.line("  %s", s.Name)
	for _, f := range s.Fields {
		bytes := f.Bytes
		if len(bytes) > mostDigits {
			bytes = bytes[:mostDigits-2] + ".."
		}
		p.line("  %5d  %-*s  %-*s  %s", f.Offset, mostDigits, bytes, max(width, 14), f.Name, f.Text)
	}
}
