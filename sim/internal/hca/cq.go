package hca

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A CQ's doorbell record is the consumer index and the arm request.
const (
	consumerWord, armWord = 0, 4

	indexMask     = 1<<24 - 1
	armSolicited  = 1 << 24
	armCountShift = 28
	// neverArmed goes into a new record, because a first request can be all zeros.
	neverArmed = 0xffffffff
)

// CQRing is the memory of a completion queue.
type CQRing struct {
	Memory    memory.Region
	Entries   uint32 // a power of two
	EntrySize uint32 // 64 or 128
}

// CQConfig describes a completion queue.
type CQConfig struct {
	Ring          CQRing
	Record        memory.Region
	UAR           uint32
	IgnoreOverrun bool
	Timestamps    bool
	Events        EventQueue

	// For a diagnosis.
	Asked   uint32          // completions that the program asked it to hold
	Channel *misuse.Channel // or nil
	Origin  misuse.Origin
}

// CQ is a completion queue. Its indexes count CQEs.
type CQ struct {
	CQConfig
	Number uint32

	adapter  *Adapter
	uar      *UAR
	produced uint32
	consumed uint32 // as last read from the record
	overran  bool

	armed, solicitedOnly bool
	events               uint32
	notified             uint32 // produced, at the last event
	solicited            uint32 // produced, after the last solicited or failed CQE

	audit *misuse.CQ
}

// CreateCQ makes a completion queue.
func (a *Adapter) CreateCQ(config CQConfig) (*CQ, error) {
	err := config.Record.Store32(armWord, neverArmed)
	if err != nil {
		return nil, BadParameter
	}
	a.timed = a.timed || config.Timestamps
	cq := &CQ{CQConfig: config, adapter: a}
	if cq.Number, err = a.cqs.add(cq); err != nil {
		return nil, err
	}
	cq.uar = a.findUAR(config.UAR)
	if cq.uar != nil {
		cq.uar.cqs.add(cq)
	}
	cq.audit = a.Monitor.NewCQ(cq.Number, cq.Origin, cq, cq.Channel)
	return cq, nil
}

// Destroy frees the queue.
func (cq *CQ) Destroy() {
	cq.audit.Destroy()
	if cq.uar != nil {
		cq.uar.cqs.remove(cq)
		cq.uar.goneCQs[cq.Number] = true
	}
	cq.adapter.cqs.remove(cq.Number)
}

// inlineLimit returns how much data fits into a CQE.
func (cq *CQ) inlineLimit() int { return int(cq.Ring.EntrySize / 2) }

// Outstanding returns how many CQEs the program has yet to consume.
func (cq *CQ) Outstanding() uint32 {
	if word, err := cq.Record.Load32(consumerWord); err == nil {
		cq.consumed = memory.BigEndian(word)
	}
	return cq.since(cq.consumed)
}

func (cq *CQ) since(index uint32) uint32 { return (cq.produced - index) & indexMask }

// Resize moves the queue to another ring. The old one ends with a CQE that says
// so, and the program copies over those before it.
func (cq *CQ) Resize(ring CQRing) error {
	switch {
	case cq.overran:
		return BadResourceState
	case cq.Outstanding() >= min(ring.Entries, cq.Ring.Entries):
		return TooManyCQEs
	}
	cq.adapter.newCQE(cqeResize)
	_ = cq.write() // a program that has unmapped the old ring is not looking for it
	cq.Ring = ring
	cq.notified, cq.solicited = cq.notified+1, cq.solicited+1 // the program moves each CQE up by one
	return nil
}

// push adds the CQE that the adapter has built. A solicited one, or an error,
// also answers a request for solicited completions only.
func (cq *CQ) push(from ib.QPN, solicited bool) {
	switch entries := cq.Ring.Entries; {
	case cq.overran:
		if a := cq.adapter; a.Profile.LateOverrun {
			a.clock.After(&a.overrun, 0)
		}
		return
	case !cq.IgnoreOverrun && cq.since(cq.consumed) >= entries && cq.Outstanding() >= entries:
		cq.fail(incident.CQOverrun)
		return
	case cq.write() != nil:
		cq.fail(incident.MemoryGone)
		return
	case solicited:
		cq.solicited = cq.produced
	}
	cq.audit.Completed(from)
	if cq.since(cq.consumed) > cq.Asked && !cq.IgnoreOverrun {
		cq.audit.CheckDepth(cq.Asked)
	}
	cq.adapter.CQEs++
	cq.adapter.clock.Raise(&cq.adapter.Completed)
	if cq.armed && (solicited || !cq.solicitedOnly) {
		cq.notify()
	}
}

// write stores the CQE, and last of all the word that hands it over.
func (cq *CQ) write() error {
	ring := &cq.Ring
	entry := cq.adapter.cqe[2*cqeSize-ring.EntrySize:]
	if cq.produced&ring.Entries != 0 {
		entry[len(entry)-1] |= cqeOwnerBit
	}
	offset, body := uint64(cq.produced&(ring.Entries-1))*uint64(ring.EntrySize), len(entry)-4
	cq.adapter.emit(RingEvent{Kind: CQEWritten, Queue: cq.Number, Index: cq.produced & indexMask, Bytes: entry[len(entry)-cqeSize:]})
	cq.produced++
	if err := ring.Memory.Write(offset, entry[:body]); err != nil {
		return err
	}
	return ring.Memory.Store32(offset+uint64(body), binary.NativeEndian.Uint32(entry[body:]))
}

// fail ruins the queue. Its queue pairs follow in an event of their own, since
// one of them is in the middle of completing.
func (cq *CQ) fail(cause incident.Cause) {
	a := cq.adapter
	cq.overran = true
	cq.audit.SetArming(misuse.Ruined)
	a.Report(incident.Incident{Cause: cause, Queue: cq.Number, Field: "completion ring", Want: uint64(cq.Ring.Entries)})
	cq.Events.Post(EventCQError, cq.Number)
	a.clock.After(&a.overrun, 0)
}

func (a *Adapter) failOverrunQPs() {
	for _, q := range a.qps.slots {
		switch {
		case q == nil:
		case q.lostCQE:
			q.Fail()
		case !a.Profile.LateOverrun && !q.isTarget() && (q.config.SendCQ.overran || q.config.RecvCQ.overran):
			q.Fail()
		}
	}
}

// push adds the CQE that the queue pair has built to one of its CQs.
func (q *QP) push(cq *CQ, solicited bool) {
	cq.push(q.Number, solicited)
	q.lostCQE = q.lostCQE || cq.overran
}

// arm obeys the request in the record, and returns it. A request counts only if
// it knows of every event so far. It is answered at once if there is a CQE that
// the program had not consumed and that no event has announced.
func (cq *CQ) arm() uint32 {
	word, err := cq.Record.Load32(armWord)
	request := memory.BigEndian(word)
	if err != nil || request == neverArmed || request>>armCountShift&3 != cq.events&3 {
		return request
	}
	cq.solicitedOnly = request&armSolicited != 0 && (!cq.armed || cq.solicitedOnly)
	cq.armed = true
	newest, arming := cq.produced, misuse.ArmedForAll
	if cq.solicitedOnly {
		newest, arming = cq.solicited, misuse.ArmedForSolicited
	}
	cq.audit.SetArming(arming)
	if age := cq.produced - newest; age < cq.since(request) && age < cq.produced-cq.notified {
		cq.notify()
	}
	return request
}

func (cq *CQ) notify() {
	cq.armed, cq.notified = false, cq.produced
	cq.audit.SetArming(misuse.Unarmed)
	cq.events++
	cq.Events.Post(EventCompletion, cq.Number)
}
