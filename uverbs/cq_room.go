package uverbs

import (
	"fmt"
	"math/bits"
	"syscall"
)

// room is what a CQ knows about the space that it needs. The CQ's lock guards it.
//
// A ring must hold the depth that the user chose. If the user chose none, it must
// also hold every request of the queues that use it. Entries of closed and reset
// QPs come on top: they are taken out at once or, if the owner may be polling
// without the lock, the ring grows by their number.
type room struct {
	grows    bool // the user chose no depth
	least    int  // from CQConfig or Resize
	reserved int  // requests that the CQ's QPs and SRQs hold
	asked    int  // the depth that the kernel was last asked for
}

func (r *room) need() int {
	if r.grows {
		return max(r.least, r.reserved)
	}
	return r.least
}

// joinCQs makes room for a new QP's completions. leaveCQs undoes it, even after a failure.
func (qp *QP) joinCQs() error {
	recvErr := qp.countRecvs(1, func(n int) error { return qp.config.RecvCQ.join(qp, n) })
	if err := qp.config.SendCQ.join(qp, qp.capacity.Sends); err != nil {
		return err
	}
	return recvErr
}

func (qp *QP) leaveCQs() {
	_ = qp.countRecvs(-1, func(n int) error {
		qp.config.RecvCQ.leave(qp, n)
		return nil
	})
	qp.config.SendCQ.leave(qp, qp.capacity.Sends)
}

// countRecvs calls change with the number of receives that a QP brings to its CQ
// (step 1) or takes away (step -1). An SRQ counts once, however many QPs share it.
func (qp *QP) countRecvs(step int, change func(n int) error) error {
	s, cq := qp.config.SRQ, qp.config.RecvCQ
	if s == nil {
		return change(qp.capacity.Recvs)
	}
	s.receiver.Lock()
	defer s.receiver.Unlock()
	before := s.cqs[cq]
	s.cqs[cq] = before + step
	if s.cqs[cq] == 0 {
		delete(s.cqs, cq)
	}
	if before == 0 || before+step == 0 {
		return change(s.Capacity().Recvs)
	}
	return change(0)
}

func (cq *CQ) join(qp *QP, requests int) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.tidy()
	if cq.members[qp.Number()] != qp {
		cq.backlog.remove(qp.Number()) // of a QP that had the number, and has yet to leave
		cq.members[qp.Number()] = qp
	}
	cq.reserved += requests
	return cq.fit()
}

// reserve makes room for the receives of an XRC SRQ, or gives it back.
func (cq *CQ) reserve(requests int) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.reserved += requests
	if cq.dev.closed.Load() {
		return nil
	}
	cq.tidy()
	return cq.fit()
}

func (cq *CQ) leave(qp *QP, requests int) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.reserved -= requests
	if !cq.dev.closed.Load() { // or else the CQ is about to go too
		_ = cq.discard(qp) // the QP is gone in any case; the next join tries again, and reports
	}
	if cq.members[qp.Number()] == qp {
		delete(cq.members, qp.Number())
	}
}

// discardCompletions drops what a QP that was reset has left in its CQs.
func (qp *QP) discardCompletions() error {
	for _, cq := range qp.cqs() {
		cq.mu.Lock()
		err := cq.discard(qp)
		cq.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (cq *CQ) discard(qp *QP) error {
	cq.tidy()
	if cq.members[qp.Number()] == qp {
		cq.backlog.remove(qp.Number())
	}
	return cq.fit()
}

// tidy rids the ring of stale entries, unless the owner may be reading it.
func (cq *CQ) tidy() {
	if cq.mayAbsorb() && cq.queue.Stale() > 0 {
		cq.absorb()
	}
}

// fit grows the ring, if it must. It at least doubles, so growth costs linear time in all.
func (cq *CQ) fit() error {
	if cq.closed.Load() || cq.failure.Load() != nil {
		return nil
	}
	need := cq.need()
	if !cq.mayAbsorb() {
		need += cq.queue.Stale()
	}
	switch fixed := cq.dev.offer.FixedCQDepth != 0; {
	case fixed && cq.grows && need > cq.Depth():
		return cq.fail("make room", &LimitError{
			What: "requests of the QPs that share the CQ", Asked: int64(need), Limit: int64(cq.Depth()),
			Err: syscall.EINVAL, Advice: "a CQ cannot grow on this device, so use several",
		})
	case fixed || need <= cq.asked || cq.asked == cq.dev.attrs.MaxCQE:
		return nil
	}
	depth := min(1<<bits.Len(uint(need+1))-1, cq.dev.attrs.MaxCQE) // the resize itself takes one entry
	return cq.do(fmt.Sprintf("grow to %d completions", depth), func() error { return cq.resize(depth) })
}

func (cq *CQ) resize(depth int) error {
	if err := cq.queue.Resize(depth); err != nil {
		if cause := cq.dev.creationCause(err, kindDevice); cause != nil {
			return fmt.Errorf("%w (%w)", err, cause)
		}
		return err
	}
	cq.asked = depth
	cq.depth.Store(int64(cq.queue.Depth()))
	cq.tidy()
	return nil
}

// Resize changes the depth. Completions that the queue holds stay in it, and must
// fit. A CQ that was created with no Depth keeps the room that its QPs need.
func (cq *CQ) Resize(depth int) error {
	return cq.do(fmt.Sprintf("resize to %d", depth), func() error {
		if err := within("completions", depth, cq.dev.attrs.MaxCQE); err != nil {
			return err
		}
		if depth == 0 {
			return fmt.Errorf("%w: a CQ holds at least one completion", syscall.EINVAL)
		}
		cq.mu.Lock()
		defer cq.mu.Unlock()
		cq.allowDirect(false)
		wanted := cq.room
		wanted.least = depth
		if err := within("completions in the resized CQ", cq.backlog.count, wanted.need()); err != nil {
			return err
		}
		if err := cq.resize(min(wanted.need(), cq.dev.attrs.MaxCQE)); err != nil {
			return err
		}
		cq.least = depth
		return nil
	})
}

var errUnpolled = fmt.Errorf("%w: its CQ is full of completions; poll it", ErrQueueFull)

// roomForPost keeps a growing CQ safe on a device such as rxe, whose work queues
// take a new request before the completion of an old one has been polled.
func (cq *CQ) roomForPost() error {
	if !cq.grows {
		return nil
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.mayAbsorb() && cq.queue.Stale()+cq.reserved > cq.Depth() {
		cq.absorb()
	}
	if cq.backlog.count > cq.Depth() {
		return errUnpolled
	}
	return nil
}
