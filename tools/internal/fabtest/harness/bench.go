package harness

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const (
	// AtomicSize is the size of every atomic.
	AtomicSize = 8
	// ImmediateData is fabtests' 0x0123456789abcdef, cut to the 32 bits that verbs has.
	ImmediateData = 0x89abcdef

	signalSize = 4 // of the message that ends a window
)

// bench is an endpoint that the traffic engine drives. A send with immediate data is a tagged one.
type bench struct {
	t      *T
	op     uverbs.Op
	flow   *traffic.Flow
	own    Slots
	inbox  *Inbox
	window *Window // of RDMA and atomics
	slots  int     // requests in flight
	plain  traffic.Load

	size     int
	rallying bool
	// Messages are numbered from the end of the warm-up, and only those from 0 are verified.
	number   int    // of the present run's first
	arrivals int    // the number of the next to arrive
	added    uint64 // by atomics, before the present run
}

func (t *T) newBench(op uverbs.Op, slots int) *bench {
	t.Need(op)
	b := &bench{t: t, op: op, slots: slots}
	e := t.connectForEngine()
	t.end.CQ, t.end.Wait = e.Sends.CQ, e.Sends.wait
	b.flow, b.own, b.inbox = t.end.Adopt(e.QP), e.slots, e.Inbox
	b.flow.To, b.flow.SRQ = e.To, e.Inbox.SRQ
	t.Check(b.flow.Listen(b.inbox.slots.forEngine(b.inbox.skipped()), b.inbox.room(), t.depth()))

	b.plain = traffic.Load{Op: op, From: b.own.forEngine(0), Arrived: b.arrived}
	shaped := t.Verify || t.MRPerBuffer || t.Unregistered || op != uverbs.OpSend && op != uverbs.OpWrite && op != uverbs.OpRead
	if op.HasRemote() {
		access := map[uverbs.Op]uverbs.Access{uverbs.OpRead: uverbs.RemoteRead, uverbs.OpWrite: uverbs.RemoteWrite, uverbs.OpWriteImm: uverbs.RemoteWrite}[op]
		if op.IsAtomic() {
			access, slots = uverbs.RemoteAtomic, 1
		}
		b.window = t.expose(slots, access, func(ours uverbs.Remote) uverbs.Remote { return Swap(t, ours) })
		b.flow.Peer.Memory, b.plain.From.Count = b.window.Theirs(0), min(b.plain.From.Count, len(b.window.theirs))
		for i, theirs := range b.window.theirs { // the peer may have other -l and --mr-per-buffer
			shaped = shaped || theirs.Key != b.flow.Peer.Memory.Key || theirs.Addr != b.flow.Peer.Memory.Addr+uint64(i*b.plain.From.Stride)
		}
	}
	if shaped {
		b.plain.Shape = b.shape
	}
	return b
}

// connectForEngine returns a connected endpoint with one CQ, on which nothing has been posted.
func (t *T) connectForEngine() *Endpoint {
	var guide *Endpoint
	if t.SharedCQ = true; t.Type == Dgram && t.Setup == CM { // only a datagram shows the server the way back
		guide = t.Connect()
	}
	t.forEngine = true
	if guide != nil {
		e := t.newEndpoint(nil)
		e.To = guide.To
		e.To.QPN = Swap(t, e.QP.Number())
		return e
	}
	e := t.Connect()
	if t.Type == RDM {
		if t.Client {
			e.route()
		}
		t.Barrier()
		e.route()
	}
	return e
}

func (b *bench) usesReceive() bool { return !b.op.HasRemote() || b.op == uverbs.OpWriteImm }

// begin starts a size at both ends.
func (b *bench) begin(size int) {
	b.size, b.number, b.arrivals = size, -b.t.Warmup, -b.t.Warmup
	if b.op == uverbs.OpWrite {
		clear(b.target(0))
	}
	b.t.Barrier()
}

func (b *bench) injects(op uverbs.Op, size int) bool { return b.t.injects(op, size, b.t.Inject) }

// load returns the load of count requests.
func (b *bench) load(count int) traffic.Load {
	load := b.plain
	load.Size, load.Count, load.Inline = b.size, int64(count), b.injects(b.op, b.size)
	if load.Inline || b.t.Counters {
		load.Signal = count
	}
	if b.t.Verify && !b.t.service.Ordered { // the pattern tells messages apart by their order
		load.Depth = 1
	}
	return load
}

func (b *bench) run(load traffic.Load) {
	b.flow.Load = load
	b.t.Check(b.t.end.Run(b.t.Context, traffic.Plan{}, b.flow))
	b.t.Check(b.flow.Err)
}

// idle is a load that posts nothing. The server may see the next window's messages at any time.
func (b *bench) idle() (load traffic.Load) {
	if !b.t.Client && b.usesReceive() {
		load.Arrived = b.plain.Arrived
	}
	return load
}

func (b *bench) await(n int) {
	load := b.idle()
	load.Expect = int64(n)
	b.run(load)
}

func (b *bench) signal() {
	load := b.idle()
	load.Op, load.Size, load.Count, load.From, load.Inline = uverbs.OpSend, signalSize, 1, b.plain.From, b.injects(uverbs.OpSend, signalSize)
	b.run(load)
}

// meet lets the server, which sees no completion of plain RDMA, keep in step. It runs between in the middle.
func (b *bench) meet(between func()) {
	if b.t.Client {
		b.signal()
	}
	if b.await(1); !b.t.Client {
		between()
		b.signal()
	}
}

// target returns the memory that the peer's i-th request of a window reaches.
func (b *bench) target(i int) []byte { return b.window.Ours.At(uint64(i)).Bytes() }

// fetched returns what this end's i-th request of a window has brought.
func (b *bench) fetched(i int) []byte {
	slot := b.own.At(uint64(i))
	slot.unstage(b.size)
	return slot.Bytes()[:b.size]
}

// check clears a message that it has found right, so that the next cannot pass by not arriving.
func (b *bench) check(got []byte, number int) {
	if b.t.Verify && number >= 0 {
		b.t.Expect(got, number)
		clear(got)
	}
}

// shape completes a request where the engine's plain one will not do.
func (b *bench) shape(n int64, w *uverbs.Work) {
	i, number := int(n)%b.slots, b.number+int(n)
	slot := b.own.At(uint64(i))
	switch payload := slot.Bytes()[:b.size]; {
	case b.op == uverbs.OpCompareSwap:
		w.Compare, w.Operand = b.added+uint64(n), b.added+uint64(n)+1
	case b.op != uverbs.OpRead && !b.op.IsAtomic():
		if b.t.Verify && number >= 0 {
			Fill(payload, number)
		}
		if b.op == uverbs.OpWrite && b.rallying { // which counts in the last byte
			payload[b.size-1] = byte(n + 1)
		}
		slot.stage(b.size)
	}
	if w.Inline != nil {
		w.Inline[0] = slot.Bytes()[:b.size]
	} else {
		w.Buffers[0] = slot.Buffer(b.size)
	}
	if b.window != nil {
		w.Remote = b.window.Theirs(i)
	}
	if w.Imm = ImmediateData; b.op == uverbs.OpSendImm {
		w.Imm = uint32(number)
	}
}

// arrived checks a message that has used up a receive.
func (b *bench) arrived(c *uverbs.Completion, payload []byte) error {
	t, number := b.t, b.arrivals
	b.arrivals++
	if b.op == uverbs.OpWriteImm {
		if c.Op != uverbs.OpRecvWrite || c.Imm != ImmediateData || int(c.Len) != b.size {
			t.Failf("expected a write of %d bytes with data, and completed a %v of %d with %#x", b.size, c.Op, c.Len, c.Imm)
		}
		b.check(b.target(max(number, 0) % b.slots)[:b.size], number)
		return nil
	}
	if len(payload) != b.size {
		t.Failf("received %d bytes, expected %d", len(payload), b.size)
	}
	// The tags of a window may come in any order.
	if b.op == uverbs.OpSendImm && (c.Flags&uverbs.HasImm == 0 || max(int(int32(c.Imm))-number, number-int(int32(c.Imm))) >= b.slots) {
		t.Failf("message %d has the tag %d", number+1, c.Imm)
	}
	if own := b.inbox.slots[0].plain; own != nil {
		payload = own[:copy(own, payload)]
	}
	b.check(payload, number)
	return nil
}
