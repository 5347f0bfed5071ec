// Package mad holds the layouts of management datagrams: their headers, the
// attributes of subnet and performance management, the SA's records and the
// connection manager's messages.
//
// A [Message] is a view of a whole MAD. Each attribute is a plain struct that
// encodes into, and decodes from, a message's data without allocating. All of
// them are generated from layouts.txt, which also gives their JSON form, their
// text ([Format], [Dissect]) and their component masks ([Layout]).
package mad

//go:generate go run ../../hack/madgen .

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strings"
)

var wire = binary.BigEndian

// ErrShort says that bytes end inside a header or an attribute.
var ErrShort = errors.New("MAD is cut short")

// Attribute is a pointer to an attribute, a record or a header.
type Attribute interface {
	// Encode writes the first Layout().Size bytes of b, and panics if it is
	// shorter. Reserved bits become zero, and a value loses the bits that its
	// field has no room for.
	Encode(b []byte)
	// Decode reads the start of b. It fails only with [ErrShort].
	Decode(b []byte) error
	// Layout describes the type. It may be called on a nil pointer.
	Layout() *Layout
}

// Layout describes a type of [Attribute]. It is shared, so do not change it.
type Layout struct {
	Name   string
	Size   int         // in bytes
	Class  Class       // zero for a header, and for an attribute of every class
	ID     AttributeID // zero for a header
	Fields []Field     // in wire order, with nested structs spread out and reserved bits left out

	create func() Attribute
}

// Field is one field of a [Layout]. A table is one field.
type Field struct {
	Name   string
	Offset int           // in bits, from the top bit of the first byte
	Bits   int           // of the whole field
	Mask   ComponentMask // what selects it in an SA query; zero outside records

	hex  bool
	path []int // to the Go field
}

// ComponentMask says which fields of the record in an SA request count.
type ComponentMask uint64

func (m ComponentMask) String() string { return Hex64(m).String() }

// MarshalText implements [encoding.TextMarshaler].
func (m ComponentMask) MarshalText() ([]byte, error) { return Hex64(m).MarshalText() }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *ComponentMask) UnmarshalText(text []byte) error { return (*Hex64)(m).UnmarshalText(text) }

// Layouts returns the attributes that this package knows in a class.
func Layouts(class Class) []*Layout {
	var known []*Layout
	for _, l := range attributes {
		if LayoutOf(class, l.ID) == l {
			known = append(known, l)
		}
	}
	return known
}

// LayoutOf returns the layout of an attribute, or nil if it is unknown.
func LayoutOf(class Class, id AttributeID) *Layout {
	if class.IsSubnet() {
		class = ClassSubnet
	}
	for _, l := range attributes {
		if l.ID == id && (l.Class == class || l.Class == 0 && class != ClassSubnet) {
			return l
		}
	}
	return nil
}

// New returns a zero attribute of this layout.
func (l *Layout) New() Attribute { return l.create() }

// Stride returns the room that one record takes in an SA table.
func (l *Layout) Stride() int { return (l.Size + 7) &^ 7 }

// Field returns the field of that name, whatever its letter case and
// underscores, so that JSON names work too.
func (l *Layout) Field(name string) (Field, bool) {
	name = strings.ReplaceAll(name, "_", "")
	for _, f := range l.Fields {
		if strings.EqualFold(f.Name, name) {
			return f, true
		}
	}
	return Field{}, false
}

// Mask returns the component mask that selects the named fields of a record.
// It panics on a name that the record lacks.
func (l *Layout) Mask(names ...string) ComponentMask {
	var mask ComponentMask
	for _, name := range names {
		f, ok := l.Field(name)
		if !ok {
			panic(fmt.Sprintf("mad: %s has no field %s", l.Name, name))
		}
		mask |= f.Mask
	}
	return mask
}

// Nonzero returns the mask of the fields of an encoded record that are not zero.
func (l *Layout) Nonzero(record []byte) ComponentMask {
	var zero [Size]byte
	return l.differences(record, zero[:], ^ComponentMask(0))
}

// Match reports whether two encoded records agree in every field that mask
// selects. A selector and its value are compared like any others, so take them
// out of mask and use [Selector.Accepts].
func (l *Layout) Match(a, b []byte, mask ComponentMask) bool { return l.differences(a, b, mask) == 0 }

func (l *Layout) differences(a, b []byte, within ComponentMask) (differ ComponentMask) {
	for i := range l.Fields {
		f := &l.Fields[i]
		if f.Mask&within == 0 {
			continue
		}
		// A table has a mask bit for each element. A service ID has two bits
		// that are only ever used together.
		parts := bits.OnesCount64(uint64(f.Mask))
		if f.Bits <= 64 {
			if !equalBits(a, b, f.Offset, f.Bits) {
				differ |= f.Mask
			}
			continue
		}
		for part := range parts {
			if !equalBits(a, b, f.Offset+part*f.Bits/parts, f.Bits/parts) {
				differ |= f.Mask & -f.Mask << part
			}
		}
	}
	return differ & within
}

func equalBits(a, b []byte, offset, width int) bool {
	end := offset + width
	for i := offset / 8; 8*i < end; i++ {
		inside := byte(0xff) >> max(offset-8*i, 0) & (0xff << max(8*i+8-end, 0))
		if (a[i]^b[i])&inside != 0 {
			return false
		}
	}
	return true
}

// Uint returns the field's value in an encoded attribute. Of a field wider
// than 64 bits, it returns the last 64.
func (f Field) Uint(encoded []byte) (n uint64) {
	if f.Offset%8 == 0 && f.Bits%8 == 0 {
		for _, b := range encoded[f.Offset/8:][:f.Bits/8] {
			n = n<<8 | uint64(b)
		}
		return n
	}
	for i := f.Offset; i < f.Offset+f.Bits; i++ {
		n = n<<1 | uint64(encoded[i/8]>>(7-i%8)&1)
	}
	return n
}

func (l *Layout) short(have int) error {
	return fmt.Errorf("%w: %s has %d of its %d bytes", ErrShort, l.Name, have, l.Size)
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
