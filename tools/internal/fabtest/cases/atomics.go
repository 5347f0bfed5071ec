package cases

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const atomicSize = harness.AtomicSize

// counter is a word at the server that the client counts up by atomics.
type counter struct {
	t      *harness.T
	e      *harness.Endpoint
	window *harness.Window
	value  uint64 // what the word must hold
	landed []*harness.Slot
}

func newCounter(t *harness.T) *counter {
	t.Need(uverbs.OpFetchAdd)
	t.Sizes = []int{atomicSize}
	e := t.Connect()
	return &counter{t: t, e: e, window: e.Expose(1, uverbs.RemoteAtomic), landed: make([]*harness.Slot, t.Window)}
}

func word(slot *harness.Slot) uint64 { return binary.NativeEndian.Uint64(slot.Bytes()) }

// count adds one, n times.
func (c *counter) count(op harness.Operation, n int) {
	first := c.value
	c.value += uint64(n)
	if !c.t.Client {
		return
	}
	for i := range n {
		work := uverbs.Work{Op: uverbs.OpFetchAdd, Remote: c.window.Theirs(0), Operand: 1}
		if op == harness.Compare {
			work.Op, work.Compare, work.Operand = uverbs.OpCompareSwap, first+uint64(i), first+uint64(i)+1
		}
		c.landed[i] = c.e.Slot()
		c.e.Post(work, c.landed[i], atomicSize, i == n-1)
	}
	c.e.Await()
	for i := 0; i < n && c.t.Verify && op != harness.Base; i++ {
		c.t.ExpectOld(c.landed[i].Bytes(), first+uint64(i), op)
	}
}

// settle has the server check the word.
func (c *counter) settle() {
	handshake(c.t, c.e, func() {
		if got := word(&c.window.Ours[0]); got != c.value {
			c.t.Failf("the word holds %d after %d additions", got, c.value)
		}
	})
}

func atomics(t *harness.T) {
	c := newCounter(t)
	for _, op := range []harness.Operation{harness.Base, harness.Fetch, harness.Compare} {
		for left := t.Count(); left > 0; left -= t.Window {
			c.count(op, min(left, t.Window))
		}
		c.settle()
		t.Printf("%s: OK", op)
	}
	if t.Client { // a comparison that fails changes nothing
		slot := c.e.Slot()
		c.e.Post(uverbs.Work{Op: uverbs.OpCompareSwap, Remote: c.window.Theirs(0), Compare: c.value + 1}, slot, atomicSize, true)
		c.e.Await()
		if word(slot) != c.value {
			t.Failf("a failed comparison returned %d, expected %d", word(slot), c.value)
		}
	}
	c.settle()
	c.e.Finish()
}
