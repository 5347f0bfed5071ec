// Package logline reads the lines in which programs report an RDMA failure.
//
// A line is a failed completion if it names a status in words that nothing else
// uses, or if it gives a number and speaks of a work completion (status.go).
// The program that printed a number decides its base (vendor.go). The line may also
// say who failed to reach whom (ends.go), and a terminal may have broken it (wrap.go).
// Other failures are events (event.go).
package logline

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/mlx"
)

// Report is what one line says of a failure.
type Report struct {
	// Status is that of a failed completion. Any other failure has an Event.
	Status mlx.Status
	Event  *Event

	Syndrome *uint8 // if the line gave the adapter's code in place of the status
	Vendor   *uint32
	// UnclearVendor holds the digits of a vendor code whose base is unknown.
	UnclearVendor string
	// Assumed lists each choice between readings, to follow the word "Assumed".
	Assumed []string

	Ends

	start, end int // of the text that gave the status
}

// longest is the most bytes of a line that are read. No report is half as long.
const longest = 4096

// lookAlikes mark the lines that have the words of a status, and report no new completion.
var lookAlikes = []string{
	"abort requests after transport retry", // SPDK counts its own attempts, after any failure
	"diagnosis: ",                          // the simulator explains a failure that the program has reported
}

// Parse reads a line whose words have single spaces between them.
func Parse(text string) (r Report, ok bool) {
	l := newLine(text)
	if len(text) > longest {
		l = l.aroundCue()
	}
	if !MayReport(l.lower) || l.has(lookAlikes...) {
		return r, false
	}
	r.Event = findEvent(l)
	if r.Event == nil {
		hasVendor := r.readVendor(l)
		if !r.readStatus(l, hasVendor) {
			return Report{}, false
		}
	}
	r.Ends = findEnds(l)
	return r, true
}

// aroundCue cuts a long line, such as one of JSON, down to the part that may be a report.
func (l line) aroundCue() line {
	_, at, named := findName(l.lower, false)
	if !named {
		m, _ := l.find(vendorCode)
		at = m.start
	}
	start := max(0, at-longest/2)
	end := min(len(l.text), start+longest)
	return line{l.text[start:end], l.lower[start:end]}
}

// String sums the report up, without its ends.
func (r Report) String() string {
	if r.Event != nil {
		return r.Event.Name
	}
	text := fmt.Sprintf("%v (%d)", r.Status, uint8(r.Status))
	switch {
	case r.Vendor != nil:
		text += fmt.Sprintf(", vendor 0x%02x", *r.Vendor)
	case r.UnclearVendor != "":
		text += fmt.Sprintf(", vendor %s in hex or in decimal", r.UnclearVendor)
	}
	return text
}
