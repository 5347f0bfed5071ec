package proptest_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// The model of SRD: a request that succeeds took effect exactly once, and whole by
// the time that either end hears of it. One that is refused took none. Only an
// outage may leave that open, and even then no message arrives twice.

const (
	srdSlots    = 48 // requests in a round, each with its own memory at both ends
	srdSlotSize = 20_000
	srdMaxSend  = 8928
)

type srdStep struct {
	From, To int
	Op       uverbs.Op
	Length   int
	Mistake  uverbs.Status // what the request is made to fail with
}

type srdRound struct {
	Steps []srdStep
	// Percentages of all packets.
	Drop, Corrupt, Duplicate, Late int
	Outage                         time.Duration // of the first adapter's link
	LateReceives                   time.Duration
}

func drawSRDRound(adapters int) *rapid.Generator[srdRound] {
	adapter, percent := rapid.IntRange(0, adapters-1), rapid.SampledFrom([]int{0, 0, 1, 15})
	step := rapid.Custom(func(t *rapid.T) srdStep {
		s := srdStep{
			From: adapter.Draw(t, "from"), To: adapter.Draw(t, "to"),
			Op:      rapid.SampledFrom([]uverbs.Op{uverbs.OpSendImm, uverbs.OpWrite, uverbs.OpWriteImm, uverbs.OpRead}).Draw(t, "op"),
			Length:  rapid.OneOf(rapid.IntRange(1, srdSlotSize), rapid.SampledFrom([]int{0, 4096, 4097, 8192, srdMaxSend})).Draw(t, "length"),
			Mistake: rapid.SampledFrom([]uverbs.Status{8: uverbs.RemoteInvalidRDRequest, uverbs.RemoteAccessError}).Draw(t, "mistake"),
		}
		if s.Op == uverbs.OpSendImm {
			s.Length = min(s.Length, srdMaxSend)
		}
		if s.Mistake == uverbs.RemoteAccessError && (s.Op == uverbs.OpSendImm || s.Length == 0) {
			s.Mistake = uverbs.Success
		}
		return s
	})
	return rapid.Custom(func(t *rapid.T) srdRound {
		return srdRound{
			Steps: rapid.SliceOfN(step, srdSlots/4, srdSlots).Draw(t, "steps"),
			Drop:  percent.Draw(t, "drop"), Corrupt: percent.Draw(t, "corrupt"), Duplicate: percent.Draw(t, "duplicate"), Late: percent.Draw(t, "late"),
			Outage:       rapid.SampledFrom([]time.Duration{5: time.Millisecond, 200 * time.Millisecond, 2 * time.Second}).Draw(t, "outage"),
			LateReceives: rapid.SampledFrom([]time.Duration{0, time.Millisecond, 50 * time.Millisecond}).Draw(t, "late receives"),
		}
	})
}

// srdEnd is an adapter's one queue pair. Its region has the slots, and then a buffer for each receive.
type srdEnd struct {
	qp    *uverbs.QP
	cq    *uverbs.CQ
	mr    *uverbs.MR
	peers []uverbs.Destination
	spare []int // receives that are not posted
}

const srdLocal, srdRemote, srdInbox = 0, srdSlots, 2 * srdSlots

func (e *srdEnd) slot(i, length int) []byte { return e.mr.Bytes()[i*srdSlotSize:][:length] }
func (e *srdEnd) buffer(i, length int) uverbs.Buffer {
	return e.mr.Slice(i*srdSlotSize, i*srdSlotSize+length)
}

type srdWorld struct {
	t      *rapid.T
	fabric *sim.Fabric
	ends   []*srdEnd
	random *rand.ChaCha8
	total  *tally
}

// srdRequest is a step as it goes on.
type srdRequest struct {
	srdStep
	source, target []byte
	left           []byte // what the target must hold from now on
	arrivals       int
	done           *uverbs.Completion
}

func newSRDWorld(t *rapid.T, graph *topo.Graph, seed uint64, total *tally) *srdWorld {
	w := &srdWorld{t: t, fabric: must(sim.New(sim.Config{Topology: graph, Seed: seed})), random: rand.NewChaCha8([32]byte{byte(seed)}), total: total}
	t.Cleanup(func() { w.fabric.Close() })
	for i := range graph.Size().Adapters {
		device := must(uverbs.Open(w.fabric.Host(i), ""))
		t.Cleanup(func() { device.Close() })
		pd := must(device.AllocPD())
		e := &srdEnd{cq: must(device.CreateCQ(uverbs.CQConfig{Depth: 256})), mr: must(pd.Register(make([]byte, 3*srdSlots*srdSlotSize), uverbs.RemoteRead|uverbs.RemoteWrite))}
		e.qp = must(pd.CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: e.cq, Sends: srdSlots, Recvs: srdSlots}))
		for slot := range srdSlots {
			e.spare = append(e.spare, srdInbox+slot)
		}
		w.ends = append(w.ends, e)
	}
	for _, e := range w.ends {
		for _, other := range w.ends {
			e.peers = append(e.peers, must(e.qp.Destination(other.qp.Endpoint(), uverbs.ConnectConfig{})))
		}
	}
	return w
}

func (w *srdWorld) inject(r srdRound) (injected []*sim.Injection) {
	all := sim.Packets{}
	for _, f := range []struct {
		sim.Fault
		percent int
	}{{sim.Drop(all), r.Drop}, {sim.Corrupt(all), r.Corrupt}, {sim.Duplicate(all), r.Duplicate}, {sim.Reorder(all, 5*time.Millisecond), r.Late}} {
		if f.percent > 0 {
			injected = append(injected, must(w.fabric.Inject(f.Rate(float64(f.percent)/100))))
		}
	}
	if r.Outage > 0 {
		injected = append(injected, must(w.fabric.Inject(sim.Cut(w.fabric.Host(0).Node().Port(1)).After(3*time.Microsecond).For(r.Outage))))
	}
	return injected
}

func (w *srdWorld) post(i int, s srdStep) *srdRequest {
	from, to := w.ends[s.From], w.ends[s.To]
	r := &srdRequest{srdStep: s, source: from.slot(srdLocal+i, s.Length), target: to.slot(srdRemote+i, s.Length)}
	if s.Op == uverbs.OpRead {
		r.source, r.target = r.target, r.source
	}
	must(w.random.Read(r.source))
	r.left = bytes.Clone(r.target)
	work := uverbs.Work{
		ID: uint64(i), Op: s.Op, Imm: uint32(i), To: from.peers[s.To],
		Buffers: []uverbs.Buffer{from.buffer(srdLocal+i, s.Length)}, Remote: to.mr.Remote().At((srdRemote + i) * srdSlotSize),
	}
	switch s.Mistake {
	case uverbs.RemoteInvalidRDRequest:
		work.To.QKey++
	case uverbs.RemoteAccessError:
		work.Remote.Key++
	}
	must(0, from.qp.Post(&work))
	return r
}

func (w *srdWorld) take(e *srdEnd, c uverbs.Completion, requests []*srdRequest) {
	if c.Op == uverbs.OpRecv || c.Op == uverbs.OpRecvWrite {
		r := requests[c.Imm]
		data := r.target
		if r.arrivals++; r.Op == uverbs.OpSendImm {
			data = e.slot(int(c.ID), int(c.Len))
		}
		if c.Status != uverbs.Success || e != w.ends[r.To] || int(c.Len) != r.Length || !bytes.Equal(data, r.source) {
			w.t.Fatalf("%+v arrived as %+v, or with other bytes", r.srdStep, c)
		}
		e.spare = append(e.spare, int(c.ID))
		return
	}
	r := requests[c.ID]
	if r.done != nil || e != w.ends[r.From] {
		w.t.Fatalf("%+v has a stray completion, %+v", r.srdStep, c)
	}
	r.done = &c
	w.total.statuses[c.Status]++
	if c.Status == uverbs.Success && r.Op != uverbs.OpSendImm && !bytes.Equal(r.target, r.source) {
		w.t.Fatalf("%+v was not whole at its completion", r.srdStep)
	}
	if c.Status != uverbs.Success {
		return
	}
	if r.Op != uverbs.OpWriteImm || r.arrivals > 0 {
		must(w.random.Read(r.target)) // no late packet may write here again
	}
	r.left = bytes.Clone(r.target)
}

// poll takes all completions, and returns how many requests have none yet.
func (w *srdWorld) poll(requests []*srdRequest) (open int) {
	var out [2 * srdSlots]uverbs.Completion
	for _, e := range w.ends {
		for _, c := range out[:must(e.cq.Poll(out[:]))] {
			w.take(e, c, requests)
		}
	}
	for _, r := range requests {
		if r.done == nil {
			open++
		}
	}
	return open
}

func (w *srdWorld) play(round srdRound) {
	injected := w.inject(round)
	var requests []*srdRequest
	for i, s := range round.Steps {
		requests = append(requests, w.post(i, s))
	}
	time.Sleep(round.LateReceives)
	for _, e := range w.ends {
		for _, slot := range e.spare {
			must(0, e.qp.Recv(uint64(slot), e.buffer(slot, srdMaxSend)))
		}
		e.spare = nil
	}
	for pause := time.Microsecond; w.poll(requests) > 0; pause += pause / 2 {
		if time.Sleep(pause); pause > 10*time.Second {
			w.t.Fatalf("requests are stuck:\n%v", w.fabric.Diagnose())
		}
	}
	time.Sleep(20 * time.Millisecond) // for the last duplicates
	w.poll(requests)
	for _, r := range requests {
		w.judge(r, round)
	}
	for _, in := range injected {
		w.total.faults += in.Hits()
		in.Stop()
	}
	w.total.operations += len(requests)
}

func (w *srdWorld) judge(r *srdRequest, round srdRound) {
	due := 0
	if r.Mistake == uverbs.Success && (r.Op == uverbs.OpSendImm || r.Op == uverbs.OpWriteImm) {
		due = 1
	}
	if r.done.Status == uverbs.ResponseTimeout && round.Outage > time.Second && r.From*r.To == 0 && r.arrivals <= due {
		return
	}
	if r.done.Status != r.Mistake || r.arrivals != due || !bytes.Equal(r.target, r.left) {
		w.t.Fatalf("%+v ended with %q and arrived %d times, or its target changed afterwards:\n%v", r.srdStep, r.done.Status, r.arrivals, w.fabric.Diagnose())
	}
}

func TestSRDFollowsTheModel(t *testing.T) {
	total := newTally(t)
	rapid.Check(t, func(t *rapid.T) {
		graph := must(topo.Generate(rapid.SampledFrom([]string{"efa:2", "efa:3", "efa:2x2"}).Draw(t, "topology")))
		seed, rounds := rapid.Uint64().Draw(t, "seed"), rapid.SliceOfN(drawSRDRound(graph.Size().Adapters), 1, 6).Draw(t, "rounds")
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newSRDWorld(t, graph, seed, total)
			for _, round := range rounds {
				w.play(round)
			}
			total.cases++
			for i := range w.ends {
				counters := must(w.fabric.Host(i).Counters(w.fabric.Host(i).Device(), 1))
				total.packets, total.retransmissions = total.packets+int(counters["tx_pkts"]), total.retransmissions+int(counters["retrans_pkts"])
			}
		})
	})
	reached := map[string]int{"a retransmission": total.retransmissions}
	for _, status := range []uverbs.Status{uverbs.Success, uverbs.ResponseTimeout, uverbs.RemoteAccessError, uverbs.RemoteInvalidRDRequest} {
		reached["the status "+status.String()] = total.statuses[status]
	}
	requireSome(t, reached)
}
