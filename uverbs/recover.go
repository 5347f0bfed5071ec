package uverbs

import "context"

// Flush moves the queue pair to the error state. Its outstanding requests complete as [Flushed].
func (qp *QP) Flush() error { return qp.Modify(QPAttrs{State: QPError}, SetState) }

// Drain flushes the queue pair, and waits until each of its receives and signalled
// sends has completed; then its buffers are the caller's again. It passes the QP's
// completions to each, which may be nil. Those of other QPs stay in their CQ. The
// caller must own both queues and their CQs.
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
	return qp.fail("drain", qp.until(ctx, func() (bool, error) {
		done := !qp.flushing() // before the CQs are read, which then show all that it counted as done
		for _, cq := range qp.cqs() {
			own, err := cq.extract(qp)
			for i := 0; i < len(own) && each != nil; i++ {
				each(own[i])
			}
			if err != nil {
				return false, cq.fail("poll", err)
			}
		}
		return done && qp.state.Load() != stateClosed, nil
	}))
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
