package efacard

import (
	"encoding/binary"
	"maps"
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	Depth, EntrySize uint32
	// WithSource puts the GID of a sender that has no AH into its completions.
	WithSource bool
	// Interrupt is nil if the queue raises no events.
	Interrupt func()
	// Fence, unless nil, lets all data reach memory before a completion tells of it.
	Fence   func()
	Channel *misuse.Channel
	Origin  misuse.Origin
}

// CQ is a completion queue. Its ring is the sub-CQs end to end, each of the full depth.
type CQ struct {
	CQConfig
	Number   uint32
	Ring     Ring
	Doorbell Register

	card  *Card
	audit *misuse.CQ
	subs  [SubCQs]struct {
		produced uint32
		// held is the least that the sub-CQ can hold, since the doorbell counts for all together.
		held uint32
		// unreturned is, of another process, the completed requests whose IDs it has not used
		// again. A library frees an ID when it polls, so the sub-CQ holds no others.
		unreturned map[requestID]struct{}
	}
	produced, consumed uint32
	events             uint8
	armed, overrun     bool
	suspected          bool // of an overrun
}

type requestID struct {
	qp, id uint16
	isRecv bool
}

// CreateCQ makes a completion queue.
func (c *Card) CreateCQ(config CQConfig) (cq *CQ, err error) {
	if bits.OnesCount32(config.Depth) != 1 {
		return nil, ErrInvalid
	}
	cq = &CQ{CQConfig: config, card: c, Ring: Ring{Entries: SubCQs * config.Depth, EntrySize: config.EntrySize}}
	if cq.Number, err = c.cqs.add(cq); err != nil {
		return nil, err
	}
	if cq.Number == 0 { // which an incident takes for none
		c.cqs.remove(0)
		return c.CreateCQ(config)
	}
	cq.Doorbell = c.newRegister(cq.Number, cq.rung)
	cq.audit = c.monitor.NewCQ(cq.Number, config.Origin, cq, config.Channel)
	return cq, nil
}

// Destroy frees the queue.
func (cq *CQ) Destroy() {
	cq.audit.Destroy()
	cq.Doorbell.act = nil
	cq.card.cqs.remove(cq.Number)
}

// Consumption implements [misuse.Ring]. Of another process it knows nothing:
// libefa's extended poll leaves the doorbell out when it empties the queue.
func (cq *CQ) Consumption() (held, taken uint32) {
	if cq.Doorbell.sampled {
		return 0, cq.produced
	}
	return cq.produced - cq.consumed, cq.consumed
}

func (cq *CQ) rung(value uint32) {
	doorbell, sampled := efaio.CQDoorbell(value), cq.Doorbell.sampled
	left := uint32(uint16(cq.produced) - doorbell.Consumed())
	if held := cq.produced - cq.consumed; left <= held {
		cq.consumed += held - left
		for i := range cq.subs {
			cq.subs[i].held -= min(cq.subs[i].held, held-left)
		}
	}
	// Each poll overwrites the register, so a sample may hide an arming. Once the
	// program has taken every event, one event too many is the lesser harm.
	if cq.Interrupt == nil || cq.overrun || !doorbell.Arm() && (!sampled || doorbell.Events() != cq.events%4) {
		return
	}
	cq.armed = true
	cq.audit.SetArming(misuse.ArmedForAll)
	if sampled && left > 0 { // these may have come after the store
		cq.notify()
	}
}

func (cq *CQ) notify() {
	cq.armed = false
	cq.events++
	cq.audit.SetArming(misuse.Unarmed)
	cq.Interrupt()
}

func (cq *CQ) write(subCQ uint16, entry efaio.CQE) {
	c, sub := cq.card, &cq.subs[subCQ]
	if cq.overrun || cq.Ring.bytes == nil {
		return
	}
	if cq.Doorbell.sampled {
		cq.watchForOverrun(subCQ, entry)
	} else if sub.held == cq.Depth {
		cq.fail()
		return
	}
	if cq.Fence != nil {
		cq.Fence()
	}
	if !cq.WithSource {
		entry.Source = ib.GID{}
	}
	entry.Phase = sub.produced&cq.Depth == 0
	bytes, index := entry.Bytes(), uint32(subCQ)*cq.Depth+sub.produced&(cq.Depth-1)
	slot := cq.Ring.entry(index)
	const phaseWord = 4 // it goes last
	copy(slot[phaseWord:], bytes[phaseWord:])
	_ = memory.Bytes(slot).Store32(0, binary.NativeEndian.Uint32(bytes[:]))
	c.show(efaio.EventCQE, cq.Number, index, slot)

	sub.produced++
	sub.held++
	cq.produced++
	cq.audit.Completed(ib.QPN(entry.QPN))
	if cq.produced-cq.consumed > cq.Depth {
		cq.audit.CheckDepth(cq.Depth)
	}
	c.cqes++
	c.clock.Raise(&c.completed)
	if cq.armed {
		cq.notify()
	}
}

// watchForOverrun reports an entry that may take the place of one which another process
// has not polled. The queue goes on, since the program may have polled without a doorbell.
func (cq *CQ) watchForOverrun(subCQ uint16, entry efaio.CQE) {
	sub := &cq.subs[subCQ]
	if !cq.suspected && len(sub.unreturned) >= int(cq.Depth) {
		cq.Doorbell.catchUp()
		if cq.suspected = sub.held >= cq.Depth; cq.suspected {
			cq.card.report(incident.Incident{Cause: incident.CQOverrun, Suspected: true, Queue: cq.Number, Want: uint64(cq.Depth)})
		}
	}
	if sub.unreturned == nil {
		sub.unreturned = map[requestID]struct{}{}
	}
	if !entry.Unsolicited {
		sub.unreturned[requestID{entry.QPN, entry.ID, entry.Recv}] = struct{}{}
	}
}

// forget drops the IDs of a queue pair that starts afresh.
func (cq *CQ) forget(subCQ uint16, qp ib.QPN) {
	maps.DeleteFunc(cq.subs[subCQ].unreturned, func(r requestID, _ struct{}) bool { return r.qp == uint16(qp) })
}

// fail stops the queue and, once the present step is over, its queue pairs. No event tells of it.
func (cq *CQ) fail() {
	c := cq.card
	cq.overrun = true
	cq.audit.SetArming(misuse.Ruined)
	c.report(incident.Incident{Cause: incident.CQOverrun, Queue: cq.Number, Want: uint64(cq.Depth)})
	for q := range c.qps.all {
		if (q.SendCQ == cq || q.RecvCQ == cq) && q.state != transport.Reset {
			q.fail()
		}
	}
}
