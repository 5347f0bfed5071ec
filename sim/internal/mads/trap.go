package mads

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// A trap is repeated until it is repressed, but not for ever: a fabric whose
// subnet manager has gone should fall idle.
const (
	trapInterval = 100 * time.Millisecond
	trapAttempts = 20
)

type trap struct {
	message mad.Message
	left    int
	again   clock.Event
}

// raise tells the subnet manager of something, in place of any earlier trap of
// that number.
func (p *Port) raise(number mad.TrapNumber, details mad.Attribute) {
	if p.End.SMLID == 0 {
		return
	}
	const urgent, informational = 1, 4
	notice := mad.Notice{IsGeneric: true, Type: urgent, ProducerType: uint32(p.End.Node.Type), TrapNumber: number, IssuerLID: p.End.LID}
	if number == mad.TrapLocalChange {
		notice.Type = informational
	}
	details.Encode(notice.Details[:])

	t := p.traps[number]
	if t == nil {
		t = new(trap)
		t.again.Fire = func() {
			_ = p.transmit(Address{LID: p.End.SMLID, SL: p.End.SMSL}, t.message) // fails only with a GRH
			t.left--
			if t.left > 0 {
				p.clock().Timeout(&t.again, trapInterval)
			}
		}
		if p.traps == nil {
			p.traps = map[mad.TrapNumber]*trap{}
		}
		p.traps[number] = t
	}
	p.lastTrap++
	t.message, t.left = mad.New(mad.ClassSubnet, mad.Trap, &notice, 0), trapAttempts
	t.message.SetTID(uint64(p.lastTrap))
	p.clock().After(&t.again, time.Microsecond)
}

func (p *Port) repress(tid uint64) {
	for _, t := range p.traps {
		if t.message.TID() == tid {
			p.clock().Cancel(&t.again)
		}
	}
}
