package sim_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var dataPackets = sim.Packets{Traffic: sim.DataTraffic}

// nearWrap restarts a connection's PSNs just below their end.
func nearWrap(t *testing.T, a, b *uverbs.QP) {
	const (
		toInit = uverbs.SetState | uverbs.SetPort | uverbs.SetPKeyIndex | uverbs.SetAccess
		toRTR  = uverbs.SetState | uverbs.SetAddress | uverbs.SetMTU | uverbs.SetPeerQPN | uverbs.SetRecvPSN | uverbs.SetResponderReads | uverbs.SetRNRTimer
		toRTS  = uverbs.SetState | uverbs.SetSendPSN | uverbs.SetTimeout | uverbs.SetRetries | uverbs.SetRNRRetries | uverbs.SetInitiatorReads
	)
	for _, qp := range []*uverbs.QP{a, b} {
		attrs := got(qp.Query())
		attrs.SendPSN, attrs.RecvPSN = ib.MaxPSN-50, ib.MaxPSN-50
		for state, mask := range []uverbs.QPMask{uverbs.SetState, toInit, toRTR, toRTS} {
			attrs.State = uverbs.QPState(state)
			check(t, qp.Modify(attrs, mask))
		}
	}
}

func TestRCSurvivesLossDuplicationAndReordering(t *testing.T) {
	const requests, slot = 100, 1500
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			f, random := simtest.NewWith(t, sim.Config{Seed: seed}), rand.New(rand.NewPCG(seed, 0))
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{MTU: ib.MTU256}, (requests+1)*slot)
			nearWrap(t, a.qp, b.qp)
			var faults []*sim.Injection
			for _, fault := range []sim.Fault{sim.Drop(dataPackets), sim.Duplicate(dataPackets), sim.Reorder(dataPackets, 6*time.Microsecond), sim.Corrupt(dataPackets)} {
				faults = append(faults, simtest.Inject(t, f, fault.Rate(1.0/40)))
			}

			// Each request has a slot of its own; the atomics share the last.
			wantA, wantB := slices.Clone(a.buf), slices.Clone(b.buf)
			counter, receives := b.mr.Remote().At(requests*slot), []uint64{}
			for id := range requests {
				from, to := id*slot, id*slot+random.IntN(slot)
				op := []uverbs.Op{uverbs.OpSend, uverbs.OpWrite, uverbs.OpWriteImm, uverbs.OpRead, uverbs.OpFetchAdd}[random.IntN(5)]
				w := uverbs.Work{ID: uint64(id), Op: op, Remote: b.mr.Remote().At(from), Operand: 1}
				switch op {
				case uverbs.OpRead:
					copy(wantA[from:to], b.buf[from:])
				case uverbs.OpFetchAdd:
					w.Remote, to = counter, from+8
					word := wantB[requests*slot:]
					copy(wantA[from:to], word)
					binary.NativeEndian.PutUint64(word, binary.NativeEndian.Uint64(word)+1)
				case uverbs.OpSend, uverbs.OpWriteImm:
					check(t, b.qp.Recv(w.ID, b.mr.Slice(from, to)))
					receives = append(receives, w.ID)
					fallthrough
				default:
					copy(wantB[from:to], a.buf[from:])
				}
				w.Buffers = []uverbs.Buffer{a.mr.Slice(from, to)}
				check(t, a.qp.Post(&w))
			}
			for id := range uint64(requests) {
				if c := a.next(uverbs.Success); c.ID != id {
					t.Fatalf("seed %d: request %d completed in the place of %d", seed, c.ID, id)
				}
			}
			for _, id := range receives {
				if c := b.next(uverbs.Success); c.ID != id {
					t.Fatalf("seed %d: receive %d completed in the place of %d", seed, c.ID, id)
				}
			}
			time.Sleep(time.Second) // for stragglers to do harm
			if got(a.qp.Query()).State != uverbs.QPReadyToSend || got(b.qp.Query()).RecvPSN > 1000 {
				t.Errorf("seed %d: the connection has failed, or its PSNs did not wrap", seed)
			}
			if !bytes.Equal(a.buf, wantA) || !bytes.Equal(b.buf, wantB) {
				t.Errorf("seed %d: memory differs from the model", seed)
			}
			if slices.ContainsFunc(faults, func(in *sim.Injection) bool { return in.Hits() == 0 }) {
				t.Errorf("seed %d: a fault never struck", seed)
			}
			nothingIsWrong(t, f)
		})
	}
}

func TestUCLosesWholeMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.UC, uverbs.ConnectConfig{MTU: ib.MTU256}, 4*768)
		for _, n := range []int{1, 5, 9} { // the first message's first, the second's middle and the third's last
			simtest.Inject(t, f, sim.Drop(dataPackets).Nth(n))
		}
		check(t, b.qp.Recv(1, b.mr.Slice(0, 768)))
		for i := range 4 {
			check(t, a.qp.Send(0, 0, a.mr.Slice(i*768, (i+1)*768)))
			a.next(uverbs.Success)
		}
		if c := b.next(uverbs.Success); c.ID != 1 || !bytes.Equal(b.buf[:c.Len], a.buf[3*768:]) {
			t.Errorf("received %+v, which is not the fourth message", c)
		}
		if d := f.Diagnose(); len(d.Findings) != 1 || d.Findings[0].Outcome != sim.Lost || d.Findings[0].Count != 3 {
			t.Errorf("want three losses with one cause:\n%v", d)
		}
	})
}

func TestRetriesTakeTheirTime(t *testing.T) {
	for lost, want := range map[int]uverbs.Status{7: uverbs.Success, 8: uverbs.RetryExceeded} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
			port := f.Host(0).Node().Port(1)
			simtest.Inject(t, f, sim.Drop(sim.Packets{From: port}).Count(lost))
			var capture bytes.Buffer
			stop, start := f.Capture(&capture, port), time.Now()
			check(t, a.qp.Write(5, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
			c := a.next(want)
			took := time.Since(start)
			check(t, stop())
			if sent := countWrites(t, &capture); sent != 8 || (took-time.Duration(lost)*ib.Timeout(14).Duration()).Abs() > 5*time.Microsecond {
				t.Errorf("with %d lost: %d transmissions in %v", lost, sent, took)
			}
			if want == uverbs.Success {
				nothingIsWrong(t, f)
				return
			}
			refusedWith(t, a.qp.Explain(c), want, "RDMA write 5", fmt.Sprint("LID ", b.qp.Endpoint().LID), "for at least 536.871ms")
			if found := blames(t, f, sim.CauseInjected, "RDMA write of 8 bytes"); found.Port != port || c.Len != 0 {
				t.Errorf("dropped at %v; the completion has length %d", found.Port, c.Len)
			}
		})
	}
}

func countWrites(t *testing.T, capture io.Reader) (writes int) {
	for frame, err := range packet.Read(capture) {
		check(t, err)
		if frame.Decode().Layer(packet.LayerTypeRETH) != nil {
			writes++
		}
	}
	return writes
}

func TestLateReceiver(t *testing.T) {
	for _, tc := range []struct {
		retries int
		delay   time.Duration
		want    uverbs.Status
		took    time.Duration
	}{
		{0, 640 * time.Microsecond, uverbs.RNRRetryExceeded, 0},
		{1, 640 * time.Microsecond, uverbs.RNRRetryExceeded, 640 * time.Microsecond},
		{2, 640 * time.Microsecond, uverbs.Success, 1280 * time.Microsecond},
		{uverbs.RetryForever, 10 * time.Microsecond, uverbs.Success, time.Millisecond},
		{uverbs.RetryForever, 600 * time.Millisecond, uverbs.Success, 655360 * time.Microsecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{RNRRetries: &tc.retries, RNRDelay: tc.delay}, 8)
			start := time.Now()
			defer time.AfterFunc(time.Millisecond, func() { got(0, b.qp.Recv(0, b.mr.Slice(0, 8))) }).Stop()
			check(t, a.qp.Send(0, 0, a.mr.Slice(0, 8)))
			c := a.next(tc.want)
			if took := time.Since(start); (took - tc.took).Abs() > 15*time.Microsecond {
				t.Errorf("%+v: took %v", tc, took)
			}
			if tc.want == uverbs.Success {
				nothingIsWrong(t, f)
				return
			}
			refusedWith(t, a.qp.Explain(c), tc.want, "the peer had no receive posted")
			if found := blames(t, f, sim.CauseNoReceive, "host1", "no receive posted"); found.Status != tc.want || found.Got != uint64(tc.retries+1) {
				t.Errorf("%+v: the finding's fields are %#v", tc, found)
			}
		})
	}
}

// A program may close its queue pair on its last completion, and the peer's
// last send must still succeed.
func TestClosingOnACompletionLosesNoAck(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		a, b := connectedPeers(t, simtest.New(t), uverbs.RC, uverbs.ConnectConfig{Retries: new(0)}, 8)
		check(t, b.qp.Recv(0))
		check(t, a.qp.Send(0, 0))
		b.next(uverbs.Success)
		check(t, b.dev.Close())
		a.next(uverbs.Success)
	})
}
