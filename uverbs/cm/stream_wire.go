package cm

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file holds the formats that docs/stream-protocol.md specifies.

// ErrProtocol says that the peer of a stream does not speak its protocol, or has broken it.
var ErrProtocol = errors.New("stream protocol error")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

const (
	streamMagic   = "DBST"
	streamVersion = 2

	// These bound both a Buffer and a ring.
	minBuffer, maxBuffer = 4 << 10, 64 << 20

	// linkReceives is how many receives each end of a link keeps posted.
	linkReceives = 32
)

// greeting starts all the private data of a stream. A refusal holds nothing else.
type greeting struct {
	Magic   [4]byte
	Version uint8
	Purpose purpose
}

type purpose uint8

const (
	purposeOpen    purpose = iota // the request or the reply that opens a stream
	purposeResume                 // the request or the reply that gives it a new link
	purposeLost                   // a request in which the acceptor reports a lost link
	purposeKnown                  // a refusal: the stream is alive at this end
	purposeUnknown                // a refusal: this end has no such stream
)

func greet(p purpose) greeting { return greeting{[4]byte([]byte(streamMagic)), streamVersion, p} }

// hello is the request, and the reply, that opens a stream.
type hello struct {
	Greeting   greeting
	ResumePort uint16
	Buffer     uint32
	PublicKey  [32]byte
}

// resumeRequest has purposeResume or purposeLost.
type resumeRequest struct {
	Greeting greeting
	_        uint16
	Link     uint64 // the number of the new link, or of the lost one
	Stream   streamID
	Tag      tag
}

// resumeReply accepts a request with purposeResume.
type resumeReply struct {
	Greeting greeting
	_        uint16
	Nonce    nonce
	Tag      tag
}

type privateData interface {
	greeting | hello | resumeRequest | resumeReply
}

func encode[T privateData](message T) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, message) // each of the types has a fixed size
	return b
}

// decode checks the magic and the version of private data, and returns it as a message.
func decode[T privateData](b []byte) (message T, err error) {
	var g greeting
	if _, err := binary.Decode(b, binary.BigEndian, &g); err != nil || string(g.Magic[:]) != streamMagic {
		return message, violation("the peer is not a stream")
	}
	if g.Version != streamVersion {
		return message, violation("the peer speaks version %d, and this end version %d; upgrade both ends", g.Version, streamVersion)
	}
	if _, err := binary.Decode(b, binary.BigEndian, &message); err != nil {
		return message, violation("the peer's private data has only %d bytes", len(b))
	}
	return message, nil
}

func decodeHello(b []byte) (hello, error) {
	h, err := decode[hello](b)
	switch {
	case err != nil:
		return h, err
	case h.Greeting.Purpose != purposeOpen:
		return h, violation("the peer's hello has purpose %d", h.Greeting.Purpose)
	case h.Buffer < minBuffer || h.Buffer > maxBuffer:
		return h, violation("the peer offers a buffer of %d bytes", h.Buffer)
	}
	return h, nil
}

// flags are the immediate of a data message, and the first field of a status.
type flags uint32

const (
	flagToLarge   flags = 1 << iota // this end writes to the peer's large ring
	flagAckWanted                   // the peer is to answer with a status
	flagBacklog                     // data: this end would send faster to a large ring
	flagLargeRing                   // status: the ring that it offers is the large one
	flagFinished                    // status: no more data follows
	flagClosed                      // status: this end reads no more either

	dataFlags   = flagToLarge | flagAckWanted | flagBacklog
	statusFlags = flagToLarge | flagAckWanted | flagLargeRing | flagFinished | flagClosed
)

// flagIf returns f if set, and else no flag.
func flagIf(set bool, f flags) flags {
	if set {
		return f
	}
	return 0
}

// position counts the bytes of one direction from the start of the stream, across all its links.
type position = int64

// status is all that one end has to say about what it receives.
type status struct {
	flags    flags
	messages uint32   // taken on this link, whose receives are posted again
	received position // has arrived, so the peer may forget it
	taken    position // has left the ring, so the peer may write over it
	read     position // has been read by the program
	ring     uverbs.Remote
}

const statusSize = 48

func (s *status) appendTo(b []byte) []byte {
	be := binary.BigEndian
	b = be.AppendUint32(b, uint32(s.flags))
	b = be.AppendUint32(b, s.messages)
	b = be.AppendUint64(b, uint64(s.received))
	b = be.AppendUint64(b, uint64(s.taken))
	b = be.AppendUint64(b, uint64(s.read))
	b = be.AppendUint64(b, s.ring.Addr)
	b = be.AppendUint32(b, s.ring.Key)
	return be.AppendUint32(b, uint32(s.ring.Len))
}

// decodeStatus checks what can be checked without the state of the stream.
func decodeStatus(b []byte) (status, error) {
	if len(b) != statusSize {
		return status{}, violation("a status has %d bytes", len(b))
	}
	be := binary.BigEndian
	s := status{
		flags: flags(be.Uint32(b)), messages: be.Uint32(b[4:]),
		received: position(be.Uint64(b[8:])), taken: position(be.Uint64(b[16:])), read: position(be.Uint64(b[24:])),
		ring: uverbs.Remote{Addr: be.Uint64(b[32:]), Key: be.Uint32(b[40:]), Len: uint64(be.Uint32(b[44:]))},
	}
	switch {
	case s.flags&^statusFlags != 0 || s.flags&(flagFinished|flagClosed) == flagClosed:
		return s, violation("a status has the flags %#x", s.flags)
	case s.read < 0 || s.read > s.taken || s.taken > s.received:
		return s, violation("the peer has read %d bytes, taken %d and received %d", s.read, s.taken, s.received)
	case s.ring.Len < minBuffer || s.ring.Len > maxBuffer:
		return s, violation("the peer offers a ring of %d bytes", s.ring.Len)
	}
	return s, nil
}
