// Package text decodes the dumps and error lines of a log.
//
// Nearly all lines of a log are passed over at once (skim.go). The rest are sorted
// by their source (sources.go). Each source has a stream, which joins its rows into
// dumps and remembers what their titles said (stream.go).
package text

import (
	"errors"
	"fmt"
	"io"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// QPTypes are the types of QP that a WQE can be read for.
var QPTypes = map[string]mlx.Transport{"rc": mlx.RC, "uc": mlx.UC, "ud": mlx.UD, "xrc": mlx.XRCSend, "eth": mlx.RawPacket}

// Options is what the user said of the dumps, and what the caller wants besides records.
type Options struct {
	Kind    record.Kind
	QPType  string
	Receive bool
	EFA     bool // the adapter is one
	Verbose bool

	// WholeLog says that no single dump was asked about, and that finding nothing is no news.
	WholeLog bool
	// Identify, if set, hears of each address that a host gives as its own.
	Identify func(host, address string)
}

// Warning is a flaw in a part of a text. The rest of the text was read.
type Warning struct {
	error
	// Fatal says that the flaw is in the dump that the user asked about.
	Fatal bool
}

// ErrNothing is the error of a text that was read, and holds nothing to decode.
var ErrNothing = errors.New("found no hex dump, completion status or capture")

// Read passes each record of a text to emit, and returns all that was wrong with the text.
func Read(text io.Reader, o Options, emit func(record.Record) error) []error {
	d := &decoder{Options: o, emit: emit, sources: sources{streams: map[string]*stream{}, active: map[*stream]bool{}}}
	d.plain = d.newStream(logfile.Source{})
	err := logfile.Read(text, d)
	if d.emitErr == nil {
		err = errors.Join(err, d.finish())
	}
	return d.faults(err)
}

// decoder holds what the sources of a text share.
type decoder struct {
	Options
	sources
	emit    func(record.Record) error
	emitErr error
	found   int
	queues  queues

	lastText int    // the last line that was not empty
	flaws    []flaw // the first few
	warned   int
	stray    error // of the first line that only looked like a dump
}

// flaw is a dump that cannot be read, with its lines, or else a line that was skipped.
type flaw struct {
	cause       error
	first, last int
}

// isAskedAbout reports whether the user named the dump's kind, or gave little else than the dump.
func (d *decoder) isAskedAbout(f flaw) bool {
	alone := d.found == 0 && f.first <= titleReach+1 && d.lastText <= f.last+titleReach
	return f.first > 0 && !d.WholeLog && (d.Kind != "" || alone)
}

// shownWarnings is how many flaws are named by line. The rest are counted.
const shownWarnings = 10

// warn keeps a flaw for the end, so that one bad dump hides no other.
func (d *decoder) warn(f flaw) {
	d.warned++
	if d.warned <= shownWarnings {
		d.flaws = append(d.flaws, f)
	}
}

func (d *decoder) Skipped(number int) {
	d.warn(flaw{cause: fmt.Errorf("line %d: skipped, since it is longer than 1 MiB", number)})
}

func (d *decoder) faults(err error) (all []error) {
	for _, f := range d.flaws {
		all = append(all, Warning{f.cause, d.isAskedAbout(f)})
	}
	if more := d.warned - shownWarnings; more > 0 {
		all = append(all, Warning{error: fmt.Errorf("%d more dumps or lines could not be read", more)})
	}
	switch {
	case err != nil:
		return append(all, err)
	case d.found+d.warned > 0 || d.WholeLog:
		return all
	case d.stray != nil:
		return append(all, fmt.Errorf("%w; %w", ErrNothing, d.stray))
	}
	return append(all, ErrNothing)
}
