package proptest_test

import (
	"flag"
	"time"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var repeats = flag.Int("repeats", 6, "how often a burst may repeat its steps")

// plan is one case, as plain data that rapid can shrink and print. Numbers that
// pick a host, a flow or a range are taken modulo what there is.
type plan struct {
	Topology    string
	Seed        uint64
	Connections []connectionPlan
	Rounds      []round
	RoCE        sim.RoCE
}

// connectionPlan is two QPs. Each sends to the other: those are its two flows.
type connectionPlan struct {
	Type                uverbs.QPType
	From, Hops          int // the hosts
	MTU                 ib.MTU
	Sends, Recvs, Reads int
	Shared              bool // RC receives come from the host's SRQ
	BeforeWrap          int  // how many PSNs the first is short of wrapping round
	Retries, RNRRetries int
	TrafficClass        uint8
}

// round is work that starts together, and the faults that it meets. Between
// rounds the fabric comes to rest, memory is checked, and failed QPs connect again.
type round struct {
	Bursts []burst
	Faults []faultPlan
	// Lag is how long RC receivers take to post again, which causes RNR NAKs.
	Lag time.Duration
	// Outage cuts a link for that long, soon after the start.
	Outage     time.Duration
	OutageLink int
	// Storm is how long a host sends pauses, soon after the start.
	Storm     time.Duration
	StormHost int
}

type burst struct {
	Flow   int
	Steps  []step
	Repeat int
	// Mistake spoils the last request.
	Mistake mistake
}

// step is one work request.
type step struct {
	Op             uverbs.Op
	Flags          uverbs.Flags
	Length, Offset int
	Pieces         int // buffers; none means inline data
}

// mistake is a wrong request, which RC must refuse with a certain status.
type mistake uint8

const (
	noMistake mistake = iota
	wrongRemoteKey
	pastTheEnd
	beforeTheStart
	missingRight
	misalignedAtomic
	tooLongToReceive
	wrongLocalKey
	mistakes
)

type faultKind uint8

const (
	drop faultKind = iota
	corrupt
	delay
	duplicate
	reorder
	straggle // reorder by more than the ACK timeout
	faultKinds
)

// faultPlan strikes what one QP sends: its requests, and its answers to the peer's.
type faultPlan struct {
	Kind        faultKind
	Flow        int
	Percent     int
	Skip, Count int // no limit if Count is zero
}

const ackTimeout ib.Timeout = 12 // 17 ms

func (p faultPlan) fault(which sim.Packets) (f sim.Fault) {
	count := p.Count
	switch p.Kind {
	case drop:
		f = sim.Drop(which)
	case corrupt:
		f = sim.Corrupt(which)
	case delay:
		f = sim.Delay(which, 2*time.Microsecond)
	case duplicate:
		f = sim.Duplicate(which)
	case reorder:
		f = sim.Reorder(which, 5*time.Microsecond)
	default:
		// A late packet keeps its credits, so more would stall the link for everyone.
		f, count = sim.Reorder(which, 3*ackTimeout.Duration()), 1
	}
	if f = f.Rate(float64(p.Percent) / 100).Skip(p.Skip); count > 0 {
		f = f.Count(count)
	}
	return f
}

func pick[T any](t *rapid.T, name string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, name)
}

func between(t *rapid.T, name string, least, most int) int {
	return rapid.IntRange(least, most).Draw(t, name)
}

func several[T any](t *rapid.T, name string, least, most int, draw func(*rapid.T) T) []T {
	return rapid.SliceOfN(rapid.Custom(draw), least, most).Draw(t, name)
}

func drawStep(t *rapid.T) step {
	s := step{
		Op: pick(t, "op", uverbs.OpSend, uverbs.OpRead, uverbs.OpFetchAdd, uverbs.OpWrite,
			uverbs.OpWriteImm, uverbs.OpCompareSwap, uverbs.OpSendImm, uverbs.OpBind),
		Offset: between(t, "offset", 0, targetSize),
		Pieces: between(t, "pieces", 0, mostPieces),
		// Lengths gather round the multiples of an MTU.
		Length: max(0, 256*pick(t, "blocks", 0, 1, 2, 0, 4, 8, 16, 33, longest/256)+between(t, "bytes", -64, 64)),
	}
	for _, flag := range []uverbs.Flags{uverbs.Unsignaled, uverbs.More, uverbs.Fence} {
		if between(t, "flag", 0, 3) == 3 {
			s.Flags |= flag
		}
	}
	return s
}

func drawBurst(t *rapid.T) burst {
	b := burst{Flow: between(t, "flow", 0, 63), Steps: several(t, "steps", 1, 16, drawStep), Repeat: between(t, "repeat", 1, *repeats)}
	if between(t, "mistaken", 0, 7) == 5 {
		b.Mistake = mistake(between(t, "mistake", 1, int(mistakes)-1))
	}
	return b
}

func drawFault(t *rapid.T) faultPlan {
	return faultPlan{
		Kind: faultKind(between(t, "kind", 0, int(faultKinds)-1)), Flow: between(t, "flow", 0, 63),
		Percent: pick(t, "percent", 10, 30, 2, 100), Skip: between(t, "skip", 0, 20), Count: pick(t, "count", 3, 0, 1, 7),
	}
}

func drawRound(t *rapid.T) round {
	r := round{
		Bursts: several(t, "bursts", 3, 32, drawBurst), Faults: several(t, "faults", 0, 16, drawFault),
		Lag: pick(t, "lag", 0, 20*time.Microsecond, 500*time.Microsecond),
	}
	if between(t, "outage", 0, 7) == 5 {
		r.Outage, r.OutageLink = pick(t, "down", time.Millisecond, time.Second), between(t, "link", 0, 63)
	}
	return r
}

func drawConnection(t *rapid.T) connectionPlan {
	return connectionPlan{
		Type: pick(t, "type", uverbs.RC, uverbs.RC, uverbs.UC, uverbs.UD),
		From: between(t, "from", 0, 15), Hops: between(t, "hops", 0, 15),
		MTU:   pick(t, "MTU", ib.MTU256, ib.MTU1024, ib.MTU512, ib.MTU4096),
		Sends: pick(t, "sends", 32, 4, 1, 128), Recvs: pick(t, "recvs", 8, 1, 2), Reads: pick(t, "reads", 16, 1, 4),
		Shared: rapid.Bool().Draw(t, "shared"), BeforeWrap: between(t, "before wrap", 0, 400),
		Retries: pick(t, "retries", 7, 7, 1, 3, 0), RNRRetries: pick(t, "RNR retries", uverbs.RetryForever, uverbs.RetryForever, 0, 2),
	}
}

func drawPlan(t *rapid.T, topologies []string) plan {
	return plan{
		Topology: pick(t, "topology", topologies...), Seed: rapid.Uint64().Draw(t, "seed"),
		Connections: several(t, "connections", 1, 32, drawConnection), Rounds: several(t, "rounds", 1, 8, drawRound),
	}
}

// drawCongested gives a plan switches so small that a few messages fill them. In half
// of the plans PFC must then keep every packet, and in the rest some priorities have none.
func drawCongested(t *rapid.T) plan {
	p := drawPlan(t, []string{"roce:4", "roce:2+2", "roce-fattree:4,rate=100"})
	p.RoCE = sim.RoCE{
		Buffer: pick(t, "buffer", 104<<10, 128<<10, 1<<20), PauseAt: pick(t, "pause at", 1.0/8, 1.0/256, 8), DropAt: pick(t, "drop at", 1, 1.0/16),
		Lossy: pick(t, "lossy", nil, nil, []int{0}, []int{0, 1, 2, 4, 5, 6, 7}), Weights: [8]int{3: pick(t, "weight", 1, 20, sim.Strict)},
		NoECN: between(t, "ECN", 0, 3) == 3, MarkFrom: 1 << 10, MarkAll: pick(t, "mark all", 4<<10, 64<<10), MarkProbability: 0.5,
	}
	for i := range p.Connections {
		p.Connections[i].TrafficClass = pick[uint8](t, "traffic class", 0, 26<<2, 48<<2)
	}
	for i := range p.Rounds {
		p.Rounds[i].Storm, p.Rounds[i].StormHost = pick(t, "storm", 0, 20*time.Microsecond, time.Millisecond), between(t, "storming host", 0, 15)
	}
	return p
}
