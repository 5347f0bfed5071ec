package uverbs

import (
	"context"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Flush moves the queue pair to the error state. Its outstanding requests complete as [Flushed].
func (qp *QP) Flush() error { return qp.Modify(QPAttrs{State: QPError}, SetState) }

// Drain flushes the queue pair, and waits until each of its receives and signalled
// sends has completed; then its buffers are the caller's again. It passes the QP's
// completions to each, which may be nil. Those of other QPs stay in their CQ. The
// caller must own both queues and their CQs. On an EFA that does not flush, Drain
// takes the buffers back by itself after a second.
func (qp *QP) Drain(ctx context.Context, each func(Completion)) error {
	if QPState(qp.state.Load()) == QPReset { // it holds nothing, and has no move to the error state
		return nil
	}
	if qp.whyNotSend() == nil {
		if err := qp.Ring(); err != nil {
			return err
		}
	}
	if err := qp.Flush(); err != nil {
		return err
	}
	if each == nil {
		each = func(Completion) {}
	}
	lister, mayStall := qp.queue.(provider.Lister)
	latest := time.Now()
	return qp.fail("drain", qp.until(ctx, func() (bool, error) {
		done := !qp.flushing() // before the CQs are read, which then show all that it counted as done
		for _, cq := range qp.cqs() {
			own, err := cq.extract(qp)
			for _, c := range own {
				each(c)
				latest = time.Now()
			}
			if err != nil {
				return false, cq.fail("poll", err)
			}
		}
		if !done && mayStall && time.Since(latest) >= flushPatience {
			return true, qp.takeBack(lister, each)
		}
		return done && qp.state.Load() != stateClosed, nil
	}))
}

// flushPatience is how long Drain waits for the next completion from an adapter that may never flush.
const flushPatience = time.Second

// takeBack does an adapter's flush for it. A pass through RESET makes it let go of the buffers.
func (qp *QP) takeBack(queue provider.Lister, each func(Completion)) error {
	qp.foundFailed() // for OnFailure, which a flushed completion would have called
	var left []Completion
	for _, cq := range qp.cqs() {
		cq.mu.Lock()
		left = append(left, cq.backlog.remove(qp.Number())...)
		for _, c := range queue.Outstanding(cq.queue) {
			left = append(left, Completion(c))
		}
		cq.mu.Unlock()
	}
	qp.mu.Lock()
	attrs := qp.attrs
	qp.mu.Unlock()
	if err := qp.Modify(QPAttrs{State: QPReset}, SetState); err != nil {
		return err
	}
	for _, c := range left {
		each(c)
	}
	if err := qp.do("set up", func() error { return qp.advance(attrs, QPInit, QPInit) }); err != nil {
		return err
	}
	return qp.Flush()
}

// Reset makes the queue pair as CreateQP left it, with a new [Endpoint] to
// connect. Outstanding requests are forgotten. So are its completions that were
// not polled; see [QP.Drain]. The caller must own both queues.
func (qp *QP) Reset() error {
	return qp.do("reset", func() error {
		if err := qp.modify(QPAttrs{State: QPReset}, SetState); err != nil || qp.config.Manual {
			return err
		}
		return qp.start()
	})
}
