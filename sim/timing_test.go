package sim_test

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestBufferIsReadAfterItsPost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := connectedPeers(t, unchecked(simtest.New(t)), uverbs.RC, uverbs.ConnectConfig{}, 5)
		copy(a.buf, "early")
		check(t, a.qp.Write(0, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
		copy(a.buf, "later")
		got(a.dev.Port(1)) // shows the race detector that the bug is over
		if a.next(uverbs.Success); string(b.buf) != "later" {
			t.Errorf("the peer got %q, so reusing a buffer early goes unnoticed", b.buf)
		}
	})
}

func TestProgramThatSpinsOnMemoryMakesProgress(t *testing.T) {
	a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{}, 10_000)
	last := (*atomic.Uint64)(unsafe.Pointer(&b.buf[len(b.buf)-8]))
	before := last.Load()
	check(t, a.qp.Write(0, uverbs.Unsignaled, b.mr.Remote(), a.mr.Slice(0, len(a.buf))))
	for deadline := time.Now().Add(time.Minute); last.Load() == before; {
		if time.Now().After(deadline) {
			t.Fatal("the write never arrived")
		}
	}
	if !bytes.Equal(a.buf, b.buf) {
		t.Error("the last word arrived before the rest")
	}
}

func TestOnlyAFenceKeepsAWriteFromOvertakingARead(t *testing.T) {
	const size = 1 << 18
	for _, flags := range []uverbs.Flags{0, uverbs.Fence} {
		synctest.Test(t, func(t *testing.T) {
			a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{}, size+8)
			before := slices.Clone(b.buf[:size])
			check(t, a.qp.Read(0, uverbs.Unsignaled, b.mr.Remote(), a.mr.Slice(0, size)))
			check(t, a.qp.Write(0, flags, b.mr.Remote().At(size-8), a.mr.Slice(size, size+8)))
			if a.next(uverbs.Success); bytes.Equal(a.buf[:size], before) != (flags == uverbs.Fence) {
				t.Errorf("flags %v: the read saw the write, or was kept from it with no fence", flags)
			}
		})
	}
}

func TestWritesGoAtTheLinkOrStaticRate(t *testing.T) {
	const size = 1 << 20
	for rate, want := range map[ib.Rate]float64{0: 100, ib.RateFor(200): 100, ib.RateFor(25): 25} {
		synctest.Test(t, func(t *testing.T) {
			a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{Rate: rate}, size)
			start := time.Now()
			check(t, a.qp.Write(0, 0, b.mr.Remote(), a.mr.Slice(0, size)))
			a.next(uverbs.Success)
			if gbps := 8 * size / float64(time.Since(start)); gbps > want || gbps < 0.95*want {
				t.Errorf("static rate %v: %.1f Gb/s in modelled time, want nearly %v", rate, gbps, want)
			}
		})
	}
}

func TestTimestampsFollowTheFabricsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{}, 8)
		var stamps [2]uint64
		for i := range stamps {
			time.AfterFunc(time.Duration(i)*time.Second, func() { got(0, a.qp.Write(0, 0, b.mr.Remote())) })
		}
		for i := range stamps {
			stamps[i] = a.next(uverbs.Success).Timestamp
		}
		if elapsed := a.dev.Attrs().Elapsed(stamps[0], stamps[1]); (elapsed - time.Second).Abs() > 10 {
			t.Errorf("%v between completions that were a second apart", elapsed)
		}
	})
}

func TestAWaiterWakesWhenItsCompletionIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: got(topo.FatTree(4))})
		got(f.Inject(sim.Slow(f.Host(0).Node().Port(1), ib.Width1x, 0)))
		a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 9000), newPeer(t, f.Host(15), uverbs.QPConfig{}, 9000)
		connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
		write := func(size int) (uint64, time.Time) {
			check(t, a.qp.Write(0, 0, b.mr.Remote(), a.mr.Slice(0, size)))
			return a.next(uverbs.Success).Timestamp, time.Now()
		}
		first, began := write(1)
		for _, size := range []int{64, 4096, 9000} {
			stamp, woke := write(size)
			if late := woke.Sub(began) - a.dev.Attrs().Elapsed(first, stamp); late.Abs() > 10 {
				t.Errorf("with %d bytes it woke %v after the completion", size, late)
			}
		}
	})
}
