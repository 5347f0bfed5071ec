package harness

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/rdm"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Endpoint is a QP with its buffers and counters, for a test that takes one step at a time.
type Endpoint struct {
	QP    *uverbs.QP         // nil until an rdm endpoint first sends
	To    uverbs.Destination // of datagrams
	Peer  rdm.Peer           // of an rdm endpoint
	Sends *Queue
	Inbox *Inbox
	// Patterned makes Send fill messages with the pattern, and Recv check it.
	Patterned bool

	t        *T
	rdm      *rdm.Endpoint
	fetching []*Slot // with -M, of reads and atomics in flight
	id       uint64
	slots    Slots
	inject   int
	work     uverbs.Work
	buffer   [1]uverbs.Buffer
	inline   [1][]byte

	posted, signaled, completed uint64 // counts of requests
	filled, checked             int    // counts of patterned messages
}

// Slot returns the local buffer of the next request, once it is free.
func (e *Endpoint) Slot() *Slot {
	for e.posted-e.completed >= uint64(e.t.depth()) {
		e.Sends.advance()
	}
	return e.slots.At(e.posted)
}

// Send posts a message of that size. Await waits for those that were posted with last.
func (e *Endpoint) Send(size int, last bool) {
	e.Post(uverbs.Work{Op: uverbs.OpSend}, e.prepare(size), size, last)
}

// SendAndWait sends a message that is never injected, and waits for its completion.
func (e *Endpoint) SendAndWait(size int) {
	e.PostSignaled(uverbs.Work{Op: uverbs.OpSend}, e.prepare(size), size)
}

func (e *Endpoint) prepare(size int) *Slot {
	slot := e.Slot()
	if e.Patterned {
		Fill(slot.Bytes()[:size], e.filled)
		e.filled++
	}
	return slot
}

// sendText sends a control message.
func (e *Endpoint) sendText(text string) {
	slot := e.Slot()
	e.Post(uverbs.Work{Op: uverbs.OpSend}, slot, copy(slot.Bytes(), text), true)
	e.Await()
}

// Post posts a request on the first bytes of a slot.
func (e *Endpoint) Post(w uverbs.Work, slot *Slot, size int, last bool) {
	e.Inbox.repost()
	e.Slot()
	e.route()
	if !e.t.service.Ordered { // the tests count on order
		e.Await()
	}
	if w.Op != uverbs.OpRead && !w.Op.IsAtomic() {
		slot.stage(size)
	} else if slot.plain != nil {
		e.fetching = append(e.fetching, slot)
	}
	e.posted++
	e.work = w
	e.work.ID, e.work.To = e.id|e.posted, e.To

	injected := e.t.injects(w.Op, size, e.inject)
	if injected {
		e.inline[0] = slot.Bytes()[:size]
		e.work.Inline = e.inline[:]
	} else {
		e.buffer[0] = slot.Buffer(size)
		e.work.Buffers = e.buffer[:]
	}
	// An injected request owes no completion, and counters need only the last.
	// Some must be signalled all the same, or the queue would never drain.
	wanted := !injected && (last || !e.t.Counters) || injected && last && w.Op >= uverbs.OpWrite
	if wanted || !e.t.service.Ordered || e.posted-e.signaled >= uint64(e.t.depth()/2) {
		e.signaled = e.posted
	} else {
		e.work.Flags |= uverbs.Unsignaled
	}
	e.t.Check(e.QP.Post(&e.work))
}

// injects reports whether a request goes inline. EFA's writes have no room for data.
func (t *T) injects(op uverbs.Op, size, below int) bool {
	return op < uverbs.OpRead && size < below && (t.service.Type != uverbs.SRD || !op.HasRemote())
}

// PostSignaled posts a request that is never injected, and waits for its completion.
func (e *Endpoint) PostSignaled(w uverbs.Work, slot *Slot, size int) {
	inject := e.inject
	e.inject = 0
	e.Post(w, slot, size, true)
	e.inject = inject
	e.Await()
}

// Await waits until the signalled requests, and so all before them, have completed.
func (e *Endpoint) Await() {
	for e.completed < e.signaled {
		e.Sends.advance()
	}
	for _, slot := range e.fetching {
		slot.unstage(len(slot.plain))
	}
	e.fetching = e.fetching[:0]
}

// Recv waits for a message, which must have that size.
func (e *Endpoint) Recv(size int) Message {
	m := e.Inbox.Next()
	if len(m.Data) != size {
		e.t.Failf("received %d bytes, expected %d", len(m.Data), size)
	}
	if e.Patterned {
		e.t.Expect(m.Data, e.checked)
		e.checked++
	}
	return m
}

// exchange gives the peer a control message, the client first, and returns the peer's.
func (e *Endpoint) exchange(text string) string {
	if e.t.Client {
		e.sendText(text)
	}
	theirs := string(e.Inbox.Next().Data)
	if !e.t.Client {
		e.sendText(text)
	}
	return theirs
}

// Sync returns once the peer has reached its own Sync.
func (e *Endpoint) Sync() {
	if e.t.Setup == OutOfBand {
		e.Inbox.repost()
		e.t.Barrier()
	} else if got := e.exchange("s"); got != "s" {
		e.t.Failf("expected to synchronise, and received %.20q", got)
	}
}

// Finish ends a test's traffic: each end says so, and hears the other.
func (e *Endpoint) Finish() {
	if got := e.exchange("fin\x00"); got != "fin\x00" {
		e.t.Failf("expected the end of the test, and received %.20q", got)
	}
}

// Window is memory that each end has opened to the other.
type Window struct {
	Ours   Slots
	theirs []uverbs.Remote
}

// Theirs returns the peer's slot of the i-th request.
func (w *Window) Theirs(i int) uverbs.Remote { return w.theirs[i%len(w.theirs)] }

// Expose registers buffers for count requests of the peer's, and exchanges their keys.
func (e *Endpoint) Expose(count int, access uverbs.Access) *Window {
	return e.t.expose(count, access, func(ours uverbs.Remote) (theirs uverbs.Remote) {
		e.t.Check(theirs.UnmarshalText([]byte(e.exchange(ours.String()))))
		return theirs
	})
}

func (t *T) expose(count int, access uverbs.Access, swap func(uverbs.Remote) uverbs.Remote) *Window {
	w := &Window{Ours: t.NewSlots(count, 0, access)}
	for i := range w.Ours {
		w.theirs = append(w.theirs, swap(w.Ours[i].Remote()))
	}
	return w
}

// Signal sends four bytes outside the pattern.
func (e *Endpoint) Signal() { e.sendText("ack\x00") }

// AwaitSignal waits for the peer's Signal.
func (e *Endpoint) AwaitSignal() {
	if m := e.Inbox.Next(); string(m.Data) != "ack\x00" {
		e.t.Failf("expected a signal, and received %d other bytes", len(m.Data))
	}
}
