package harness

import "github.com/doorbell-rdma/doorbell/uverbs"

// Inbox keeps receives posted, to a QP or an SRQ, and hands out what arrives.
type Inbox struct {
	Queue *Queue
	SRQ   *uverbs.SRQ // nil if it is one QP's

	t      *T
	qp     *uverbs.QP
	id     uint64
	slots  Slots
	prefix int  // bytes before each payload
	header bool // the adapter writes a GRH there

	arrived     []uverbs.Completion // a ring
	first, next int
	lent        *uverbs.Completion // its receive is posted again when the caller is done with it
	unexpected  []tagged
}

// Message is what was received. It is valid until the next Send, Post or Recv.
type Message struct {
	*uverbs.Completion
	Header, Data []byte
}

// depth is how many requests may be outstanding: a window, and a control message on each side of it.
func (t *T) depth() int { return t.Window + 2 }

func (t *T) newInbox(q *Queue, depth int) *Inbox {
	in := &Inbox{Queue: q, t: t, id: idRecv | uint64(len(t.inboxes))<<idOwner, header: t.Type == Dgram}
	if in.header || t.Prefix {
		in.prefix = uverbs.GRHSize
	}
	in.slots, in.arrived = t.newLocalSlots(depth, in.prefix), make([]uverbs.Completion, depth)
	t.inboxes = append(t.inboxes, in)
	return in
}

// NewSharedInbox makes an inbox on an SRQ, for that many endpoints.
func (t *T) NewSharedInbox(endpoints int) *Inbox {
	depth := endpoints * t.depth()
	in := t.newInbox(t.newQueue(2*depth), depth)
	in.SRQ = Must(t.PD.CreateSRQ(uverbs.SRQConfig{Recvs: depth}))(t)
	in.fill()
	return in
}

func (in *Inbox) fill() {
	for i := range in.arrived {
		in.post(in.id | uint64(i))
	}
}

// skipped is how much of a slot lies before the buffer of its receive.
func (in *Inbox) skipped() int {
	if in.header {
		return 0
	}
	return in.prefix
}

// room is the longest payload that a receive takes.
func (in *Inbox) room() int {
	return min(in.slots[0].to-in.slots[0].from-in.prefix, max(int(in.t.service.MaxSend), maxControlSize))
}

func (in *Inbox) post(id uint64) {
	slot := in.slots.At(id & idCount)
	if buffer := slot.MR.Slice(slot.from+in.skipped(), slot.from+in.prefix+in.room()); in.SRQ != nil {
		in.t.Check(in.SRQ.Recv(id, buffer))
	} else {
		in.t.Check(in.qp.Recv(id, buffer))
	}
}

func (in *Inbox) arrive(c *uverbs.Completion) {
	in.arrived[in.next%len(in.arrived)] = *c
	in.next++
}

func (in *Inbox) repost() {
	if in.lent != nil {
		in.post(in.lent.ID)
		in.lent = nil
	}
}

// Next waits for a message.
func (in *Inbox) Next() Message {
	in.repost()
	for in.first == in.next {
		in.Queue.advance()
	}
	c := &in.arrived[in.first%len(in.arrived)]
	in.first, in.lent = in.first+1, c

	slot := in.slots.At(c.ID & idCount)
	buffer, n := slot.Bytes(), int(c.Len)
	switch {
	case c.Op == uverbs.OpRecvWrite:
		n = 0
	case in.header:
		n -= uverbs.GRHSize
	}
	slot.unstage(in.prefix + n)
	return Message{c, buffer[:in.prefix], buffer[in.prefix:][:n]}
}
