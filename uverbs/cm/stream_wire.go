package cm

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file is the wire protocol of streams, which docs/stream-protocol.md specifies.

// ErrProtocol says that the peer of a stream does not speak its protocol, or has broken it.
var ErrProtocol = errors.New("stream protocol error")

const (
	streamMagic   = "DBST"
	streamVersion = 1
	helloSize     = 24

	minRing, maxRing         = 4 << 10, 64 << 20
	minReceives, maxReceives = 2, 1022

	// ringUnit is the unit in which room in a ring is given back.
	ringUnit = 256
	// controlReceives are posted beyond the hello's count, for the messages that
	// need no credit. A credit message gives back a quarter of the ring or half
	// of the receives, so at most six are unread at once; and there is one FIN.
	controlReceives = 7
)

// hello is the private data of a stream's request and reply.
type hello struct {
	ring     uverbs.Remote // where the sender of the hello receives
	receives int           // how many data messages it takes before it must give credit
}

// greeting starts a hello. By itself it is the private data of a refusal.
func greeting() []byte { return append([]byte(streamMagic), streamVersion, 0) }

func (h hello) encode() []byte {
	b := binary.BigEndian.AppendUint16(greeting(), uint16(h.receives))
	b = binary.BigEndian.AppendUint32(b, uint32(h.ring.Len))
	b = binary.BigEndian.AppendUint32(b, h.ring.Key)
	return binary.BigEndian.AppendUint64(b, h.ring.Addr)
}

func checkGreeting(b []byte) error {
	switch {
	case len(b) < helloSize || string(b[:4]) != streamMagic:
		return violation("the peer is not a stream")
	case b[4] != streamVersion:
		return violation("the peer speaks version %d, and this end version %d", b[4], streamVersion)
	}
	return nil
}

func decodeHello(b []byte) (hello, error) {
	if err := checkGreeting(b); err != nil {
		return hello{}, err
	}
	be := binary.BigEndian
	h := hello{receives: int(be.Uint16(b[6:])), ring: uverbs.Remote{Len: uint64(be.Uint32(b[8:])), Key: be.Uint32(b[12:]), Addr: be.Uint64(b[16:])}}
	switch {
	case h.receives < minReceives || h.receives > maxReceives || h.receives%2 != 0:
		return h, violation("the peer offers %d receives", h.receives)
	case h.ring.Len < minRing || h.ring.Len > maxRing || h.ring.Len%minRing != 0:
		return h, violation("the peer offers a ring of %d bytes", h.ring.Len)
	}
	return h, nil
}

// header is the immediate of a message: 2 bits of kind, 10 of receives and 20 of ring units.
type header uint32

type kind uint32

const (
	kindData kind = iota
	kindCredit
	kindFIN
)

func makeHeader(k kind, receives, bytes int) header {
	return header(uint32(k)<<30 | uint32(receives)<<20 | uint32(bytes/ringUnit))
}

func (h header) kind() kind    { return kind(h >> 30) }
func (h header) receives() int { return int(h >> 20 & 0x3ff) }
func (h header) bytes() int    { return int(h&0xfffff) * ringUnit }

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}
