package uverbs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// watch is what a QP has learned of its own failure. Its lock is the innermost.
type watch struct {
	mu       sync.Mutex
	failure  error // the first
	lostSend error // the first that may be of a send
	notify   func(error)
	portDown *time.Timer // runs while the QP's port is not active
}

// OnFailure has f called once, on a new goroutine, when the QP fails: at a fatal
// event of the QP, its CQs or its device, at its first failed completion that anyone
// polls, or when [QP.Query] finds it failed. An RC QP also counts as failed, with
// ENETDOWN, once its port has been down for five seconds and for longer than its
// retries would last. Call it before the first post, and again after Reset. From
// then on, polls of the QP's CQs take a lock.
func (qp *QP) OnFailure(f func(error)) {
	qp.watchCQs()
	qp.watch.mu.Lock()
	defer qp.watch.mu.Unlock()
	qp.watch.notify = f
	qp.watch.report()
}

func (qp *QP) watchCQs() {
	for _, cq := range qp.cqs() {
		cq.mu.Lock()
		cq.watched = true
		cq.direct.shut()
		cq.mu.Unlock()
	}
}

func (w *watch) report() {
	if w.failure != nil && w.notify != nil {
		go w.notify(w.failure)
		w.notify = nil
	}
}

// failed notes a failure. explain is called only for the first of its kind.
func (w *watch) failed(mayBeSend bool, explain func() error) {
	if failure, lostSend := w.errors(); failure != nil && (lostSend != nil || !mayBeSend) {
		return
	}
	err := explain()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = err
	}
	if w.lostSend == nil && mayBeSend {
		w.lostSend = err
	}
	w.report()
}

func (w *watch) errors() (failure, lostSend error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure, w.lostSend
}

func (w *watch) clear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failure, w.lostSend, w.notify = nil, nil, nil
	w.stopTimer()
}

func (w *watch) stopTimer() {
	if w.portDown != nil {
		w.portDown.Stop()
		w.portDown = nil
	}
}

// portPatience lets an idle QP outlast a link that flaps.
const portPatience = 5 * time.Second

// portChanged lets a watched QP notice a dead link although it sends nothing.
func (qp *QP) portChanged(port ib.Port, active bool) {
	qp.mu.Lock()
	attrs := qp.attrs
	qp.mu.Unlock()
	w := &qp.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case attrs.Port != port:
	case active:
		w.stopTimer()
	case w.notify != nil && w.portDown == nil && attrs.Timeout != 0: // with no timeout, a send would wait for ever too
		patience := max(portPatience, attrs.retryTime())
		w.portDown = time.AfterFunc(patience, func() {
			w.failed(false, func() error {
				return fmt.Errorf("%s: port %d has been down for %v: %w", qp.label(), port, patience.Round(time.Second), syscall.ENETDOWN)
			})
		})
	}
}

// retryTime returns how long a QP tries, at least, before RetryExceeded.
func (a *QPAttrs) retryTime() time.Duration { return time.Duration(a.Retries+1) * a.Timeout.Duration() }

// probeID marks the empty write that AwaitSends posts.
const probeID = 0xd00b_e115_e771_ed00

// inspect tells QPs of their failed completions, and returns the batch without AwaitSends' probes.
func (cq *CQ) inspect(batch []work.Completion) []work.Completion {
	return slices.DeleteFunc(batch, func(c work.Completion) bool {
		if c.Status == Success && c.ID != probeID {
			return false
		}
		qp := cq.members[c.QPN]
		if qp == nil {
			return false
		}
		probe := c.ID == probeID && qp.probed.CompareAndSwap(true, false)
		if c.Status != Success {
			qp.watch.failed(!probe && c.Op != OpRecv && cq == qp.config.SendCQ, func() error { return qp.Explain(Completion(c)) })
		}
		return probe
	})
}

// inspectAll reads the ring of a watched CQ, for the case that nobody polls. It reports whether it could.
func (cq *CQ) inspectAll() bool {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if !cq.watched || !cq.mayAbsorb() {
		return false
	}
	cq.absorb()
	return true
}

// foundFailed is called when the kernel says that the QP is in the error state.
func (qp *QP) foundFailed() {
	for _, cq := range qp.cqs() {
		cq.inspectAll()
	}
	qp.watch.failed(false, func() error { return errors.New(qp.label() + " is in the error state") })
}

// AwaitSends returns nil once every send that an RC QP has posted has succeeded,
// unsignalled ones too, or else the error of the first that failed. Completions
// stay in the CQ, which another goroutine may poll. The caller must own the send
// queue, and must have called [QP.OnFailure] before the first post.
//
// After an unsignalled send it posts an empty write, which the peer's QP must allow.
func (qp *QP) AwaitSends(ctx context.Context) error {
	const op = "await sends"
	if err := qp.Ring(); err != nil {
		return err
	}
	qp.watchCQs()
	cq := qp.config.SendCQ
	return qp.fail(op, qp.until(ctx, func() (bool, error) {
		pending := qp.queue.Pending() // before the CQ is read, which then shows all that it counted as done
		outcome, peeked := Completion{}, false
		if !cq.inspectAll() {
			outcome, peeked = qp.peekSends()
		}
		switch _, lostSend := qp.watch.errors(); {
		case lostSend != nil:
			return true, lostSend
		case peeked && outcome.ID == probeID: // all before it have succeeded
			return true, nil
		case peeked:
			return true, qp.Explain(outcome)
		case cq.failure.Load() != nil:
			return true, *cq.failure.Load()
		case !pending.Silent:
			return !pending.Sends, nil
		}
		qp.probed.Store(true)
		err := qp.Write(probeID, 0, Remote{})
		if errors.Is(err, ErrQueueFull) && pending.Sends {
			return false, nil // a completion will make room
		}
		return false, err
	}))
}

// until calls step, with growing pauses, until step is done or fails, the QP is closed, or ctx ends.
func (qp *QP) until(ctx context.Context, step func() (done bool, err error)) error {
	for pause := time.Microsecond; ; pause = min(2*pause, time.Millisecond) {
		switch done, err := step(); {
		case done || err != nil:
			return err
		case qp.state.Load() == stateClosed:
			return closedError{kindQP}
		case ctx.Err() != nil:
			return ctx.Err()
		}
		time.Sleep(pause)
	}
}
