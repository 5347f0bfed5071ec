// Package ifc has the layouts of the firmware's commands, generated from
// Linux's include/linux/mlx5/mlx5_ifc.h.
package ifc

//go:generate go run ../../../../hack/ifcgen . ../../../../mlx/fwcmd/layouts.txt

// Field is a run of bits, counted from the top bit of a struct's first byte.
type Field struct {
	Name         string
	Offset, Bits int
}

// Struct is the bytes of a struct and all that follows it. A guest chooses its
// length, so bits past the end read as zero and take no value.
type Struct []byte

// Values gives some fields of a struct their values.
type Values map[Field]uint64

// Get reads a field of at most 64 bits.
func (s Struct) Get(f Field) (value uint64) {
	for bit := f.Offset; bit < f.Offset+f.Bits; bit++ {
		value <<= 1
		if bit/8 < len(s) {
			value |= uint64(s[bit/8] >> (7 - bit%8) & 1)
		}
	}
	return value
}

// Number reads a field of at most 32 bits.
func (s Struct) Number(f Field) uint32 { return uint32(s.Get(f)) }

// Has reports whether a field is other than zero.
func (s Struct) Has(f Field) bool { return s.Get(f) != 0 }

// Set writes as many of a value's low bits as the field has.
func (s Struct) Set(f Field, value uint64) {
	for bit := f.Offset + f.Bits - 1; bit >= f.Offset; bit-- {
		if shift := 7 - bit%8; bit/8 < len(s) {
			s[bit/8] = s[bit/8]&^(1<<shift) | byte(value&1)<<shift
		}
		value >>= 1
	}
}

// Fill sets several fields.
func (s Struct) Fill(values Values) {
	for f, value := range values {
		s.Set(f, value)
	}
}

// At returns the inner struct or array that starts at a field.
func (s Struct) At(f Field) Struct { return s[min(f.Offset/8, len(s)):] }
