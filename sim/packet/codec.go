package packet

import (
	"fmt"

	"github.com/google/gopacket"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Field is one field of a header.
type Field struct {
	Name         string
	Offset, Bits int    // in bits, from the top bit of the header's first byte
	Value        uint64 // zero if the field is wider
	Text         string // the value as it is usually written
}

// header is a layer of fixed size. Its walk names its fields in wire order, and
// so serves to read, write and list them.
type header interface {
	gopacket.Layer
	size() int
	walk(c *codec)
	place(contents, payload []byte)
}

// Fields lists the fields of a layer of this package, and nothing for any other.
func Fields(layer gopacket.Layer) []Field {
	h, ok := layer.(header)
	if !ok {
		return nil
	}
	c := codec{mode: listing}
	h.walk(&c)
	return c.fields
}

// base is what every layer has.
type base struct{ contents, payload []byte }

// LayerContents returns the bytes of the header, if it was decoded.
func (b *base) LayerContents() []byte { return b.contents }

// LayerPayload returns the bytes that follow the header, if it was decoded.
func (b *base) LayerPayload() []byte { return b.payload }

func (b *base) place(contents, payload []byte) { b.contents, b.payload = contents, payload }

// read fills h from the start of data.
func read(h header, data []byte, p gopacket.PacketBuilder) error {
	if len(data) < h.size() {
		p.SetTruncated()
		return fmt.Errorf("the packet ends inside its %v: %d of %d bytes", h.LayerType(), len(data), h.size())
	}
	h.walk(&codec{mode: reading, bytes: data})
	h.place(data[:h.size()], data[h.size():])
	p.AddLayer(h)
	return nil
}

// prepend writes h in front of what b holds.
func prepend(h header, b gopacket.SerializeBuffer) error {
	bytes, err := b.PrependBytes(h.size())
	if err != nil {
		return err
	}
	clear(bytes)
	c := codec{mode: writing, bytes: bytes}
	h.walk(&c)
	if c.err != nil {
		return fmt.Errorf("%v: %w", h.LayerType(), c.err)
	}
	return nil
}

type mode uint8

const (
	reading mode = iota
	writing
	listing
)

type codec struct {
	mode   mode
	bytes  []byte
	at     int // in bits
	fields []Field
	err    error
}

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64
}

// How a field's value is written as text.
const (
	inDecimal = "%d"
	inHex     = "%#x"
	asQPN     = "0x%06x"
	asKey     = "0x%08x"
	byName    = "%v"
)

func number[T unsigned](c *codec, name string, bits int, format string, v *T) {
	// A field is whole bytes or lies within four, so its bytes fit in 64 bits.
	first, end := c.at/8, (c.at+bits+7)/8
	shift, mask := end*8-c.at-bits, uint64(1)<<bits-1
	switch c.mode {
	case reading:
		var word uint64
		for _, b := range c.bytes[first:end] {
			word = word<<8 | uint64(b)
		}
		*v = T(word >> shift & mask)
	case writing:
		if uint64(*v) > mask {
			c.err = fmt.Errorf("%s %d does not fit in %d bits", name, uint64(*v), bits)
		}
		for i, word := end-1, uint64(*v)<<shift; i >= first; i, word = i-1, word>>8 {
			c.bytes[i] |= byte(word)
		}
	case listing:
		c.fields = append(c.fields, Field{name, c.at, bits, uint64(*v), fmt.Sprintf(format, *v)})
	}
	c.at += bits
}

func (c *codec) flag(name string, v *bool) {
	var bit uint8
	if *v {
		bit = 1
	}
	number(c, name, 1, inDecimal, &bit)
	if c.mode == reading {
		*v = bit != 0
	}
}

func (c *codec) gid(name string, v *ib.GID) {
	switch c.mode {
	case reading:
		copy(v[:], c.bytes[c.at/8:])
	case writing:
		copy(c.bytes[c.at/8:], v[:])
	case listing:
		c.fields = append(c.fields, Field{Name: name, Offset: c.at, Bits: 128, Text: v.String()})
	}
	c.at += 128
}

func (c *codec) reserved(bits int) { c.at += bits }
