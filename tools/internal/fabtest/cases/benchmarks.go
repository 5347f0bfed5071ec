package cases

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// roundTrip sends one message each way, the client first.
func roundTrip(t *harness.T, e *harness.Endpoint, size int) {
	if !t.Client {
		e.Recv(size)
	}
	e.Send(size, true)
	if t.Client {
		e.Recv(size)
	}
	e.Await()
}

func sendLatency(t *harness.T) {
	e := t.Connect()
	t.Latency(e, 2, true, func(size int) { roundTrip(t, e, size) })
}

// burst is a window of sends from the client, and the server's reply.
func burst(t *harness.T, e *harness.Endpoint, size, n int) {
	for i := range n {
		if t.Client {
			e.Send(size, i == n-1)
		} else {
			e.Recv(size)
		}
	}
	if t.Client {
		e.Await()
		e.AwaitSignal()
	} else {
		e.Signal()
	}
}

func sendBandwidth(t *harness.T) {
	e := t.Connect()
	t.Bandwidth(e, func(size, n int) { burst(t, e, size, n) }, nil)
}

// handshake lets the server, which sees no completion of plain RDMA, keep in step. It runs between in the middle.
func handshake(t *harness.T, e *harness.Endpoint, between func()) {
	if t.Client {
		e.Signal()
	}
	e.AwaitSignal()
	if !t.Client {
		between()
		e.Signal()
	}
}

// rma is a window of memory at each end, and the count of patterned transfers through it.
type rma struct {
	t       *harness.T
	e       *harness.Endpoint
	window  *harness.Window
	filled  int
	checked int
	landed  []*harness.Slot // where the reads of a burst go
}

func newRMA(t *harness.T, slots int) *rma {
	e := t.Connect()
	return &rma{t: t, e: e, window: e.Expose(slots, uverbs.RemoteRead|uverbs.RemoteWrite), landed: make([]*harness.Slot, slots)}
}

func (r *rma) fill(slot *harness.Slot, size int) {
	if r.e.Patterned {
		harness.Fill(slot.Bytes()[:size], r.filled)
		r.filled++
	}
}

func (r *rma) check(slot *harness.Slot, size int) {
	if r.e.Patterned {
		r.t.Expect(slot.Bytes()[:size], r.checked)
		r.checked++
	}
}

func (r *rma) ours(i int) *harness.Slot { return r.window.Ours.At(uint64(i)) }

// post starts the test's operation on the peer's i-th slot.
func (r *rma) post(i, size int, last bool) {
	slot, work := r.e.Slot(), uverbs.Work{Op: uverbs.OpWrite, Remote: r.window.Theirs(i), Imm: immediateData}
	switch r.t.Operation {
	case harness.Read:
		work.Op, r.landed[i] = uverbs.OpRead, slot
	case harness.WriteData:
		work.Op = uverbs.OpWriteImm
		fallthrough
	default:
		r.fill(slot, size)
	}
	r.e.Post(work, slot, size, last)
}

// arrived waits for a write with data to the i-th slot.
func (r *rma) arrived(i, size int) {
	if m := r.e.Inbox.Next(); m.Op != uverbs.OpRecvWrite || m.Imm != immediateData || int(m.Len) != size {
		r.t.Failf("expected a write of %d bytes with data, and completed a %v of %d with %#x", size, m.Op, m.Len, m.Imm)
	}
	r.check(r.ours(i), size)
}

// burst is a window of RDMA from the client. The server takes part only for data or verification.
func (r *rma) burst(size, n int) {
	t, e := r.t, r.e
	each := func(do func(*harness.Slot, int)) {
		for i := range n {
			do(r.ours(i), size)
		}
	}
	if t.Operation == harness.Read && e.Patterned {
		handshake(t, e, func() { each(r.fill) })
	}
	for i := range n {
		if t.Client {
			r.post(i, size, i == n-1)
		} else if t.Operation == harness.WriteData {
			r.arrived(i, size)
		}
	}
	e.Await()
	switch {
	case t.Operation == harness.WriteData && t.Client:
		e.AwaitSignal()
	case t.Operation == harness.WriteData:
		e.Signal()
	case t.Operation == harness.Write && e.Patterned:
		handshake(t, e, func() { each(r.check) })
	case t.Operation == harness.Read && t.Client:
		for _, slot := range r.landed[:n] {
			r.check(slot, size)
		}
	}
}

func rmaBandwidth(t *harness.T) {
	r := newRMA(t, t.Window)
	t.Bandwidth(r.e, r.burst, func() { handshake(t, r.e, func() {}) })
}

func rmaLatency(t *harness.T) {
	r := newRMA(t, 1)
	if t.Operation == harness.Read { // a read is a round trip by itself, which the server does not see
		t.Latency(r.e, 1, t.Client || t.Verify, func(size int) { r.burst(size, 1) })
		return
	}
	// A plain write completes nothing at its target, so an empty send follows it.
	hit := func(size int) {
		r.post(0, size, true)
		if t.Operation == harness.Write {
			r.e.Post(uverbs.Work{Op: uverbs.OpSend}, r.e.Slot(), 0, true)
		}
	}
	await := func(size int) {
		if t.Operation == harness.WriteData {
			r.arrived(0, size)
			return
		}
		r.e.Inbox.Next()
		r.check(r.ours(0), size)
	}
	t.Latency(r.e, 2, true, func(size int) {
		if !t.Client {
			await(size)
		}
		hit(size)
		if t.Client {
			await(size)
		}
		r.e.Await()
	})
}
