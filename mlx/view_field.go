package mlx

import (
	"fmt"
	"strings"
)

// Segment is a named part of a WQE or a CQE, laid out for people to read.
type Segment struct {
	Name   string
	Fields []Field
}

// Field is one field of a [Segment].
type Field struct {
	Name         string
	Offset, Bits int    // in bits, from the top bit of the entry's first byte
	Value        uint64 // zero if the field is wider
	Text         string // the value as it is usually written
}

// fieldSpec is where a field lies in its segment, and how to write its value.
type fieldSpec struct {
	name      string
	byte, bit int // bit counts from the top of the byte
	bits      int
	text      func(uint64) string
}

func formatted(format string) func(uint64) string {
	return func(v uint64) string { return fmt.Sprintf(format, v) }
}

var (
	inDecimal = formatted("%d")
	inHex     = formatted("%#x")
	asByte    = formatted("0x%02x")
	asQPN     = formatted("0x%06x")
	asKey     = formatted("0x%08x")
)

func named[T interface {
	~uint8
	fmt.Stringer
}](v uint64) string {
	return fmt.Sprintf("%v (0x%02x)", T(v), v)
}

// bitName is the name of a value of the bits under a mask.
type bitName struct {
	mask, value uint64
	name        string
}

func bitNames(v uint64, names []bitName) []string {
	var set []string
	for _, n := range names {
		if v&n.mask == n.value {
			set = append(set, n.name)
		}
	}
	return set
}

func asFlags(names ...bitName) func(uint64) string {
	return func(v uint64) string {
		return strings.TrimSpace(asByte(v) + " " + strings.Join(bitNames(v, names), ", "))
	}
}

// readSegment reads the fields of a segment that starts at entry[at].
func readSegment(name string, entry []byte, at int, specs ...fieldSpec) Segment {
	s := Segment{Name: name}
	for _, spec := range specs {
		f := Field{Name: spec.name, Offset: 8*(at+spec.byte) + spec.bit, Bits: spec.bits}
		if spec.text == nil {
			f.Text = abbreviate(entry[at+spec.byte:][:spec.bits/8])
		} else {
			for i := f.Offset; i < f.Offset+f.Bits; i++ {
				f.Value = f.Value<<1 | uint64(entry[i/8]>>(7-i%8)&1)
			}
			f.Text = spec.text(f.Value)
		}
		s.Fields = append(s.Fields, f)
	}
	return s
}

// rawBytes is a field that is no number.
func rawBytes(name string, at, size int) fieldSpec { return fieldSpec{name, at, 0, 8 * size, nil} }

func abbreviate(b []byte) string {
	const most = 16
	if len(b) > most {
		return fmt.Sprintf("%x... (%d bytes)", b[:most], len(b))
	}
	return fmt.Sprintf("%x", b)
}

// text returns the text of the named field.
func (s Segment) text(name string) string {
	for _, f := range s.Fields {
		if f.Name == name {
			return f.Text
		}
	}
	return ""
}
