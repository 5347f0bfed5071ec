package hexdump

import (
	"slices"
	"strconv"
	"strings"
)

// block is the rows of one dump.
type block struct {
	rows    []row
	size    int
	spacing int          // blank lines after each row
	stars   map[int]bool // the rows that a "*" follows
}

func (b *block) last() row { return b.rows[len(b.rows)-1] }

// labelled reports whether what looked like offsets is a rank or a host name.
func labelled(first, second row) bool {
	return first.offset == second.offset && (len(first.offset) < 4 || !isZero(first.offset))
}

func isZero(digits string) bool { return digits != "" && strings.Trim(digits, "0") == "" }

func (b *block) hasOffsets() bool {
	return b.rows[0].offset != "" && (len(b.rows) == 1 || !labelled(b.rows[0], b.rows[1]))
}

// unchecked returns the bytes of the rows as they are.
func (b *block) unchecked() Dump {
	d := Dump{Line: b.rows[0].line, LastLine: b.last().line, Prefix: b.rows[0].prefix}
	for _, r := range b.rows {
		d.Bytes = append(d.Bytes, r.bytes...)
	}
	return d
}

// join checks that no byte is missing or extra, and returns them all.
func (b *block) join() (Dump, error) {
	first := b.rows[0]
	d := Dump{Line: first.line, LastLine: b.last().line, Prefix: first.prefix}
	for _, r := range b.rows {
		switch {
		case r.junk != "":
			return d, Refuse(r.line, "%q follows %d bytes, and is neither hex like them nor their ASCII column", firstWord(r.junk), len(r.bytes))
		case len(r.offset) == 7 && r.digits == 4 && !strings.Contains(r.text, r.offset+":"):
			return d, Refuse(r.line, "plain hexdump and od -x swap each pair of bytes; dump again with hexdump -C or xxd")
		}
	}
	if b.hasOffsets() && len(b.rows) > 1 {
		return d, b.joinByOffset(&d)
	}
	width := b.usualWidth()
	for i, r := range b.rows {
		if len(r.bytes) > width || len(r.bytes) < width && i < len(b.rows)-1 {
			return d, uneven(r, width)
		}
		d.Bytes = append(d.Bytes, r.bytes...)
	}
	return d, nil
}

func firstWord(s string) string {
	word, _, _ := strings.Cut(s, " ")
	return word[:min(len(word), 40)]
}

func uneven(r row, width int) error {
	return Refuse(r.line, "this row has %d bytes where the dump's rows have %d", len(r.bytes), width)
}

// usualWidth returns the commonest length of a row, and of equals the first.
func (b *block) usualWidth() int {
	count := map[int]int{}
	for _, r := range b.rows {
		count[len(r.bytes)]++
	}
	width := len(b.rows[0].bytes)
	for _, r := range b.rows {
		if count[len(r.bytes)] > count[width] {
			width = len(r.bytes)
		}
	}
	return width
}

// offsets reads each row's offset from the first, and reports whether they are
// decimal. They are when that puts every row on a multiple of 8 bytes, and hex
// would not follow on from the first row.
func (b *block) offsets() (offsets []int64, decimal bool, err error) {
	read := func(base int) (all []int64, bad *row) {
		start, _ := strconv.ParseUint(b.rows[0].offset, base, 64)
		for i, r := range b.rows {
			n, err := strconv.ParseUint(r.offset, base, 64)
			if err != nil || n-start > MaxDump {
				return nil, &b.rows[i]
			}
			all = append(all, int64(n-start))
		}
		return all, nil
	}
	asHex, bad := read(16)
	asDecimal, _ := read(10)
	if asDecimal != nil && (bad != nil || asHex[1] != int64(len(b.rows[0].bytes))) &&
		!slices.ContainsFunc(asDecimal, func(n int64) bool { return n%8 != 0 }) &&
		(asDecimal[1] == int64(len(b.rows[0].bytes)) || slices.ContainsFunc(asHex, func(n int64) bool { return n%8 != 0 })) {
		return asDecimal, true, nil
	}
	if bad != nil {
		return nil, false, Refuse(bad.line, "this row's offset is missing, or does not follow the one before")
	}
	return asHex, false, nil
}

func (b *block) joinByOffset(d *Dump) error {
	offsets, decimal, err := b.offsets()
	if err != nil {
		return err
	}
	// Programs pad their offsets with zeros. A listing made by hand does not, and leaves out runs of zeros.
	byHand := decimal && b.rows[0].offset == "0"
	width := b.usualWidth()
	if byHand {
		width = len(b.rows[0].bytes)
	}
	for i, r := range b.rows {
		d.Bytes = append(d.Bytes, r.bytes...)
		if i == len(b.rows)-1 {
			if len(r.bytes) > len(b.rows[0].bytes) {
				return uneven(r, len(b.rows[0].bytes))
			}
			break
		}
		step := int(offsets[i+1] - offsets[i])
		switch {
		case step == len(r.bytes):
		case step > 0 && b.stars[i] && len(r.bytes) > 0 && step%len(r.bytes) == 0:
			d.Bytes = append(d.Bytes, slices.Repeat(r.bytes, step/len(r.bytes)-1)...)
		case byHand && step > width && len(r.bytes) <= width:
			d.Bytes = append(d.Bytes, make([]byte, step-len(r.bytes))...)
			d.Sparse = true
		case step <= 0 || step > len(r.bytes) && len(r.bytes) == width && step%width == 0:
			return Refuse(b.rows[i+1].line, "offset %s follows %s: a row is missing, repeated or out of order", b.rows[i+1].offset, r.offset)
		default:
			return uneven(r, step)
		}
	}
	if b.stars[len(b.rows)-1] {
		return Refuse(d.LastLine, `the "*" after this row has no offset after it, so the dump's length is unknown`)
	}
	return nil
}
