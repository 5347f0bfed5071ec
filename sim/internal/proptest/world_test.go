package proptest_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// reporter is what testing.T and rapid.T share.
type reporter interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

// world is a plan's fabric and all that is open on it.
type world struct {
	t      reporter
	tally  *tally
	fabric *sim.Fabric
	wire   *wiretap
	random *rand.ChaCha8

	nodes   []*node // the hosts in use
	flows   []*flow // the two of a connection are neighbours
	inboxes []*inbox

	round  round
	rounds int
	// dropsBefore is how many packets full buffers had cost when the round began.
	dropsBefore uint64
}

// overflows returns how many packets full buffers have cost in this round.
func (w *world) overflows() int { return int(w.fabric.Congestion().Drops - w.dropsBefore) }

// node is an open device. All its QPs share one CQ.
type node struct {
	host        *sim.Host
	mtu         ib.MTU
	pd, otherPD *uverbs.PD
	cq          *uverbs.CQ
	scout       *uverbs.QP // finds paths
	srq         *uverbs.SRQ
	sharedInbox *inbox
	sending     map[ib.QPN]*flow
}

// end is one QP.
type end struct {
	*node
	qp    *uverbs.QP
	inbox *inbox
}

func (e *end) failed() bool { return must(e.qp.Query()).State == uverbs.QPError }

func (w *world) check(err error) {
	if err != nil {
		w.t.Helper()
		w.t.Fatalf("round %d: %v", w.rounds, err)
	}
}

func newFabric(t reporter, topology string, seed uint64, roce sim.RoCE) *sim.Fabric {
	f := must(sim.New(sim.Config{Topology: must(topo.Generate(topology)), Seed: seed, RoCE: roce}))
	f.SetChecks(sim.AllChecks)
	t.Cleanup(func() { f.Close() })
	return f
}

// requireNoMisuse holds the misuse checks to their promise: a correct program raises none, whatever the faults.
func requireNoMisuse(t reporter, f *sim.Fabric) {
	t.Helper()
	for _, finding := range f.Diagnose().Findings {
		if finding.Outcome == sim.Misused {
			t.Fatalf("%v", finding)
		}
	}
}

func seededBytes(seed uint64) *rand.ChaCha8 {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	return rand.NewChaCha8(key)
}

func newWorld(t reporter, p plan, total *tally) *world {
	w := &world{t: t, tally: total, fabric: newFabric(t, p.Topology, p.Seed, p.RoCE), random: seededBytes(p.Seed)}
	w.wire = tapWires(w.fabric, total)
	hosts := len(w.fabric.Hosts())
	for _, c := range p.Connections {
		a, b := w.newEnd(c, c.From%hosts), w.newEnd(c, (c.From+1+c.Hops%(hosts-1))%hosts)
		there, back := w.newFlow(c, a, b), w.newFlow(c, b, a)
		there.back, back.back = back, there
		there.connect()
		back.connect()
	}
	return w
}

func (w *world) node(h *sim.Host) *node {
	for _, n := range w.nodes {
		if n.host == h {
			return n
		}
	}
	dev := must(uverbs.Open(h, ""))
	w.t.Cleanup(func() { dev.Close() })
	n := &node{host: h, mtu: must(dev.Port(1)).ActiveMTU, pd: must(dev.AllocPD()), otherPD: must(dev.AllocPD()), sending: map[ib.QPN]*flow{}}
	n.cq = must(dev.CreateCQ(uverbs.CQConfig{Depth: 8191}))
	n.scout = must(n.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: n.cq, Sends: 1, Recvs: 1}))
	const sharedSlots = 7
	n.srq = must(n.pd.CreateSRQ(uverbs.SRQConfig{Recvs: sharedSlots, Buffers: mostPieces}))
	n.sharedInbox = w.newInbox(n.pd, sharedSlots, longest, n.srq.Recv)
	n.sharedInbox.shared = true
	w.nodes = append(w.nodes, n)
	return n
}

// unreliableSlots is how many receives a UC or UD QP has. A round sends it no
// more messages, so that only a fault can lose one.
const unreliableSlots = 32

func (w *world) newEnd(c connectionPlan, host int) *end {
	e := &end{node: w.node(w.fabric.Host(host))}
	config := uverbs.QPConfig{
		Type: c.Type, SendCQ: e.cq, Manual: true,
		Sends: c.Sends, Recvs: c.Recvs, SendBuffers: mostPieces, RecvBuffers: mostPieces, Inline: inlineSize,
	}
	size := longest
	switch {
	case c.Type == uverbs.UD:
		config.Recvs, size = unreliableSlots, uverbs.GRHSize+min(c.MTU, e.mtu).Bytes()
	case c.Type == uverbs.UC:
		config.Recvs = unreliableSlots
	case c.Shared:
		config.SRQ, e.inbox = e.srq, e.sharedInbox
	}
	if e.qp = must(e.pd.CreateQP(config)); e.inbox == nil {
		e.inbox = w.newInbox(e.pd, config.Recvs, size, e.qp.Recv)
	}
	return e
}

func (w *world) newFlow(c connectionPlan, from, to *end) *flow {
	f := &flow{world: w, connectionPlan: c, number: len(w.flows), from: from, to: to}
	f.target = w.newRegion(to.pd, targetSize, uverbs.RemoteWrite|uverbs.RemoteRead|uverbs.RemoteAtomic|uverbs.BindWindows)
	f.private = must(to.pd.Register(f.target.have, uverbs.LocalWrite))
	from.sending[from.qp.Number()], w.flows = f, append(w.flows, f)
	return f
}

// connect takes the sending QP to RTS by hand, since Connect would choose the PSNs.
func (f *flow) connect() {
	f.destination = must(f.from.scout.Destination(f.to.scout.Endpoint(), uverbs.ConnectConfig{TrafficClass: f.TrafficClass}))
	f.destination.QPN = f.to.qp.Number()
	psn := ib.MaxPSN - ib.PSN(f.BeforeWrap)
	attrs := uverbs.QPAttrs{
		Port: 1, QKey: f.destination.QKey, Access: uverbs.RemoteWrite | uverbs.RemoteRead | uverbs.RemoteAtomic,
		Address: f.destination.AH.Address(), MTU: min(f.MTU, f.from.mtu), PeerQPN: f.to.qp.Number(), SendPSN: psn, RecvPSN: psn,
		InitiatorReads: f.Reads, ResponderReads: f.Reads, Timeout: ackTimeout, Retries: f.Retries, RNRRetries: f.RNRRetries, RNRTimer: 5,
	}
	const (
		port = uverbs.SetPort | uverbs.SetPKeyIndex
		path = uverbs.SetAddress | uverbs.SetMTU | uverbs.SetPeerQPN | uverbs.SetRecvPSN
	)
	for state, mask := range map[uverbs.QPType][4]uverbs.QPMask{
		uverbs.UD: {0, port | uverbs.SetQKey, 0, uverbs.SetSendPSN},
		uverbs.UC: {0, port | uverbs.SetAccess, path, uverbs.SetSendPSN},
		uverbs.RC: {
			0, port | uverbs.SetAccess, path | uverbs.SetResponderReads | uverbs.SetRNRTimer,
			uverbs.SetSendPSN | uverbs.SetTimeout | uverbs.SetRetries | uverbs.SetRNRRetries | uverbs.SetInitiatorReads,
		},
	}[f.Type] {
		attrs.State = uverbs.QPState(state)
		f.check(f.from.qp.Modify(attrs, uverbs.SetState|mask))
	}
	if in := f.from.inbox; !in.shared {
		if len(in.posted) > 0 {
			f.failf("receives %v were never flushed", in.posted)
		}
		in.flushed, in.taken = false, 0
	}
	f.window, f.bound, f.total = must(f.from.pd.AllocMW()), false, 0
	f.wire.forget(f.from.host, f.from.qp.Number())
}
