package efaio

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The two sizes of a CQE. The longer has room for a source GID, or for the upper half of a write's length.
const (
	ShortCQESize = 16
	CQESize      = 32
)

// The bits of a CQE's byte 3.
const (
	CQEPhase       = 1 << 0
	CQEQueueMask   = 3 << 1
	CQESendQueue   = 1 << 1
	CQERecvQueue   = 2 << 1
	CQEHasImm      = 1 << 3
	CQEOpShift     = 4
	CQEOpMask      = 7 << CQEOpShift
	CQEUnsolicited = 1 << 7
)

// UnknownAH stands for a sender that the receiver has no address handle for.
const UnknownAH = 0xffff

// CQE is struct efa_io_rx_cdesc_ex, of which a send's completion has the fields up to QPN.
type CQE struct {
	ID     uint16
	Status Status
	Phase  bool // set in the ring's first lap
	Recv   bool // it is of the receive queue
	Op     Op
	QPN    uint16

	Len         uint32
	AH          uint16 // the receiver's handle for the sender
	SourceQPN   uint16
	HasImm      bool
	Imm         uint32
	Unsolicited bool   // a write with an immediate that used up no receive
	Source      ib.GID // of a send from UnknownAH, if the CQ asked
}

// ParseCQE reads a CQE of either size. Missing bytes count as zero.
func ParseCQE(entry []byte) CQE {
	var b [CQESize]byte
	copy(b[:], entry)
	flags := b[3]
	c := CQE{
		ID: le.Uint16(b[:]), Status: Status(b[2]), QPN: le.Uint16(b[4:]),
		Phase: flags&CQEPhase != 0, Recv: flags&CQEQueueMask != CQESendQueue, Op: Op(flags & CQEOpMask >> CQEOpShift),
	}
	if !c.Recv {
		return c
	}
	c.Len, c.AH, c.SourceQPN, c.Imm = uint32(le.Uint16(b[6:])), le.Uint16(b[8:]), le.Uint16(b[10:]), le.Uint32(b[12:])
	c.HasImm, c.Unsolicited = flags&CQEHasImm != 0, flags&CQEUnsolicited != 0
	if c.Op == OpWrite {
		c.Len |= uint32(le.Uint16(b[16:])) << 16
	} else if c.AH == UnknownAH {
		c.Source = ib.GID(b[16:])
	}
	return c
}

// Bytes returns the long form, which begins with the short one.
func (c *CQE) Bytes() (b [CQESize]byte) {
	le.PutUint16(b[:], c.ID)
	le.PutUint16(b[4:], c.QPN)
	b[2], b[3] = byte(c.Status), bit[uint8](c.Phase, CQEPhase)|byte(c.Op)<<CQEOpShift&CQEOpMask
	if !c.Recv {
		b[3] |= CQESendQueue
		return b
	}
	b[3] |= CQERecvQueue | bit[uint8](c.HasImm, CQEHasImm) | bit[uint8](c.Unsolicited, CQEUnsolicited)
	le.PutUint16(b[6:], uint16(c.Len))
	le.PutUint16(b[8:], c.AH)
	le.PutUint16(b[10:], c.SourceQPN)
	le.PutUint32(b[12:], c.Imm)
	if c.Op == OpWrite {
		le.PutUint16(b[16:], uint16(c.Len>>16))
	} else if c.AH == UnknownAH {
		copy(b[16:], c.Source[:])
	}
	return b
}

func (c CQE) String() string {
	what := c.Op.String()
	if c.Recv {
		what = "RECV of " + what
	}
	text := fmt.Sprintf("%s id=%d qpn=%#x", what, c.ID, c.QPN)
	switch {
	case c.Status != StatusOK:
		return fmt.Sprintf("%s failed: %v (%d): %s", text, c.Status, uint8(c.Status), c.Status.Cause())
	case !c.Recv:
		return text
	case c.AH != UnknownAH:
		text += fmt.Sprintf(" ah=%d", c.AH)
	case c.Source.IsZero():
		text += " ah=none"
	default:
		text += " from=" + c.Source.String()
	}
	text += fmt.Sprintf(" sqpn=%#x len=%d", c.SourceQPN, c.Len)
	if c.HasImm {
		text += fmt.Sprintf(" imm=%#x", c.Imm)
	}
	if c.Unsolicited {
		text += " unsolicited"
	}
	return text
}

// CQDoorbell is the value of a CQ's doorbell register.
type CQDoorbell uint32

// NewCQDoorbell takes the counts of entries consumed and of events received.
func NewCQDoorbell(consumed, events uint32, arm bool) CQDoorbell {
	return CQDoorbell(consumed&0xffff | events&3<<29 | bit[uint32](arm, 1<<31))
}

// Consumed returns the count of entries that were polled, from all sub-CQs.
func (d CQDoorbell) Consumed() uint16 { return uint16(d) }

// Events returns the count of events received, modulo 4.
func (d CQDoorbell) Events() uint8 { return uint8(d >> 29 & 3) }

// Arm reports whether the store asks for an event.
func (d CQDoorbell) Arm() bool { return d>>31 != 0 }
