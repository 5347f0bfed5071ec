package proptest_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var messages = flag.Int("messages", 5000, "how many messages TestLongRuns sends; above 2^24, every counter of 24 bits wraps")

const (
	inFlight = 50 // no power of two, so that a batch straddles each ring's end
	slotSize = 600
)

// longRun is one connection that carries message after message, each with its number.
// Now and then an atomic or a read of its word follows, which must have counted each addition once.
type longRun struct {
	*testing.T
	from, to longRunEnd
	qp       *uverbs.QP
	srq      uint32
	recv     func(uint64, ...uverbs.Buffer) error
	random   *rand.Rand

	sent, posted, additions int
}

// longRunEnd has two slots for each message in flight, and then the word.
type longRunEnd struct {
	dev      *uverbs.Device
	pd       *uverbs.PD
	cq       *uverbs.CQ
	mr       *uverbs.MR
	consumed int
}

const wordOffset = 2 * inFlight * slotSize

func newLongRunEnd(t *testing.T, h *sim.Host) (e longRunEnd) {
	e.dev = must(uverbs.Open(h, ""))
	t.Cleanup(func() { e.dev.Close() })
	e.pd, e.cq = must(e.dev.AllocPD()), must(e.dev.CreateCQ(uverbs.CQConfig{Depth: 2 * inFlight}))
	e.mr = must(e.pd.Register(make([]byte, wordOffset+wordSize), uverbs.RemoteWrite|uverbs.RemoteRead|uverbs.RemoteAtomic))
	return e
}

func (e *longRunEnd) slot(i int) []byte { return e.mr.Bytes()[i*slotSize:][:slotSize] }

// take fills all with completions. It waits for events round each wrap of 16 bits, since arming a CQ names its index.
func (e *longRunEnd) take(t *testing.T, all []uverbs.Completion) []uverbs.Completion {
	for rest, last := all, time.Now(); len(rest) > 0; {
		var n int
		if uint16(e.consumed+1000) < 2000 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			n = must(e.cq.Wait(ctx, rest))
			cancel()
		} else if n = must(e.cq.Poll(rest)); n == 0 && time.Since(last) > time.Minute {
			t.Fatalf("completion %d never comes", e.consumed)
		}
		rest, e.consumed = rest[n:], e.consumed+n
	}
	return all
}

func (r *longRun) connect(xrc bool) {
	var peer *uverbs.QP
	if xrc {
		domain := must(r.to.dev.OpenXRCDomain(nil))
		srq := must(r.to.pd.CreateSRQ(uverbs.SRQConfig{Domain: domain, CQ: r.to.cq, Recvs: inFlight}))
		r.qp = must(r.from.pd.CreateQP(uverbs.QPConfig{Type: uverbs.XRCSend, SendCQ: r.from.cq, Sends: 2 * inFlight}))
		peer, r.srq, r.recv = must(domain.CreateTarget(uverbs.QPConfig{})), srq.Number(), srq.Recv
	} else {
		r.qp = must(r.from.pd.CreateQP(uverbs.QPConfig{SendCQ: r.from.cq, Sends: 2 * inFlight}))
		peer = must(r.to.pd.CreateQP(uverbs.QPConfig{SendCQ: r.to.cq, Recvs: inFlight}))
		r.recv = peer.Recv
	}
	config := uverbs.ConnectConfig{MTU: ib.MTU256, Timeout: 250 * time.Microsecond}
	must(0, r.qp.Connect(peer.Endpoint(), config))
	must(0, peer.Connect(r.qp.Endpoint(), config))
}

// batch sends inFlight messages and checks them, and returns how many requests that took.
func (r *longRun) batch() int {
	var (
		lengths, landing [inFlight]int
		fetches          []int // what each should find in the word
		done             [2 * inFlight]uverbs.Completion
	)
	post := func(w uverbs.Work, slot, length int) {
		w.ID, w.SRQ, w.Buffers = uint64(r.posted), r.srq, []uverbs.Buffer{r.from.mr.Slice(slot*slotSize, slot*slotSize+length)}
		must(0, r.qp.Post(&w))
		r.posted++
	}
	for i := range inFlight {
		must(0, r.recv(uint64(i), r.to.mr.Slice(i*slotSize, (i+1)*slotSize)))
	}
	for i := range inFlight {
		w := uverbs.Work{Op: uverbs.OpSendImm, Imm: uint32(r.sent + i)}
		lengths[i], landing[i] = wordSize+r.random.IntN([]int{slotSize - wordSize, 64, 64, 64}[i%4]), i
		binary.NativeEndian.PutUint64(r.from.slot(i), r.random.Uint64())
		binary.NativeEndian.PutUint64(r.from.slot(i)[lengths[i]-wordSize:], r.random.Uint64())
		if r.random.IntN(4) == 0 {
			landing[i] += inFlight
			w.Op, w.Remote = uverbs.OpWriteImm, r.to.mr.Remote().At(landing[i]*slotSize)
		}
		post(w, i, lengths[i])
		if r.random.IntN(16) == 0 {
			w = uverbs.Work{Op: uverbs.OpRead, Flags: uverbs.Fence, Remote: r.to.mr.Remote().At(wordOffset)}
			found := r.additions
			if i%2 == 0 {
				w.Op, w.Operand = uverbs.OpFetchAdd, 1
				r.additions++
			}
			post(w, inFlight+len(fetches), wordSize)
			fetches = append(fetches, found)
		}
	}

	for i, c := range r.to.take(r.T, done[:inFlight]) {
		if c.Err() != nil || c.ID != uint64(i) || c.Imm != uint32(r.sent+i) || int(c.Len) != lengths[i] ||
			!bytes.Equal(r.to.slot(landing[i])[:c.Len], r.from.slot(i)[:c.Len]) {
			r.Fatalf("%+v is not message %d", c, r.sent+i)
		}
	}
	first := r.from.consumed
	for i, c := range r.from.take(r.T, done[:inFlight+len(fetches)]) {
		if c.Err() != nil || c.ID != uint64(first+i) {
			r.Fatalf("%+v does not complete request %d", c, first+i)
		}
	}
	for i, want := range fetches {
		if got := binary.NativeEndian.Uint64(r.from.slot(inFlight + i)); got != uint64(want) {
			r.Fatalf("after message %d the word was %d, want %d", r.sent, got, want)
		}
	}
	r.sent += inFlight
	return inFlight + len(fetches)
}

// A CQ's index, a PSN and an MSN have 24 bits. Only hack/soak sends enough messages to wrap them.
func TestLongRuns(t *testing.T) {
	for i, name := range []string{"RC", "XRC"} {
		t.Run(name, func(t *testing.T) {
			total := newTally(t)
			f := newFabric(t, []string{"pair", "roce:2"}[(seed()+uint64(i))%2], seed(), sim.RoCE{})
			r := &longRun{T: t, from: newLongRunEnd(t, f.Host(0)), to: newLongRunEnd(t, f.Host(1)), random: rand.New(seededBytes(seed()))}
			r.connect(name == "XRC")
			tapWires(f, total)
			var faults []*sim.Injection
			data := sim.Packets{Link: f.Host(0).Node().Port(1), Traffic: sim.DataTraffic}
			for _, fault := range []sim.Fault{sim.Drop(data), sim.Duplicate(data), sim.Reorder(data, time.Microsecond)} {
				faults = append(faults, must(f.Inject(fault.Rate(0.0005))))
			}
			for r.sent < *messages {
				total.operations += r.batch()
			}
			for _, fault := range faults {
				total.faults += fault.Hits()
			}
			total.cases, total.cqWraps = 1, r.from.consumed>>24+r.to.consumed>>24
			requireNoMisuse(t, f)
			requireSome(t, map[string]int{"a retransmission": total.retransmissions, "an atomic": r.additions})
		})
	}
}
