package uverbs

import (
	"context"
	"time"
)

// Flush moves the queue pair to the error state. Its outstanding requests complete as [Flushed].
func (qp *QP) Flush() error { return qp.Modify(QPAttrs{State: QPError}, SetState) }

// Drain flushes the queue pair, and polls its CQs until each of its receives and
// signalled sends has completed; then its buffers are the caller's again. It
// passes each completion, of whichever QP, to each, which may be nil. The caller
// must own both queues and their CQs.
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
	var batch [16]Completion
	for pause := time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		pending := qp.queue.Pending() // before the polls, which then see all that it counted as done
		for _, cq := range []*CQ{qp.config.SendCQ, qp.config.RecvCQ} {
			for n := len(batch); n == len(batch); {
				var err error
				if n, err = cq.Poll(batch[:]); err != nil {
					return err
				}
				for i := 0; i < n && each != nil; i++ {
					each(batch[i])
				}
			}
		}
		switch {
		case !pending:
			return nil
		case qp.state.Load() == stateClosed:
			return qp.fail("drain", closedError{kindQP})
		case ctx.Err() != nil:
			return qp.fail("drain", ctx.Err())
		}
		time.Sleep(pause)
	}
}

// Reset makes the queue pair as CreateQP left it, with a new [Endpoint] to
// connect. Outstanding requests are forgotten. Completions that were not polled
// may be lost, but fill their CQ until it is next polled; see [QP.Drain]. The
// caller must own both queues.
func (qp *QP) Reset() error {
	return qp.do("reset", func() error {
		if err := qp.modify(QPAttrs{State: QPReset}, SetState); err != nil || qp.config.Manual {
			return err
		}
		return qp.start()
	})
}
