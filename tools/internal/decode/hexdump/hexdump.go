// Package hexdump finds hex dumps in text as people paste it: with offsets,
// ASCII columns, timestamps, mail quoting and other lines around and between.
//
// A line is cut into a row (row.go), rows are gathered into a block here, and
// a block is checked and joined into bytes (join.go). What cannot be read in
// exactly one way is refused with its line.
package hexdump

import (
	"fmt"
	"strings"
)

const (
	// MaxDump is the most bytes in one dump: a send queue of 32768 entries, twice over.
	MaxDump = 4 << 20

	// longRow is the most bytes in a row. A longer line is a dump by itself.
	longRow = 32
	// MaxInterruption is how many other lines may come between two rows of a dump.
	MaxInterruption = 8
	// structure divides the size of every WQE, CQE and whole MAD.
	structure = 64
)

// Dump is the bytes of one dump.
type Dump struct {
	Line, LastLine int
	Prefix         string // what precedes the hex in its first row
	Bytes          []byte
	Sparse         bool // its offsets skipped bytes, which were taken as zero
}

// Refuse returns the error for a dump that cannot be read, with its line.
func Refuse(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
}

// Handler receives the parts of a text, in order.
type Handler interface {
	// Text takes a line that is no dump, with single spaces between its words.
	Text(line int, text string)
	Dump(Dump)
	// Damaged takes the place of a dump that cannot be read. Its bytes are those of its rows, whatever their offsets.
	Damaged(Dump, error)
	// IsTitle reports whether a line announces a new dump.
	IsTitle(text string) bool
}

type heldLine struct {
	number int
	text   string
}

// Joiner passes each dump in the lines of one source, and each other line, to its Handler.
type Joiner struct {
	Handler
	open   *block
	held   []heldLine // text since the open block's last row
	blanks int        // blank lines since then
}

// InDump reports whether a dump has begun, and may go on.
func (r *Joiner) InDump() bool { return r.open != nil }

// Line takes the next line.
func (r *Joiner) Line(number int, text string) {
	var previous row
	if r.open != nil {
		previous = r.open.last()
	}
	switch next := parseRow(number, text, previous); {
	case r.open != nil && (r.squeezed(number, text) || r.wrapped(number, text)):
	case r.open != nil && (next.opens() || next.follows(previous)) && r.continues(next):
		r.add(next)
	case next.opens():
		r.Close()
		r.open = &block{stars: map[int]bool{}}
		r.add(next)
	case strings.TrimFunc(text, isSeparator) == "":
		r.blanks++
	default:
		r.other(number, strings.Join(strings.Fields(text), " "))
	}
}

// other takes a line that is no row. Inside a dump it waits, in case the dump goes on.
func (r *Joiner) other(number int, text string) {
	if r.open == nil {
		r.Text(number, text)
		return
	}
	r.held = append(r.held, heldLine{number, text})
	if len(r.held) > MaxInterruption || r.IsTitle(text) {
		r.Close()
	}
}

// squeezed takes the lines by which hexdump shortens a dump: a "*" for
// repeated rows, and an offset alone at the end.
func (r *Joiner) squeezed(number int, text string) bool {
	all, last := words(text), r.open.last()
	if len(all) == 0 || last.offset == "" || len(r.held) > 0 {
		return false
	}
	final := all[len(all)-1]
	switch {
	case shape(text[:final.start]) != shape(last.prefix):
		return false
	case final.text == "*":
		r.open.stars[len(r.open.rows)-1] = true
	case len(last.bytes) > 0 && len(final.text) == len(last.offset) && final.hex != "" && len(all) == len(words(last.prefix))+1:
		r.open.rows = append(r.open.rows, row{line: number, prefix: last.prefix, first: last.first, offset: final.text})
	default:
		return false
	}
	r.blanks = 0
	return true
}

// wrapped takes the end of a row that a mailer or a terminal moved to a line of its
// own. It is known by filling the row up to the 16 bytes that dumps have in each.
func (r *Joiner) wrapped(number int, text string) bool {
	const fullRow = 16
	b := r.open
	last := &b.rows[len(b.rows)-1]
	if len(r.held) > 0 || len(last.bytes) >= fullRow || last.junk != "" || len(b.rows) > 1 && len(b.rows[0].bytes) != fullRow {
		return false
	}
	all := words(text)
	if len(all) == 0 || len(all[0].hex) != last.digits {
		return false
	}
	whole := parseRow(number, last.text+" "+text[all[0].start:], row{})
	if len(whole.bytes) != fullRow || whole.junk != "" || whole.offset != last.offset || whole.first != last.first {
		return false
	}
	whole.line = last.line
	b.size += fullRow - len(last.bytes)
	*last, r.blanks = whole, 0
	return true
}

// continues reports whether next belongs to the open block.
func (r *Joiner) continues(next row) bool {
	b := r.open
	first, last := b.rows[0], b.last()
	switch {
	case len(last.bytes) == 0 || (next.offset == "") != (first.offset == "") && next.opens() && b.size%structure == 0:
		return false
	case b.hasOffsets() && !labelled(last, next) && next.offset != "":
		return !isZero(next.offset)
	case len(first.bytes) > longRow:
		return false
	case len(r.held) == 0 && (len(b.rows) == 1 || r.blanks <= b.spacing):
		return true
	}
	// After a gap, only a dump that stopped inside a structure goes on.
	return b.size%structure != 0 && len(last.bytes) == len(first.bytes) && next.digits == first.digits
}

func (r *Joiner) add(next row) {
	b := r.open
	if len(b.rows) == 1 {
		b.spacing = r.blanks
	}
	b.rows = append(b.rows, next)
	b.size += len(next.bytes)
	if b.size > MaxDump {
		r.open = nil
		r.Damaged(b.unchecked(), Refuse(next.line, "the dump is longer than 4 MiB"))
	}
	r.blanks = 0
	r.release()
}

// Close ends the dump that has begun, if any.
func (r *Joiner) Close() {
	b := r.open
	if b == nil {
		return
	}
	r.open = nil
	if dump, err := b.join(); err != nil {
		r.Damaged(b.unchecked(), err)
	} else {
		r.Dump(dump)
	}
	r.release()
}

func (r *Joiner) release() {
	held := r.held
	r.held = nil
	for _, line := range held {
		r.Text(line.number, line.text)
	}
}
