package twohosts

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// limit is what most likely held a test below the link's rate.
type limit struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// side is what an end knows of itself that could explain a low rate.
type side struct {
	LinkGbps  float64        `json:"link_gbps"`
	PCIe      hoststate.Link `json:"pcie"` // the narrowest link above the adapter
	Software  bool           `json:"software"`
	Far       bool           `json:"far"`
	Resent    uint64         `json:"resent"`
	NoReceive uint64         `json:"no_receive"`
	Slowed    uint64         `json:"slowed"` // by notices of congestion
}

// counterWatch holds the port's counters from before the test. It is empty if they cannot be read.
type counterWatch struct{ *hoststate.Host }

func (e *end) watchCounters() counterWatch {
	if e.latency {
		return counterWatch{}
	}
	state, _ := hoststate.Read(e.env.Host, e.Device.Name(), e.Port.Port)
	return counterWatch{state}
}

func (e *end) inspect(ctx context.Context) side {
	s := side{LinkGbps: e.LinkGbps(), Software: e.Device.Info().Driver == "rxe" || e.underSimRun(), Far: e.report.farFromDevice}
	if e.watch.Host == nil || e.watch.Resample(ctx, e.env.Host, 0) != nil {
		return s
	}
	e.watch.ReadSetup(e.env.Host)
	for device, port := range e.watch.Ports() {
		for _, function := range device.PCI {
			if rate := function.Current.Gbps(); rate > 0 && (s.PCIe.Lanes == 0 || rate < s.PCIe.Gbps()) {
				s.PCIe = function.Current
			}
		}
		moved, _ := port.Moved()
		s.Slowed = moved.Driver["rp_cnp_handled"]
		for name, n := range moved.Driver {
			if trouble := hoststate.TroubleOf(name); trouble == hoststate.Loss {
				s.Resent += n
			} else if trouble == hoststate.NoBuffer {
				s.NoReceive += n
			}
		}
	}
	return s
}

// judge works out the share of the link and, if that is low, the limit.
func (e *end) judge(ctx context.Context) error {
	if e.latency || e.op.IsAtomic() || len(e.report.Results) == 0 {
		return nil
	}
	best := e.report.best()
	v := evidence{
		sides: []side{e.inspect(ctx)}, gbits: best.Gbits, size: best.Bytes, seconds: best.Seconds, qps: e.qps, inFlight: e.depth,
		mtu: e.system.MTU.Bytes(), ethernet: e.Port.LinkLayer == ib.Ethernet, verified: e.verify,
	}
	if e.both && !e.endless { // whose rows count one way
		v.gbits /= 2
	}
	if e.op == uverbs.OpRead && e.transport != uverbs.SRD {
		v.inFlight = min(v.inFlight, e.readsInFlight())
	}
	if !e.channel.Stock() && !e.endless { // whose peer may have gone
		peer, err := wire.Swap(ctx, e.channel, v.sides[0])
		if err != nil {
			return err
		}
		v.sides = append(v.sides, peer)
	}
	if e.report.LinkGbits > 0 && v.gbits > 0 {
		e.report.Share, e.report.Limit = v.gbits/e.report.LinkGbits, v.limit()
	}
	return nil
}

// evidence is a test's best rate in one direction, and its circumstances.
type evidence struct {
	sides                    []side // this end, and the peer if it is doorbell
	gbits, seconds           float64
	size, mtu, qps, inFlight int
	ethernet, verified       bool
}

// limit returns nil for a good rate. Causes that were seen come before those that are guessed.
func (v evidence) limit() *limit {
	const (
		good = 0.95 // of the link
		near = 0.9  // to a ceiling that is known exactly
		// PCIe's own headers take a tenth to a third, by the size of its packets.
		pcieBest, pcieWorst = 0.95, 0.6
	)
	link := v.sides[0].LinkGbps
	if v.gbits >= good*link {
		return nil
	}
	overhead := 26 // bytes around a payload: LRH, BTH and both CRCs
	if v.ethernet {
		overhead = 82 // preamble, gap, Ethernet, IPv4, UDP, BTH and both CRCs
	}
	payload := min(v.size, v.mtu)
	efficiency := float64(payload) / float64(payload+overhead)
	found := func(name, format string, args ...any) *limit { return &limit{name, fmt.Sprintf(format, args...)} }
	for i, s := range v.sides {
		whose := []string{"this end's", "the peer's"}[i]
		switch pcie := s.PCIe.Gbps(); {
		case s.Software:
			return found("software", "the processor, since %s device is soft-RoCE or simulated", whose)
		case s.LinkGbps < link && v.gbits >= near*efficiency*s.LinkGbps:
			return found("peer-link", "the peer's link, which runs at %.4g Gb/s", s.LinkGbps)
		case pcie*pcieBest < link && v.gbits >= pcieWorst*pcie && v.gbits <= pcie:
			return found("pcie", "PCIe: %s adapter is behind %v, which carries at most %.0f Gb/s; doorbell check says whether it could do more", whose, s.PCIe, pcie)
		}
	}
	if v.size > v.mtu && v.mtu < ib.MTU4096.Bytes() && v.gbits >= good*efficiency*link {
		return found("mtu", "the MTU of %d, at which headers take %.0f%% of the link; raise -m, or on RoCE the MTU of both interfaces to 4200", v.mtu, 100*(1-efficiency))
	}
	for i, s := range v.sides {
		switch whose := []string{"this end's", "the peer's"}[i]; {
		case s.Resent > 0:
			return found("retransmissions", "retransmissions: %s port counted %d timeouts and packets out of order; doorbell check finds links that lose packets", whose, s.Resent)
		case s.NoReceive > 0:
			return found("receives", "the receiver: %s port counted %d messages that found no receive; raise -r", whose, s.NoReceive)
		case s.Slowed > 0:
			return found("congestion", "congestion: %s port slowed down for %d notices from the network", whose, s.Slowed)
		}
	}
	return v.guess(found)
}

func (v evidence) guess(found func(name, format string, args ...any) *limit) *limit {
	const roundTrip, brief = 5e-6, 200e-6 // seconds
	link := v.sides[0].LinkGbps
	switch flying := v.size * v.inFlight * v.qps; {
	case v.size < 4096:
		return found("size", "the rate of messages, at %d bytes each; raise -s, or try -l and -q", v.size)
	case float64(flying)*8/1e9 < link*roundTrip:
		return found("depth", "only %d bytes are in flight; raise -s, -t or -q", flying)
	case v.verified:
		return found("verify", "--verify, which lets the link run empty after each round")
	case v.seconds < brief:
		return found("short", "the test is so short that its start counts; raise -n")
	case v.sides[0].Far || v.sides[len(v.sides)-1].Far:
		return found("numa", "NUMA: an end may not run on its adapter's node; see its taskset, numactl or cpuset")
	case v.qps == 1:
		return found("one-qp", "one QP, which takes one path and one of the adapter's engines; try -q 4, on a long path a higher -t and -n, and then doorbell check")
	}
	return found("path", "the path: a slow link or other traffic, which doorbell check finds, or a distance that needs a higher -t and -n")
}
