package mlx

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The adapter follows the links, and its queue pairs complete what it took in any order.
func TestSRQStaysInRunsWhenCompletionsDoNot(t *testing.T) {
	// In the order of completion, nine links in ten would be jumps. A full queue leaves little choice.
	for kept, most := range map[uint32]float64{128: 0.05, 255: 0.6} {
		if share := jumpsOfSRQ(t, kept); share > most {
			t.Errorf("with %d posted, %.2f of the links lead elsewhere than to the next entry", kept, share)
		}
	}
}

func jumpsOfSRQ(t *testing.T, kept uint32) (share float64) {
	const recvs, reach, total = 255, 10, 70000 // past the wrap of the 16-bit counter
	r, random := newRig(t, 511), rand.New(rand.NewPCG(1, 2))
	c := r.qpConfig(RC, Capacity{Sends: 1})
	c.SRQ = r.newSRQ(recvs, 1)
	qp, srq := NewQP(c), c.SRQ

	type receive struct{ entry, id uint32 }
	var filling []receive
	var head, posted, taken, completed, jumps uint32
	for completed < total {
		for ; posted-completed < kept; posted++ {
			r.must(srq.Recv(uint64(posted), Buffer{Addr: uint64(posted), Len: 1}))
		}
		if kept == recvs && srq.Recv(0) == nil {
			t.Fatal("a full queue took a receive")
		}
		for range 1 + random.IntN(100) {
			for ; len(filling) < reach; taken++ {
				wqe := srq.ring[head*srq.stride:]
				if got := viewOf[srqWQE](wqe).data.buffer().Addr; got != uint64(taken) {
					t.Fatalf("the adapter took receive %d in place of %d", got, taken)
				}
				filling = append(filling, receive{head, taken})
				next := uint32(be.Uint16(wqe[2:]))
				if next != (head+1)%(recvs+1) {
					jumps++
				}
				head = next
			}
			i := random.IntN(reach)
			r.write(qp, CQERecv, filling[i].entry)
			wantIDs(t, r.poll(1), uint64(filling[i].id))
			filling, completed = slices.Delete(filling, i, i+1), completed+1
		}
	}
	return float64(jumps) / total
}
