package proptest_test

import (
	"bytes"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// longest is the longest message, and what a connected QP's receive holds.
const longest = 40 * 256

// inbox is the receives of a QP or an SRQ.
type inbox struct {
	memory *region
	post   func(id uint64, buffers ...uverbs.Buffer) error
	shared bool

	slots        []scatter
	posted, idle []int // slots, oldest first
	due          time.Time
	expected     int  // messages of this round that need a receive
	flushed      bool // its QP has failed
	taken        int  // since the ring was new
}

func (w *world) newInbox(pd *uverbs.PD, slots, size int, post func(uint64, ...uverbs.Buffer) error) *inbox {
	in := &inbox{memory: w.newRegion(pd, slots*room(size), uverbs.LocalWrite), post: post}
	for i := range slots {
		in.slots, in.idle = append(in.slots, newScatter(i*room(size), size, 1+i%mostPieces)), append(in.idle, i)
	}
	w.inboxes = append(w.inboxes, in)
	return in
}

// receiveBit tells a receive's ID from a request's.
const receiveBit = 1 << 63

func (in *inbox) refill(w *world) {
	for _, slot := range in.idle {
		w.check(in.post(receiveBit|uint64(slot), in.slots[slot].buffers(in.memory.mr)...))
	}
	in.posted, in.idle = append(in.posted, in.idle...), in.idle[:0]
}

// received checks the completion of a receive for one of the flow's messages.
func (f *flow) received(c uverbs.Completion) {
	in, slot := f.to.inbox, int(c.ID&^receiveBit)
	position := slices.Index(in.posted, slot)
	if position < 0 || position > 0 && !in.shared {
		f.failf("receive %d completed, and those posted are %v", slot, in.posted)
	}
	if len(in.idle) == 0 && f.Type == uverbs.RC {
		in.due = time.Now().Add(f.round.Lag)
	}
	in.posted, in.idle = slices.Delete(in.posted, position, position+1), append(in.idle, slot)
	in.taken++
	buffers := in.slots[slot]
	switch {
	case c.Status != uverbs.Success:
		f.receiveFailed(c)
		in.memory.excuse(buffers)
		in.flushed = true
	case f.Type == uverbs.RC:
		if f.delivered == len(f.messages) || !f.messages[f.delivered].arrivedAs(f, c, buffers) {
			f.failf("%+v is not message %d of %d", c, f.delivered, len(f.messages))
		}
		if r := f.messages[f.delivered]; r.Op != uverbs.OpWriteImm {
			buffers.fill(in.memory.want, r.data)
		}
		f.delivered++
	default:
		f.receivedUnreliably(c, buffers)
		in.memory.excuse(buffers) // a longer message may have been lost in it
	}
}

// arrivedAs reports whether a completion and its buffers hold exactly this message.
func (r *request) arrivedAs(f *flow, c uverbs.Completion, buffers scatter) bool {
	header, op := 0, uverbs.OpRecv
	if f.Type == uverbs.UD {
		header = uverbs.GRHSize
	} else if r.Op == uverbs.OpWriteImm {
		op = uverbs.OpRecvWrite
	}
	switch hasImm := c.Flags&uverbs.HasImm != 0; {
	case r.mistake != noMistake || c.Op != op || int(c.Len) != header+len(r.data):
		return false
	case hasImm != (r.Op != uverbs.OpSend) || hasImm && c.Imm != r.Imm:
		return false
	case f.Type == uverbs.UD && c.SourceQPN != f.from.qp.Number():
		return false
	}
	return op == uverbs.OpRecvWrite || bytes.Equal(buffers.gather(f.to.inbox.memory.have, int(c.Len))[header:], r.data)
}

// receivedUnreliably requires a whole message that was sent. It must be later
// than the last one, unless the fabric duplicates or reorders.
func (f *flow) receivedUnreliably(c uverbs.Completion, buffers scatter) {
	from := f.delivered
	// A link that fails or returns moves flows to other paths, where their packets may pass earlier ones.
	if f.shuffled || f.round.Outage > 0 && f.wire.overtaken[sender{f.from.host.Node().GUID, f.from.qp.Number()}] {
		from = 0
	}
	i := slices.IndexFunc(f.messages[from:], func(r *request) bool { return r.arrivedAs(f, c, buffers) })
	if i < 0 {
		f.failf("%+v is none of messages %d to %d", c, from, len(f.messages))
	}
	f.messages[from+i].arrived = true
	f.delivered = from + i + 1
	f.arrivals++
}

// receiveFailed allows a receive to fail only along with its RC QP.
func (f *flow) receiveFailed(c uverbs.Completion) {
	switch wrong := f.firstMistake(); {
	case f.Type != uverbs.RC:
	case c.Status == uverbs.LocalLengthError && wrong == tooLongToReceive:
		return
	case c.Status == uverbs.LocalAccessError && wrong.status() == uverbs.RemoteAccessError:
		return
	case c.Status == uverbs.Flushed && f.to.failed():
		return
	}
	f.failf("a receive failed: %v", c.Err())
}
