package pingpong

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// The stock tools' work request IDs. A receive's slot is in the bits above them.
const (
	recvID    = 1
	sendID    = 2
	slotShift = 2
)

// buffer is an end's memory and its posted receives.
//
// Without -c it is one slot, which as in the stock tools takes every receive and
// is sent on. With -c the first slot holds the message that is sent and expected,
// and each receive has another to itself.
type buffer struct {
	mr    *uverbs.MR
	queue interface {
		Recv(id uint64, buffers ...uverbs.Buffer) error
	}
	header, size int
	checked      bool
	settled      bool // the first slot holds the message to expect

	depth, low, posted int // receives are topped up to depth when only low are left
}

func (e *end) newBuffer(pd *uverbs.PD) (b *buffer, err error) {
	b = &buffer{size: e.size, checked: e.check, settled: e.isClient(), depth: e.receives, low: e.qps}
	if e.transport == uverbs.UD {
		b.header = uverbs.GRHSize
	}
	slots, advice := 1, "lower -s"
	if b.checked {
		b.depth = min(b.depth, 2*e.qps)
		slots += b.depth
		advice = fmt.Sprintf("-c keeps %d messages, so lower -s", slots)
	}
	own := e.budget // each end has a budget to itself
	memory, err := own.Alloc(max(int64(slots)*int64(b.header+b.size), 1), advice)
	if err != nil {
		return nil, err
	}
	if b.mr, err = pd.Register(memory, uverbs.LocalWrite); err != nil {
		return nil, err
	}
	switch {
	case b.checked:
		writePattern(b.payload(0))
	case !e.shared:
		fill(b.payload(0), stockFill)
	}
	return b, nil
}

// bounds returns where a slot starts and ends.
func (b *buffer) bounds(slot int) (from, to int) {
	return slot * (b.header + b.size), (slot + 1) * (b.header + b.size)
}

func (b *buffer) payload(slot int) []byte {
	from, to := b.bounds(slot)
	return b.mr.Bytes()[from+b.header : to]
}

func (b *buffer) sendWork(inline int) uverbs.Work {
	w := uverbs.Work{ID: sendID, Op: uverbs.OpSend}
	if b.size <= inline {
		w.Inline = [][]byte{b.payload(0)}
	} else {
		w.Buffers = []uverbs.Buffer{b.mr.Slice(b.header, b.header+b.size)}
	}
	return w
}

func (b *buffer) post(slot int) error {
	if b.checked {
		fill(b.payload(slot), poison)
	}
	b.posted++
	return b.queue.Recv(uint64(slot)<<slotShift|recvID, b.mr.Slice(b.bounds(slot)))
}

func (b *buffer) postAll() error {
	for b.posted < b.depth {
		slot := 0
		if b.checked {
			slot = 1 + b.posted
		}
		if err := b.post(slot); err != nil {
			return err
		}
	}
	return nil
}

// received accounts for a receive, and posts more as needed.
func (b *buffer) received(c *uverbs.Completion) error {
	b.posted--
	if !b.checked {
		if b.posted > b.low {
			return nil
		}
		return b.postAll()
	}
	if got := int(c.Len) - b.header; got != b.size {
		return fmt.Errorf("it has %d bytes, not %d; give both ends the same -s", got, b.size)
	}
	slot := int(c.ID >> slotShift)
	if !b.settled {
		writeLikeliest(b.payload(0), b.payload(slot))
		b.settled = true
	}
	if err := compare(b.payload(slot), b.payload(0)); err != nil {
		return err
	}
	return b.post(slot)
}
