package traffic

import "github.com/doorbell-rdma/doorbell/uverbs"

// receiver is the state of a flow's receive queue. Messages may come before the run that
// expects them, so its count starts with what the run before left over.
type receiver struct {
	meter
	length  uint32 // of the last message
	slots   Slots
	buffers []uverbs.Buffer // of each receive that is kept posted
}

// Header returns how many bytes come before the payload in a transport's receive buffers.
func Header(t uverbs.QPType) int {
	if t == uverbs.UD {
		return uverbs.GRHSize
	}
	return 0
}

// Listen posts depth receives, each for a [Header] and size bytes. From then on, runs
// post each again as it completes. Call it once, before the peer sends.
func (f *Flow) Listen(into Slots, size, depth int) error {
	f.receiver.slots, f.receiver.buffers = into, make([]uverbs.Buffer, depth)
	for i := range f.receiver.buffers {
		f.receiver.buffers[i] = into.Buffer(int64(i), Header(f.QP.Type())+size)
		if err := f.repost(f.id | idReceive | uint64(i)); err != nil {
			return err
		}
	}
	return nil
}

// receive counts a message, and posts its buffer again.
func (f *Flow) receive(c *uverbs.Completion) error {
	f.receiver.completed++
	f.receiver.length = c.Len
	if f.Load.Arrived != nil {
		var payload []byte
		if c.Op != uverbs.OpRecvWrite {
			payload = f.receiver.slots.Bytes(int64(c.ID&idCount), int(c.Len))[Header(f.QP.Type()):]
		}
		if err := f.Load.Arrived(c, payload); err != nil {
			return err
		}
	}
	return f.repost(c.ID)
}

// LastSize returns the size of the last message that was received.
func (f *Flow) LastSize() int { return int(f.receiver.length) - Header(f.QP.Type()) }

func (f *Flow) repost(id uint64) error {
	buffer := f.receiver.buffers[id&idCount]
	if f.SRQ != nil {
		return f.SRQ.Recv(id, buffer)
	}
	return f.QP.Recv(id, buffer)
}

func (r *receiver) expect(load *Load) {
	early := max(r.completed-r.goal, 0)
	r.reset(load, load.Expect)
	r.completed, r.due = early, 1
}
