package main

import (
	"fmt"
	"strings"
)

// whole reports whether f can be moved without shifts and masks.
func (f field) whole() bool {
	return f.offset%8 == 0 && (f.nested != nil || f.bits > 64 || f.bits >= 8 && f.bits&(f.bits-1) == 0)
}

// scalars returns the elements of an array as fields, or else f alone.
func (f field) scalars() []field {
	if f.count == 0 {
		return []field{f}
	}
	elements := make([]field, f.count)
	for i := range elements {
		elements[i] = field{name: fmt.Sprintf("%s[%d]", f.name, i), goType: f.goType, bits: f.bits, offset: f.offset + i*f.bits}
	}
	return elements
}

// piece is the part of a field that lies in one byte.
type piece struct {
	byteIndex, byteShift, fieldShift int
	mask                             uint8
}

func (f field) pieces() (pieces []piece) {
	end := f.offset + f.bits
	for from := f.offset; from < end; {
		to := min(end, from/8*8+8)
		pieces = append(pieces, piece{from / 8, -to & 7, end - to, uint8(1<<(to-from) - 1)})
		from = to
	}
	return pieces
}

func shifted(value, operator string, by int) string {
	if by == 0 {
		return value
	}
	return fmt.Sprint(value, operator, by)
}

func masked(value string, mask uint8) string {
	if mask == 0xff {
		return value
	}
	return fmt.Sprintf("%s&%#x", value, mask)
}

// each writes a statement for a whole field, or a loop of it for an array.
func (w *writer) each(f field, statement func(value, at string) string) {
	if f.count == 0 {
		w.line("%s", statement("a."+f.name, fmt.Sprint(f.offset/8)))
		return
	}
	at := fmt.Sprintf("%d+%d*i", f.offset/8, f.bits/8)
	w.line("for i := range a.%s {\n%s\n}", f.name, statement("a."+f.name+"[i]", at))
}

func (f field) isBytes() bool {
	return f.nested == nil && f.bits > 64 || f.count > 0 && f.goType == "uint8"
}

func (w *writer) encode(l *layout) {
	w.line("// Encode implements [Attribute].\nfunc (a *%s) Encode(b []byte) {\n_ = b[%d]\nclear(b[:%d])", l.name, l.size-1, l.size)
	packed := make([][]string, l.size)
	for _, f := range l.fields {
		switch {
		case f.reserved():
		case f.isBytes():
			w.line("copy(b[%d:], a.%s[:])", f.offset/8, f.name)
		case f.whole():
			w.each(f, func(value, at string) string {
				switch {
				case f.nested != nil:
					return fmt.Sprintf("%s.Encode(b[%s:])", value, at)
				case f.bits == 8:
					return fmt.Sprintf("b[%s] = byte(%s)", at, value)
				}
				return fmt.Sprintf("wire.PutUint%d(b[%s:], uint%[1]d(%[3]s))", f.bits, at, value)
			})
		default:
			for _, s := range f.scalars() {
				for _, p := range s.pieces() {
					part := masked("byte("+shifted("a."+s.name, ">>", p.fieldShift)+")", p.mask)
					if s.goType == "bool" {
						part = "bit(a." + s.name + ")"
					}
					packed[p.byteIndex] = append(packed[p.byteIndex], shifted(part, "<<", p.byteShift))
				}
			}
		}
	}
	for i, parts := range packed {
		if parts != nil {
			w.line("b[%d] = %s", i, strings.Join(parts, " | "))
		}
	}
	w.line("}\n")
}

func (w *writer) decode(l *layout) {
	w.line("// Decode implements [Attribute].\nfunc (a *%s) Decode(b []byte) error {", l.name)
	w.line("if len(b) < %d {\nreturn layout%s.short(len(b))\n}", l.size, l.title())
	for _, f := range l.fields {
		switch {
		case f.reserved():
		case f.isBytes():
			w.line("copy(a.%s[:], b[%d:])", f.name, f.offset/8)
		case f.whole():
			w.each(f, func(value, at string) string {
				switch {
				case f.nested != nil:
					return fmt.Sprintf("_ = %s.Decode(b[%s:])", value, at)
				case f.bits == 8:
					return fmt.Sprintf("%s = %s(b[%s])", value, f.goType, at)
				}
				return fmt.Sprintf("%s = %s(wire.Uint%d(b[%s:]))", value, f.goType, f.bits, at)
			})
		default:
			for _, s := range f.scalars() {
				w.line("a.%s = %s", s.name, s.gathered())
			}
		}
	}
	w.line("return nil\n}\n")
}

// gathered returns the expression that collects f's bits from b.
func (f field) gathered() string {
	var parts []string
	for _, p := range f.pieces() {
		part := masked(shifted(fmt.Sprintf("b[%d]", p.byteIndex), ">>", p.byteShift), p.mask)
		if f.goType == "bool" {
			return part + " != 0"
		}
		parts = append(parts, shifted(f.goType+"("+part+")", "<<", p.fieldShift))
	}
	return strings.Join(parts, " | ")
}
