package nldev

import (
	"encoding/binary"
	"syscall"
)

var native = binary.NativeEndian

// From linux/netlink.h.
const (
	headerSize     = 16 // struct nlmsghdr
	attrHeaderSize = 4  // struct nlattr
	attrTypeMask   = 1<<14 - 1

	typeError    = 2
	typeDone     = 3
	firstOwnType = 0x10

	flagRequest = 0x001
	flagMulti   = 0x002
	flagAck     = 0x004
	flagDump    = 0x300
	flagCapped  = 0x100 // an acknowledgement repeats only the request's header
)

func aligned(n int) int { return (n + 3) &^ 3 }

// attrs is a list of attributes, as a message or a nest holds them.
type attrs []byte

func (a attrs) bytes(id uint16, value []byte) attrs {
	a = native.AppendUint16(native.AppendUint16(a, uint16(attrHeaderSize+len(value))), id)
	return append(append(a, value...), make([]byte, -len(value)&3)...)
}

func (a attrs) u8(id uint16, v uint8) attrs    { return a.bytes(id, []byte{v}) }
func (a attrs) u32(id uint16, v uint32) attrs  { return a.bytes(id, native.AppendUint32(nil, v)) }
func (a attrs) u64(id uint16, v uint64) attrs  { return a.bytes(id, native.AppendUint64(nil, v)) }
func (a attrs) text(id uint16, v string) attrs { return a.bytes(id, append([]byte(v), 0)) }

// request is one message from a program.
type request struct {
	dump  bool
	attrs map[uint16][]byte
}

func parseAttrs(b []byte) (map[uint16][]byte, error) {
	found := map[uint16][]byte{}
	for len(b) >= attrHeaderSize {
		length := int(native.Uint16(b))
		if length < attrHeaderSize || length > len(b) {
			return nil, syscall.EINVAL
		}
		found[native.Uint16(b[2:])&attrTypeMask] = b[attrHeaderSize:length]
		b = b[min(aligned(length), len(b)):]
	}
	return found, nil
}

// number returns an attribute of 32 bits, if the request has it.
func (r *request) number(id uint16) (uint32, bool) {
	if value := r.attrs[id]; len(value) >= 4 {
		return native.Uint32(value), true
	}
	return 0, false
}
