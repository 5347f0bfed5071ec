package efa

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// CQ is a completion queue: several rings, each of the full depth. The adapter
// gives each work queue to one of them.
type CQ struct {
	subs     []subCQ
	turn     *subCQ // the first that the next poll reads
	consumed uint32 // from all rings
	events   atomic.Uint32
	bell     doorbell // with no register on an adapter that has no events

	context  *Context
	handle   command.Handle
	number   uint32
	mappings mappings

	mu         sync.Mutex
	staleUntil []uint64 // for each ring, the end of what retired queues left there
}

// CreateCQ creates a completion queue.
func (c *Context) CreateCQ(r command.CQ) (provider.CQ, error) {
	in := efaabi.CreateCQ{CQEntrySize: efaio.CQESize, NumSubCqs: c.queues.SubCqsPerCQ}
	if c.has(efaabi.QueryDeviceCapsCQNotifications) {
		in.Flags |= efaabi.CreateCQWithCompletionChannel
	}
	if c.has(efaabi.QueryDeviceCapsCQWithSGID) {
		in.Flags |= efaabi.CreateCQWithSGID
	}
	r.Depth = uint32(ceilPowerOfTwo(int(r.Depth)))
	var out efaabi.CreateCQResp
	handle, depth, err := c.conn.CreateCQ(r, command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out)})
	if err != nil {
		return nil, err
	}
	cq := &CQ{context: c, handle: handle, number: uint32(out.CQIdx), subs: make([]subCQ, in.NumSubCqs), mappings: mappings{conn: c.conn}}
	m := &cq.mappings
	if depth != r.Depth {
		m.err = fmt.Errorf("the adapter made a ring of %d entries, and not of %d", depth, r.Depth)
	}
	rings := mapRing[cqe](m, out.QMmapKey, 0, int(depth)*len(cq.subs), host.Readable)
	if out.CompMask&efaabi.CreateCQRespDbOff != 0 {
		cq.bell = m.doorbell(out.DbMmapKey, out.DbOff)
	}
	if m.err != nil {
		return nil, errors.Join(m.err, c.conn.DestroyCQ(handle), m.release())
	}
	for i := range cq.subs {
		s := &cq.subs[i]
		s.ring, s.lapShift, s.number = rings[i*int(depth):][:depth], uint8(bits.TrailingZeros32(depth)), i
		s.next, s.sends, s.recvs = &cq.subs[(i+1)%len(cq.subs)], &nobody.Send, &nobody.Recv
	}
	cq.turn = &cq.subs[0]
	return cq, nil
}

// Handle returns the kernel's name for the queue.
func (c *CQ) Handle() command.Handle { return c.handle }

// Number returns the adapter's index of the queue.
func (c *CQ) Number() uint32 { return c.number }

// Depth returns how many completions the queue holds.
func (c *CQ) Depth() int { return len(c.subs[0].ring) }

// Resize refuses.
func (*CQ) Resize(int) error {
	return fmt.Errorf("%w: a CQ on EFA keeps the depth that it was created with", errors.ErrUnsupported)
}

// tails returns the index after the last entry of each ring. The poller may be at work meanwhile.
func (c *CQ) tails() []uint64 {
	tails := make([]uint64, len(c.subs))
	for i := range c.subs {
		s := &c.subs[i]
		for tails[i] = s.index.Load(); ; tails[i] = max(tails[i]+1, s.index.Load()) {
			// An entry of the wrong lap may also be one that the poller has passed, and the adapter has used again.
			if _, _, written := s.at(tails[i]); !written && s.index.Load() <= tails[i] {
				break
			}
		}
	}
	return tails
}

func (c *CQ) noteStale() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.staleUntil = c.tails()
}

// Stale counts the entries that were there when a queue was last retired with requests outstanding.
func (c *CQ) Stale() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, until := range c.staleUntil {
		n += int(until - min(until, c.subs[i].index.Load()))
	}
	return n
}

// Arm asks for an event.
func (c *CQ) Arm(solicitedOnly bool) error {
	switch {
	case !c.context.has(efaabi.QueryDeviceCapsCQNotifications) || c.bell.register == nil:
		return provider.ErrNoEvents
	case solicitedOnly:
		return fmt.Errorf("%w: EFA has no solicited events; arm for any completion", errors.ErrUnsupported)
	}
	value := uint32(efaio.NewCQDoorbell(c.consumed, c.events.Load(), true))
	if trace := c.context.hooks.Trace; trace != nil {
		trace(efaio.Event{Kind: efaio.EventArm, Queue: c.number, Index: value})
	}
	if c.bell.store(value) {
		c.bell.tell(value)
	}
	return nil
}

// Notified counts an event.
func (c *CQ) Notified() { c.events.Add(1) }

// Release unmaps the rings.
func (c *CQ) Release() error { return c.mappings.release() }
