package record

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// Printer writes each record as it comes, so that no input is held in memory.
type Printer struct {
	// Annotate, if set, may change each record before it is printed.
	Annotate func(*Record)

	w     *bufio.Writer
	json  *json.Encoder
	count int
	start time.Time // of a capture's first frame
}

// NewPrinter prints to standard output, as text or as JSON.
func NewPrinter(env *cli.Env) *Printer {
	p := &Printer{w: bufio.NewWriter(env.Stdout)}
	if env.JSON {
		p.json = json.NewEncoder(p.w)
		p.json.SetEscapeHTML(false)
	}
	return p
}

// Print writes one record.
func (p *Printer) Print(r Record) error {
	p.count++
	if p.Annotate != nil {
		p.Annotate(&r)
	}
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

// Close ends the output. JSON that has begun is completed even after a failure.
func (p *Printer) Close(succeeded bool) error {
	switch {
	case p.json == nil:
	case p.count > 0:
		p.write("]}\n")
	case succeeded:
		p.write("{\"records\": []}\n")
	}
	return p.w.Flush()
}

// Flush shows what has been printed. The buffer keeps an error for the next record.
func (p *Printer) Flush() { _ = p.w.Flush() }

// IsJSON reports whether records are printed as JSON.
func (p *Printer) IsJSON() bool { return p.json != nil }

// write leaves an error for Print or Close to find, since the buffer keeps it.
func (p *Printer) write(text string) { _, _ = p.w.WriteString(text) }

// Line writes a line of text, made safe for a terminal.
func (p *Printer) Line(format string, args ...any) {
	p.write(cli.Safe(strings.TrimRight(fmt.Sprintf(format, args...), " ")) + "\n")
}

func (p *Printer) printText(r Record) {
	if p.count == 1 {
		p.start = r.Time
	} else if r.Frame == 0 || r.Sections != nil {
		p.Line("")
	}
	if r.Frame > 0 {
		p.Line("%5d %.9f %s", r.Frame, r.Time.Sub(p.start).Seconds(), r.Summary)
	} else {
		p.Line("%s at line %d: %s", r.Kind.Title(), r.Line, r.Summary+r.ends())
	}
	for _, assumption := range r.Assumed {
		p.Line("  Assumed %s.", assumption)
	}
	for _, note := range r.Notes {
		p.Line("  %s", note)
	}
	for _, s := range r.Sections {
		p.printSection(s)
	}
	if r.Failure != nil {
		p.Line("  %s", r.Failure.Meaning)
		if len(r.Failure.Causes) > 0 {
			p.Line("  Usual causes:")
		}
		for _, cause := range r.Failure.Causes {
			p.Line("    - %s", cause)
		}
		if r.Failure.VendorName != "" {
			p.Line("  Vendor code %d is EFA's %s.", *r.Failure.Vendor, r.Failure.VendorName)
		} else if r.Failure.Vendor != nil {
			p.Line("  Vendor code 0x%02x (%[1]d) has no public meaning; quote it to the vendor.", *r.Failure.Vendor)
		}
	}
}

// ends says who printed a record, and whom it tried to reach, as far as the log tells.
func (r Record) ends() (text string) {
	if on := strings.TrimSpace(r.Host + " " + r.Device); on != "" {
		text = ", on " + on
	}
	switch {
	case r.Peer != "" && r.PeerAddress != "" && r.Peer != r.PeerAddress:
		text += ", to " + r.Peer + " at " + r.PeerAddress
	case r.Peer != "" || r.PeerAddress != "":
		text += ", to " + cmp.Or(r.Peer, r.PeerAddress)
	}
	return text
}

// Title returns the kind as it begins a sentence.
func (k Kind) Title() string {
	if k == Packet || k == Command || k == Status || k == Event {
		return strings.ToUpper(string(k[:1])) + string(k[1:])
	}
	return strings.ToUpper(string(k))
}

func (p *Printer) printSection(s Section) {
	const mostDigits = 16
	width := 0
	for _, f := range s.Fields {
		width = max(width, len(f.Name))
	}
	p.Line("  %s", s.Name)
	for _, f := range s.Fields {
		bytes := f.Bytes
		if len(bytes) > mostDigits {
			bytes = bytes[:mostDigits-2] + ".."
		}
		p.Line("  %5d  %-*s  %-*s  %s", f.Offset, mostDigits, bytes, max(width, 14), f.Name, f.Text)
	}
}
