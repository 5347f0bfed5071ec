package limits

import (
	"cmp"
	"errors"
	"io"
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// test is one of the four. Its name is its long flag, and its name in JSON.
type test struct {
	name, usage string
	echo, title string // as the original prints them
	unit        string
	run         func(*trial) error
}

var tests = []test{
	{"memory", "register regions of just under 8 KiB", "Test Memory Registration", "MR", "regions", (*trial).regions},
	{"cq", "create CQs of 4096 entries", "Test CQ", "CQ", "CQs", (*trial).completionQueues},
	{"resize_cq", "grow CQs in steps of 256 entries", "Test CQ Resize", "CQ resize", "entries in one CQ", (*trial).resizes},
	{"qp", "create RC queue pairs, or SRD on EFA", "Test QP", "QP", "QPs", (*trial).queuePairs},
}

// The original's sizes and repeat counts.
const (
	regionSize       = 8<<10 - 32
	cqDepth          = 4096
	firstDepth       = 32
	depthStep        = 256
	creationFailures = 1000
	resizeFailures   = 100
)

const qpDepth = 16

// What an object is charged against the budget: the most that it takes on any device.
const (
	bookkeeping byteSize = 2 << 10 // in this process and the kernel
	entrySize   byteSize = 128
	regionSpan  byteSize = 8 << 10
	qpCost      byteSize = 32 << 10
)

// cqCost is that of a ring of a power of two entries, of which one stays empty.
func cqCost(depth int) byteSize {
	const page = 4 << 10
	return entrySize<<bits.Len(uint(depth)) + page + bookkeeping
}

func (t *trial) reliable() uverbs.QPType {
	if t.dev.Can(uverbs.SRD) {
		return uverbs.SRD
	}
	return uverbs.RC
}

func (t *trial) regions() error {
	pd, err := t.dev.AllocPD()
	if err != nil {
		return err
	}
	t.expect(t.dev.Attrs().MaxMR, regionSpan+bookkeeping)
	access := uverbs.LocalWrite | uverbs.RemoteRead | uverbs.RemoteWrite
	if !t.dev.Can(t.reliable(), uverbs.OpRead, uverbs.OpWrite) {
		access = uverbs.LocalWrite
	}
	var registering time.Duration
	t.fill("ib_reg_mem", regionSpan+bookkeeping, func() (io.Closer, error) {
		buffer := make([]byte, regionSpan)[:regionSize] // the allocator aligns this size to a page
		start := time.Now()
		mr, err := pd.Register(buffer, access)
		if err == nil {
			registering += time.Since(start)
		}
		return mr, err
	})
	deregistering, err := t.free()
	if t.Count > 0 {
		mean := func(total time.Duration) *float64 { return new(total.Seconds() * 1e6 / float64(t.Count)) }
		t.RegTime, t.DeregTime = mean(registering), mean(deregistering)
	}
	return err
}

func (t *trial) completionQueues() error {
	t.expect(t.dev.Attrs().MaxCQ, cqCost(cqDepth))
	t.fill("ib_create_cq", cqCost(cqDepth), func() (io.Closer, error) {
		return t.dev.CreateCQ(uverbs.CQConfig{Depth: cqDepth})
	})
	_, err := t.free()
	return err
}

// resizes counts the entries of the deepest CQ. Like the original it goes on to
// create and grow more CQs, which then have less memory left.
func (t *trial) resizes() error {
	t.expect(t.dev.Attrs().MaxCQE, entrySize)
	if fixed, err := t.cannotResize(); fixed || err != nil {
		return err
	}
	var deepest *limit
	last := t.repeat("ib_create_cq", creationFailures, func() byteSize { return cqCost(firstDepth) }, func() error {
		cq, err := t.dev.CreateCQ(uverbs.CQConfig{Depth: firstDepth})
		if err != nil {
			return err
		}
		t.objects = append(t.objects, cq)
		deepest = cmp.Or(deepest, t.grow(cq))
		return nil
	})
	t.stoppedBy(cmp.Or(deepest, last))
	t.Resized = len(t.objects)
	_, err := t.free()
	return err
}

// cannotResize ends the test on a device such as EFA.
func (t *trial) cannotResize() (bool, error) {
	cq, err := t.dev.CreateCQ(uverbs.CQConfig{Depth: firstDepth})
	if err != nil {
		return false, nil //nolint:nilerr // the test meets it again, and reports it
	}
	fixed := errors.Is(cq.Resize(firstDepth), errors.ErrUnsupported)
	if fixed {
		t.Count = cq.Depth()
		t.stoppedBy(&limit{byDevice, "the device, which cannot resize a CQ; create it with the depth that it needs"})
	}
	return fixed, cq.Close()
}

func (t *trial) grow(cq *uverbs.CQ) *limit {
	depth, next := firstDepth, depthStep
	t.Count = max(t.Count, cq.Depth())
	growth := func() byteSize { return cqCost(min(next, max(depth, t.Advertised))) - cqCost(depth) } // a refusal takes no memory
	return t.repeat("ib_modify_cq", resizeFailures, growth, func() error {
		if err := cq.Resize(next); err != nil {
			return err
		}
		depth, next = next, next+depthStep
		t.Count = max(t.Count, cq.Depth())
		t.progress.Set(t.Count)
		return nil
	})
}

func (t *trial) queuePairs() error {
	pd, err := t.dev.AllocPD()
	if err != nil {
		return err
	}
	t.expect(t.dev.Attrs().MaxQP, qpCost)
	cq, err := t.dev.CreateCQ(uverbs.CQConfig{Depth: 1})
	if err != nil {
		t.fail("ib_create_cq", err)
		t.stoppedBy(limitBehind(err))
		return nil
	}
	t.fill("ib_create_qp", qpCost, func() (io.Closer, error) {
		return pd.CreateQP(uverbs.QPConfig{Type: t.reliable(), SendCQ: cq, Sends: qpDepth, Recvs: qpDepth, Manual: true})
	})
	_, err = t.free()
	return err
}
