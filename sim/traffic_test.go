package sim_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var sizes = []int{0, 1, 32, 1023, 1024, 1025, 100_000}

func TestConnectedSendsAndWrites(t *testing.T) {
	for _, kind := range []uverbs.QPType{uverbs.RC, uverbs.UC} {
		t.Run(fmt.Sprint(kind), func(t *testing.T) {
			inBothTimes(t, func(t *testing.T) {
				for _, size := range sizes {
					f := simtest.NewWith(t, sim.Config{NoWriteCombining: size%2 == 1})
					a, b := connectedPeers(t, f, kind, uverbs.ConnectConfig{MTU: ib.MTU1024, SL: 3}, 2*size+1)
					untouched := b.buf[2*size]
					check(t, b.qp.Recv(1, b.mr.Slice(0, size)))
					check(t, a.qp.Write(2, uverbs.Unsignaled, b.mr.Remote().At(size), a.mr.Slice(size, 2*size)))
					check(t, a.qp.Send(3, 0, a.mr.Slice(0, size)))
					sent, received := a.next(uverbs.Success), b.next(uverbs.Success)
					if sent.ID != 3 || received.ID != 1 || int(received.Len) != size {
						t.Errorf("%d bytes: completions %+v and %+v", size, sent, received)
					}
					if !bytes.Equal(a.buf[:2*size], b.buf[:2*size]) || b.buf[2*size] != untouched {
						t.Errorf("%d bytes: the receiver's memory is wrong", size)
					}
				}
			})
		})
	}
}

func TestReadsAndAtomics(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{MTU: ib.MTU1024}, 100_000)
		for _, size := range sizes {
			clear(a.buf)
			check(t, a.qp.Read(1, 0, b.mr.Remote(), a.mr.Slice(0, size)))
			if c := a.next(uverbs.Success); int(c.Len) != size || !bytes.Equal(a.buf[:size], b.buf[:size]) {
				t.Errorf("a read of %d bytes gave %d, or the wrong ones", size, c.Len)
			}
		}
		binary.NativeEndian.PutUint64(b.buf, 40)
		for _, step := range []struct {
			work        uverbs.Work
			old, result uint64
		}{
			{uverbs.Work{Op: uverbs.OpFetchAdd, Operand: 2}, 40, 42},
			{uverbs.Work{Op: uverbs.OpCompareSwap, Compare: 41, Operand: 7}, 42, 42},
			{uverbs.Work{Op: uverbs.OpCompareSwap, Compare: 42, Operand: 7}, 42, 7},
		} {
			step.work.Remote, step.work.Buffers = b.mr.Remote(), []uverbs.Buffer{a.mr.Slice(0, 8)}
			check(t, a.qp.Post(&step.work))
			a.next(uverbs.Success)
			if old, result := binary.NativeEndian.Uint64(a.buf), binary.NativeEndian.Uint64(b.buf); old != step.old || result != step.result {
				t.Errorf("%v: %d became %d, want %d and %d", step.work.Op, old, result, step.old, step.result)
			}
		}
	})
}

func TestDatagrams(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		f, ud := simtest.New(t), uverbs.QPConfig{Type: uverbs.UD}
		a, b := newPeer(t, f.Host(0), ud, 4096), newPeer(t, f.Host(1), ud, 4096+uverbs.GRHSize)
		to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{SL: 2}))
		check(t, b.qp.Recv(1, b.mr.Slice(0, len(b.buf))))
		check(t, a.qp.SendTo(2, 0, to, a.mr.Slice(0, 4096)))
		a.next(uverbs.Success)
		c := b.next(uverbs.Success)
		if c.SL != 2 || c.SourceQPN != a.qp.Number() || c.SourceLID != a.qp.Endpoint().LID || !bytes.Equal(b.buf[uverbs.GRHSize:c.Len], a.buf) {
			t.Errorf("received %+v, or the wrong bytes", c)
		}
	})
}

func TestSRQBuffersBelongToItsOwnPD(t *testing.T) {
	f := simtest.New(t)
	a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 100), newPeer(t, f.Host(1), uverbs.QPConfig{}, 100)
	srq := got(b.pd.CreateSRQ(uverbs.SRQConfig{}))
	connect(t, a.qp, got(got(b.dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: b.cq, SRQ: srq})), uverbs.ConnectConfig{})
	check(t, srq.Recv(0, b.mr.Slice(0, 100)))
	check(t, a.qp.Send(0, 0, a.mr.Slice(0, 100)))
	if b.next(uverbs.Success); !bytes.Equal(a.buf, b.buf) {
		t.Error("the message did not arrive")
	}
}

func TestReceivePostedToAFailedQPIsFlushed(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		p := newPeer(t, simtest.New(t).Host(0), uverbs.QPConfig{}, 8)
		check(t, p.qp.Flush())
		check(t, p.qp.Recv(0))
		p.next(uverbs.Flushed)
	})
}
