package trace

import (
	"slices"
	"sync"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// cqe returns the event's CQE, or nil.
func (e Event) cqe() *mlx.CQE {
	if e.Queue.Kind != mlx.EventCQE || len(e.Queue.Bytes) != len(mlx.CQE{}) {
		return nil
	}
	return (*mlx.CQE)(e.Queue.Bytes)
}

// QPN returns the queue pair of a WQE, a doorbell or a CQE, and zero for any other event.
func (e Event) QPN() ib.QPN {
	if c := e.cqe(); c != nil {
		return ib.QPN(c.QPN())
	}
	if kind := e.Queue.Kind; kind == mlx.EventSendWQE || kind == mlx.EventRecvWQE || kind == mlx.EventDoorbell {
		return ib.QPN(e.Queue.Queue)
	}
	return 0
}

// Failed reports whether the event is a refused command, an error CQE, or a MAD
// that was not answered or has a bad status.
func (e Event) Failed() bool {
	if c := e.cqe(); c != nil {
		return c.Failed()
	}
	m := e.Datagram.Message
	return e.Call.Err != nil || e.Datagram.Err != nil || len(m) >= mad.HeaderSize && m.Status() != mad.StatusOK
}

// OnlyQPs passes on the WQEs, doorbells and CQEs of these queue pairs.
func OnlyQPs(watch func(Event), qpns ...ib.QPN) func(Event) {
	return func(e Event) {
		if qpn := e.QPN(); qpn != 0 && slices.Contains(qpns, qpn) {
			watch(e)
		}
	}
}

// OnlyFailures passes on the events that [Event.Failed]. If WQEs are traced too, the
// one that failed comes before its CQE, unless it was only flushed or an SRQ's.
func OnlyFailures(watch func(Event)) func(Event) {
	pending := pendingWQEs{queues: map[workQueue][]Event{}}
	return func(e Event) {
		switch c := e.cqe(); {
		case e.Queue.Kind == mlx.EventSendWQE || e.Queue.Kind == mlx.EventRecvWQE:
			pending.add(e)
		case c != nil:
			wqe, found := pending.complete(workQueue{e.Host, e.Node, e.QPN(), c.IsSend()}, c.Counter())
			if found && c.Failed() && c.Syndrome().Status() != mlx.Flushed {
				watch(wqe)
			}
		}
		if e.Failed() {
			watch(e)
		}
	}
}

type workQueue struct {
	host, node string
	qpn        ib.QPN
	sends      bool
}

// pendingWQEs keeps each WQE until a CQE ends it.
type pendingWQEs struct {
	mu     sync.Mutex
	queues map[workQueue][]Event
}

func (p *pendingWQEs) add(e Event) {
	const longestQueue = 1 << 15
	e.Queue.Bytes, e.described = slices.Clone(e.Queue.Bytes), nil
	id := workQueue{e.Host, e.Node, e.QPN(), e.Queue.Kind == mlx.EventSendWQE}
	p.mu.Lock()
	defer p.mu.Unlock()
	queue := p.queues[id]
	if n := len(queue); n > 0 && int16(e.Queue.Index-queue[n-1].Queue.Index) <= 0 { // the QP was reset
		queue = nil
	}
	p.queues[id] = append(queue[max(0, len(queue)-longestQueue):], e)
}

// complete forgets a WQE and those before it, and returns it.
func (p *pendingWQEs) complete(id workQueue, index uint16) (wqe Event, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue := p.queues[id]
	i := slices.IndexFunc(queue, func(e Event) bool { return uint16(e.Queue.Index) == index })
	if i < 0 {
		return Event{}, false
	}
	p.queues[id] = queue[i+1:]
	if i+1 == len(queue) {
		delete(p.queues, id)
	}
	return queue[i], true
}
