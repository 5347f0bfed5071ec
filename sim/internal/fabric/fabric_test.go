package fabric

import (
	"math"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// card sends flows of equal packets and counts what it receives.
type card struct {
	port     *Port
	flows    [16]flow
	received [16]int
}

type flow struct {
	to         ib.LID
	size, left int
}

func (c *card) start(sl ib.SL, to ib.LID, size, count int) {
	c.flows[sl] = flow{to, size, count}
	c.port.Ready(sl)
}

func (c *card) Pull(sl ib.SL) *wire.Packet {
	f := &c.flows[sl]
	if f.left == 0 {
		return nil
	}
	f.left--
	c.port.Ready(sl)
	p := c.port.Node.Fabric.Packets.Get()
	p.DLID, p.SLID, p.DestQP, p.Opcode = f.to, c.port.LID, 2, wire.UC|wire.SendOnly
	p.Resize(f.size)
	return p
}

func (c *card) Receive(p *wire.Packet) { c.received[p.SL]++ }
func (c *card) PortChanged(Change)     {}

// rig is a fabric whose card i has LID i+1.
type rig struct {
	*Fabric
	cards    []*card
	switches []*Node
	drops    map[Reason]int
}

// newRig cables cards to switches: card i to port i+1 of switch homes[i].
// Ports 7 and 8 join the switches in a ring. Nothing is routed between them.
func newRig(t testing.TB, switches int, homes ...int) *rig {
	r := &rig{Fabric: New(clock.New(1)), drops: map[Reason]int{}}
	r.OnDrop = func(d Drop) { r.drops[d.Reason]++ }
	r.Clock.Lock()
	t.Cleanup(func() { r.Clock.Close(); r.Clock.Unlock() })
	connect := func(a, b *Port) {
		if _, err := r.Connect(a, b, LinkConfig{}); err != nil {
			t.Fatal(err)
		}
		a.SetState(ib.PortActive)
		b.SetState(ib.PortActive)
	}
	for range switches {
		n := r.AddNode(NodeConfig{Type: ib.Switch, Ports: 8})
		n.Switch.LinearTop, n.Switch.Linear = 6, []ib.Port{NoRoute, 8, 8, 8, 8, 8, 8}
		r.switches = append(r.switches, n)
	}
	for i, n := range r.switches {
		if switches > 1 {
			connect(n.Port(8), r.switches[(i+1)%switches].Port(7))
		}
	}
	for i, home := range homes {
		c := &card{port: r.AddNode(NodeConfig{Type: ib.CA, Ports: 1}).Port(1)}
		c.port.Adapter, c.port.LID = c, ib.LID(i+1)
		connect(c.port, r.switches[home].Port(ib.Port(i+1)))
		r.switches[home].Switch.Linear[i+1] = ib.Port(i + 1)
		r.cards = append(r.cards, c)
	}
	return r
}

func (r *rig) run(d time.Duration) {
	over := false
	r.Clock.After(&clock.Event{Fire: func() { over = true }}, d)
	r.Clock.Settle(func() bool { return over })
}

func (r *rig) drain() { r.Clock.Settle(func() bool { return false }) }

const (
	endless = math.MaxInt
	// wholeBlocks is a payload that makes a packet of exactly 16 blocks, less 2 bytes.
	wholeBlocks = 16*blockSize - 28
)

func table(entries ...Weight) (t Table) {
	copy(t.Entries[:], entries)
	return t
}

func TestSharesFollowTheTables(t *testing.T) {
	for name, tc := range map[string]struct {
		arbiter Arbiter
		want    [3]float64
	}{
		"whole packets":     {Arbiter{Low: table(Weight{0, 16}, Weight{1, 32}, Weight{2, 80})}, [3]float64{1, 2, 5}},
		"rounded up":        {Arbiter{Low: table(Weight{0, 1}, Weight{1, 16}, Weight{2, 17})}, [3]float64{1, 1, 2}},
		"repeated VL":       {Arbiter{Low: table(Weight{0, 16}, Weight{1, 16}, Weight{0, 16}, Weight{2, 16})}, [3]float64{2, 1, 1}},
		"no weight":         {Arbiter{Low: table(Weight{0, 16}, Weight{1, 0}, Weight{2, 48})}, [3]float64{1, 0, 3}},
		"high, limit 0":     {Arbiter{High: table(Weight{0, 255}), Low: table(Weight{1, 16}, Weight{2, 16})}, [3]float64{2, 1, 1}},
		"high, limit 2":     {Arbiter{HighLimit: 2, High: table(Weight{0, 1}), Low: table(Weight{1, 16}, Weight{2, 32})}, [3]float64{27, 1, 2}},
		"high, no limit":    {Arbiter{HighLimit: 255, High: table(Weight{0, 1}), Low: table(Weight{1, 16}, Weight{2, 16})}, [3]float64{1, 0, 0}},
		"idle high table":   {Arbiter{HighLimit: 255, High: table(Weight{5, 9}), Low: table(Weight{0, 16}, Weight{1, 16}, Weight{2, 16})}, [3]float64{1, 1, 1}},
		"VL15 in the table": {Arbiter{Low: table(Weight{15, 99}, Weight{0, 16}, Weight{1, 16}, Weight{2, 32})}, [3]float64{1, 1, 2}},
	} {
		for _, where := range []string{"adapter", "switch"} {
			t.Run(name+"/"+where, func(t *testing.T) {
				r := newRig(t, 1, 0, 0, 0, 0)
				sink := r.cards[3]
				for sl := range ib.SL(3) {
					source, bottleneck := r.cards[0], r.cards[0].port
					if where == "switch" {
						source, bottleneck = r.cards[sl], sink.port.Peer
					}
					bottleneck.Arbiter = tc.arbiter
					source.start(sl, 4, wholeBlocks, endless)
				}
				r.run(200 * time.Microsecond)
				total := float64(sink.received[0] + sink.received[1] + sink.received[2])
				for sl, want := range tc.want {
					want /= tc.want[0] + tc.want[1] + tc.want[2]
					if got := float64(sink.received[sl]) / total; math.Abs(got-want) > 0.002 {
						t.Errorf("SL %d has a share of %.4f, want %.4f", sl, got, want)
					}
				}
				if gbps := total * (wholeBlocks + 26) * 8 / 200e3; gbps < 199 || gbps > 200 {
					t.Errorf("the link carries %.2f Gb/s, want 200", gbps)
				}
			})
		}
	}
}

func TestCongestionSpreadsOnItsOwnVL(t *testing.T) {
	r := newRig(t, 2, 0, 0, 0, 1, 1)
	hot, cool := r.cards[3], r.cards[4]
	hot.port.Link.Configure(LinkConfig{Width: ib.Width1x, Speed: ib.SDR})
	r.cards[0].start(0, 4, 4096, endless)
	r.cards[1].start(0, 5, 4096, endless)
	r.cards[2].start(1, 5, 4096, endless)
	r.run(time.Millisecond)
	if victim, spared := cool.received[0], cool.received[1]; victim > 100 || spared < 5800 {
		t.Errorf("%d packets passed on the congested VL and %d on the other", victim, spared)
	}
	if r.cards[1].port.Counters.XmitWait == 0 || len(r.drops) != 0 {
		t.Errorf("XmitWait = %d, drops = %v", r.cards[1].port.Counters.XmitWait, r.drops)
	}
}

func TestCreditLoopEndsInDiscards(t *testing.T) {
	const count = 100
	r := newRig(t, 4, 0, 1, 2, 3)
	for i, c := range r.cards {
		r.switches[i].Port(8).HeadOfQueue = 10
		c.start(0, ib.LID((i+3)%4+1), 4096, count)
	}
	r.drain()
	var received, discarded int
	for i, c := range r.cards {
		received += c.received[0]
		discarded += int(r.switches[i].Port(8).Counters.XmitDiscards)
	}
	if discarded == 0 || discarded != r.drops[HeadOfQueueExpired] || received+discarded != 4*count {
		t.Errorf("%d received and %d discarded of %d; drops %v", received, discarded, 4*count, r.drops)
	}
}

func TestDrops(t *testing.T) {
	for want, breakIt := range map[Reason]func(r *rig, out *Port){
		MappedToVL15:     func(_ *rig, out *Port) { out.SetSLToVL(1, SLToVL{3: 15}) },
		VLNotOperational: func(r *rig, _ *Port) { r.cards[0].port.SetSLToVL(0, SLToVL{3: 9}) },
		Unroutable:       func(_ *rig, out *Port) { out.Node.Switch.Linear[2] = NoRoute },
		LinkDown:         func(_ *rig, out *Port) { out.Link.Cut() },
		PortNotActive:    func(_ *rig, out *Port) { out.Link.Retrain() },
		ExceedsMTU:       func(_ *rig, out *Port) { out.MTU = ib.MTU1024 },
		WrongDestination: func(_ *rig, out *Port) { out.Peer.LID = 9 },
		NoWeight:         func(_ *rig, out *Port) { out.Arbiter, out.HeadOfQueue = Arbiter{}, 1 },
		Injected:         func(r *rig, _ *Port) { r.Fault = func(Crossing) Verdict { return Verdict{Drop: true} } },
		BadCRC:           func(r *rig, _ *Port) { r.Fault = func(Crossing) Verdict { return Verdict{Corrupt: true} } },
	} {
		t.Run(want.String(), func(t *testing.T) {
			r := newRig(t, 1, 0, 0)
			breakIt(r, r.cards[1].port.Peer)
			r.cards[0].start(3, 2, 2048, 100) // more than the credits, so a leak shows
			r.drain()
			if r.drops[want] != 100 || r.cards[1].received[3] != 0 {
				t.Errorf("drops = %v, received %d", r.drops, r.cards[1].received[3])
			}
		})
	}
}

func TestCreditsSurviveAFlap(t *testing.T) {
	r := newRig(t, 1, 0, 0)
	from := r.cards[0].port
	r.cards[1].port.Link.Configure(LinkConfig{Speed: ib.SDR})
	r.cards[0].start(0, 2, 4096, 200)
	r.run(20 * time.Microsecond)
	from.Link.Retrain()
	from.SetState(ib.PortActive)
	from.Peer.SetState(ib.PortActive)
	r.drain()
	if got := r.cards[1].received[0] + r.drops[LostWithLink]; got != 200 || from.spent[0] != 0 {
		t.Errorf("%d of 200 packets accounted for, %d credits out", got, from.spent[0])
	}
}

func TestMulticastAndLoopback(t *testing.T) {
	r := newRig(t, 1, 0, 0, 0, 0)
	r.switches[0].Switch.Multicast = []PortSet{{0b1110}}
	r.cards[0].start(0, ib.MinMulticastLID, 64, 5)
	r.cards[0].start(1, 1, 64, 7)
	r.drain()
	for i, want := range [][2]int{{5, 7}, {5, 0}, {5, 0}, {0, 0}} {
		if got := [2]int(r.cards[i].received[:2]); got != want {
			t.Errorf("card %d received %v, want %v", i, got, want)
		}
	}
}

func TestTapSeesEachHopsVL(t *testing.T) {
	r := newRig(t, 1, 0, 0)
	r.cards[0].port.SetSLToVL(0, SLToVL{2: 1})
	r.cards[1].port.Peer.SetSLToVL(1, SLToVL{2: 6})
	var vls []ib.VL
	remove := r.AddTap(func(c Crossing) { vls = append(vls, c.Packet.VL) })
	for range 2 {
		r.cards[0].start(2, 2, 0, 1)
		r.drain()
		remove()
	}
	if len(vls) != 2 || vls[0] != 1 || vls[1] != 6 {
		t.Errorf("VLs = %v, want [1 6]", vls)
	}
}

func TestForwardingAllocatesNothing(t *testing.T) {
	r := newRig(t, 1, 0, 0)
	if n := testing.AllocsPerRun(10, func() { r.cards[0].start(0, 2, 64, 100); r.drain() }); n != 0 {
		t.Errorf("%v allocations for 100 packets", n)
	}
}

func BenchmarkPacketThroughSwitch(b *testing.B) {
	r := newRig(b, 1, 0, 0)
	r.cards[0].start(0, 2, 64, b.N)
	r.drain()
}

func TestTapCostsOnlyItsOwnLink(t *testing.T) {
	r := newRig(t, 1, 0, 0, 0)
	seen, tapped := 0, r.cards[2].port
	remove := r.AddTap(func(Crossing) { seen++ }, tapped)
	for _, c := range r.cards {
		if want := c.port == tapped; c.port.Watched() != want || c.port.Peer.Watched() != want {
			t.Errorf("the link of %v is watched: %v", c.port, !want)
		}
	}
	r.cards[0].start(0, 2, 64, 5)
	r.cards[1].start(0, 3, 64, 7)
	r.drain()
	if remove(); seen != 7 || tapped.Watched() {
		t.Errorf("the tap saw %d packets of 7; it is still there: %v", seen, tapped.Watched())
	}
}
