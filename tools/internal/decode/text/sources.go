package text

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logline"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

const (
	// patience is how many lines of other sources may part two lines of one dump or report.
	patience = 1 << 16
	// sweepEvery is how many lines pass between two looks at all the active streams.
	sweepEvery = 1024
	// mostStreams is how many idle sources are remembered.
	mostStreams = 1 << 15
	// mostWaiting is how many records wait for a source that began earlier.
	mostWaiting = 4096
)

// sources sorts lines into streams, and puts their records back into the order of the lines.
type sources struct {
	plain     *stream // takes the lines that have no label
	streams   map[string]*stream
	active    map[*stream]bool // those that may have more to come
	last      *stream          // took the line before
	waiting   []record.Record
	nextSweep int
	// following is how many more lines are looked at whatever they hold, since they
	// may end a dump or a broken line.
	following int
}

func (d *decoder) Line(number int, line []byte) error {
	if len(line) > 0 {
		d.lastText = number
	}
	if number >= d.nextSweep {
		if err := d.sweep(number); err != nil {
			return err
		}
	}
	matters := needsLook(line)
	if !matters && d.following == 0 {
		return nil
	}
	d.following = max(0, d.following-1)
	s, message := d.route(number, logfile.Clean(string(line)), matters)
	if s == nil {
		return nil
	}
	s.take(number, message)
	d.last = s
	if !s.isBusy() {
		delete(d.active, s)
	} else {
		d.active[s] = true
		d.following = max(d.following, 1)
		if matters {
			d.following = max(d.following, s.linesWanted())
		}
	}
	switch {
	case len(d.waiting) == 0:
	case len(d.active) == 0:
		return d.release(math.MaxInt)
	case len(d.active) == 1 && d.active[s] && !s.InDump():
		return d.release(s.since)
	}
	return nil
}

// route returns the stream that a line belongs to, or nil if none needs it.
func (d *decoder) route(number int, line string, matters bool) (s *stream, message string) {
	source, message := logfile.Split(line)
	s = d.streams[source.Key]
	switch {
	case source.Key == "" && d.continuesLast(number, line):
		return d.last, line
	case source.Key == "", s == nil && source.MayBeOffset && (hexdump.Opens(line) || d.plain.InDump()) && !hexdump.OpensWithOffset(message):
		s, message = d.plain, line
	case s == nil && matters:
		s = d.newStream(source)
		d.streams[source.Key] = s
		// What looks like a label may be a prefix that only the rows of a dump have.
		if number-d.plain.title.line <= titleReach && hexdump.Opens(message) {
			s.title, d.plain.title = d.plain.title, title{}
		}
	}
	if s == nil || !matters && !d.active[s] {
		return nil, ""
	}
	return s, message
}

// continuesLast reports whether a line with no label belongs to the labelled line
// before it: as the rest of a broken line, or as a row of the dump that it announced.
func (d *decoder) continuesLast(number int, line string) bool {
	if d.last == d.plain || !d.active[d.last] || number != d.last.lastLine+1 || d.plain.InDump() || d.plain.title.kind != "" {
		return false
	}
	_, isReport := logline.Parse(line)
	return !isReport && parseTitle(number, line).kind == ""
}

// sweep ends the streams that have long been silent, and passes on the records that no stream can precede.
func (d *decoder) sweep(number int) error {
	d.nextSweep = number + sweepEvery
	earliest := math.MaxInt
	for _, s := range d.inOrder() {
		if number-s.lastLine <= patience && len(d.streams) <= mostStreams {
			earliest = min(earliest, s.since)
			continue
		}
		s.end()
		delete(d.active, s)
	}
	if len(d.streams) > mostStreams {
		clear(d.streams)
	}
	if len(d.waiting) > mostWaiting {
		earliest = math.MaxInt
	}
	return d.release(earliest)
}

func (d *decoder) inOrder() []*stream {
	return slices.SortedFunc(maps.Keys(d.active), func(a, b *stream) int { return cmp.Compare(a.lastLine, b.lastLine) })
}

func (d *decoder) finish() error {
	for _, s := range d.inOrder() {
		s.end()
	}
	return d.release(math.MaxInt)
}

// release emits the records that begin before a line.
func (d *decoder) release(line int) error {
	slices.SortStableFunc(d.waiting, func(a, b record.Record) int { return cmp.Compare(a.Line, b.Line) })
	n := 0
	for ; n < len(d.waiting) && d.waiting[n].Line < line && d.emitErr == nil; n++ {
		d.emitErr = d.emit(d.waiting[n])
	}
	d.waiting = slices.Delete(d.waiting, 0, n)
	return d.emitErr
}
