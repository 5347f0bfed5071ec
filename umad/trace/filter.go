package trace

import (
	"slices"
	"sync"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// QPN returns the queue pair of a WQE, a doorbell or a CQE, and zero for any other event.
func (e Event) QPN() ib.QPN { return e.entry().qpn }

// Failed reports whether the event is a refused command, an error CQE, or a MAD
// that was not answered or has a bad status.
func (e Event) Failed() bool {
	m := e.Datagram.Message
	return e.entry().failed || e.Call.Err != nil || e.Datagram.Err != nil || len(m) >= mad.HeaderSize && m.Status() != mad.StatusOK
}

// OnlyQPs passes on the WQEs, doorbells and CQEs of these queue pairs.
func OnlyQPs(watch func(Event), qpns ...ib.QPN) func(Event) {
	return func(e Event) {
		if n := e.entry(); n.hasQPN && slices.Contains(qpns, n.qpn) {
			watch(e)
		}
	}
}

// OnlyFailures passes on the events that [Event.Failed]. If WQEs are traced too, the
// one that failed comes before its CQE, unless it was only flushed or an SRQ's.
func OnlyFailures(watch func(Event)) func(Event) {
	pending := pendingWQEs{queues: map[workQueue][]Event{}}
	return func(e Event) {
		switch n := e.entry(); {
		case n.kind == sendWQE || n.kind == recvWQE:
			pending.add(e, n)
		case n.kind == cqe && n.hasQPN:
			if wqe, found := pending.complete(queueOf(e, n), n.request); found && n.failed && !n.flushed {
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
	request    uint16 // where there is no order, each request is a queue of its own
}

func queueOf(e Event, n entry) workQueue {
	id := workQueue{host: e.Host, node: e.Node, qpn: n.qpn, sends: n.sends}
	if n.unordered {
		id.request = n.request
	}
	return id
}

// pendingWQEs keeps each WQE until a CQE ends it.
type pendingWQEs struct {
	mu     sync.Mutex
	queues map[workQueue][]Event
}

func (p *pendingWQEs) add(e Event, n entry) {
	const longestQueue = 1 << 15
	e, id := e.kept(), queueOf(e, n)
	p.mu.Lock()
	defer p.mu.Unlock()
	queue := p.queues[id]
	if last := len(queue) - 1; last >= 0 && int16(n.request-queue[last].entry().request) <= 0 { // the QP was reset
		queue = nil
	}
	p.queues[id] = append(queue[max(0, len(queue)-longestQueue):], e)
}

// complete forgets a WQE and those before it, and returns it.
func (p *pendingWQEs) complete(id workQueue, request uint16) (wqe Event, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue := p.queues[id]
	i := slices.IndexFunc(queue, func(e Event) bool { return e.entry().request == request })
	if i < 0 {
		return Event{}, false
	}
	p.queues[id] = queue[i+1:]
	if i+1 == len(queue) {
		delete(p.queues, id)
	}
	return queue[i], true
}
