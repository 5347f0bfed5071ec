package sim_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// loaded is a RoCE fabric in virtual time, with flows that always have more to write.
type loaded struct {
	ethernet
	flows []*flow
}

type flow struct {
	from, to *peer
	failed   bool
}

// A flow has 50 ms of work at 40 Gb/s posted, which is more than any buffer holds.
const flowMessage, flowDepth = 64 << 10, 4000

func underLoad(t *testing.T, config sim.Config, test func(*loaded)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&loaded{ethernet: ethernet{unchecked(simtest.NewWith(t, config)), t}})
	})
}

func specified(spec string, roce sim.RoCE) sim.Config {
	return sim.Config{Topology: got(topo.Generate(spec)), RoCE: roce}
}

func (l *loaded) start(from, to int, config uverbs.ConnectConfig) *flow {
	end := func(host, depth int) *peer {
		p := simtest.NewPeer(l.t, l.Host(host), simtest.PeerConfig{Memory: flowMessage, CQ: uverbs.CQConfig{Depth: depth}, QP: uverbs.QPConfig{Sends: depth, Recvs: 1}})
		return &peer{t: l.t, cq: p.CQ, qp: p.QP, mr: p.MR}
	}
	f := &flow{from: end(from, flowDepth), to: end(to, 1)}
	connect(l.t, f.from.qp, f.to.qp, config)
	f.post(flowDepth)
	l.flows = append(l.flows, f)
	return f
}

func (f *flow) post(messages int) {
	for range messages {
		check(f.from.t, f.from.qp.Write(0, 0, f.to.mr.Remote(), f.from.mr.Slice(0, flowMessage)))
	}
}

// collect returns how many messages have completed since it was last called, and replaces them.
func (f *flow) collect() int {
	done := make([]uverbs.Completion, flowDepth)
	done = done[:got(f.from.cq.Poll(done))]
	if i := slices.IndexFunc(done, func(c uverbs.Completion) bool { return c.Status != uverbs.Success }); i >= 0 {
		f.failed = true
		return i
	}
	f.post(len(done))
	return len(done)
}

// incast starts flows from the next hosts to the first.
func (l *loaded) incast(senders int) {
	for i := range senders {
		l.start(i+1, 0, uverbs.ConnectConfig{})
	}
}

// measure calls wait, and returns each flow's payload meanwhile in Gb/s.
func (l *loaded) measure(wait func()) (gbps []float64) {
	for _, f := range l.flows {
		f.collect()
	}
	start := l.Advance(0)
	wait()
	elapsed := l.Advance(0) - start
	for _, f := range l.flows {
		gbps = append(gbps, float64(f.collect())*flowMessage*8/float64(elapsed))
	}
	return gbps
}

func (l *loaded) rates(d time.Duration) []float64 { return l.measure(func() { l.Advance(d) }) }

// ratesAndQueues is rates with samples of the longest queue, sorted.
func (l *loaded) ratesAndQueues(d time.Duration) (gbps []float64, queues []int) {
	const sampleGap = 20 * time.Microsecond
	gbps = l.measure(func() {
		for range d / sampleGap {
			l.Advance(sampleGap)
			longest := 0
			for _, p := range l.Congestion().Ports {
				longest = max(longest, p.Queued)
			}
			queues = append(queues, longest)
		}
	})
	slices.Sort(queues)
	return gbps, queues
}

// labelVia returns a flow label whose route between two hosts is accepted.
func (l *loaded) labelVia(from, to int, accept func(route []*topo.Port) bool) uverbs.ConnectConfig {
	for label := uint32(1); label < 1000; label++ {
		if accept(l.Route(l.Host(from), l.Host(to), label)) {
			return uverbs.ConnectConfig{FlowLabel: label}
		}
	}
	l.t.Fatalf("no flow from host%d to host%d takes the route", from, to)
	return uverbs.ConnectConfig{}
}

func passing(names ...string) func([]*topo.Port) bool {
	return func(route []*topo.Port) bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			return !slices.ContainsFunc(route, func(p *topo.Port) bool { return p.Node.Description == name })
		})
	}
}

// causes lists those of the diagnosis, once each.
func (l *loaded) causes() (causes []sim.Cause) {
	for _, f := range l.Diagnose().Findings {
		if !slices.Contains(causes, f.Cause) {
			causes = append(causes, f.Cause)
		}
	}
	return causes
}

func (l *loaded) blamesOnly(causes ...sim.Cause) {
	l.t.Helper()
	if !slices.Equal(l.causes(), causes) {
		l.t.Errorf("the diagnosis blames %q, want %q", l.causes(), causes)
	}
}

func (l *loaded) counter(host int, name string) uint64 {
	n, kept := got(l.Host(host).Counters("mlx5_0", 1))[name]
	if !kept {
		l.t.Fatalf("there is no counter %s", name)
	}
	return n
}

func (l *loaded) node(name string) *topo.Node { return got(l.Topology().Find(name)) }

func (l *loaded) near(what string, value, want, tolerance float64) {
	l.t.Helper()
	isNear(l.t, what, value, want, tolerance)
}

// isNear takes a tolerance as a share of what is wanted.
func isNear(t *testing.T, what string, value, want, tolerance float64) {
	t.Helper()
	if !(value >= want*(1-tolerance) && value <= want*(1+tolerance)) {
		t.Errorf("%s is %.4g, want %.4g within %g%%", what, value, want, 100*tolerance)
	}
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// fairness is Jain's index, which is 1 for equal shares.
func fairness(rates []float64) float64 {
	var squares float64
	for _, r := range rates {
		squares += r * r
	}
	return sum(rates) * sum(rates) / squares / float64(len(rates))
}

// goodput is the share of a link that carries payload, over IPv4. A write's first packet has 16 bytes more.
func goodput(mtu int) float64 { return flowMessage / (flowMessage*(1+82/float64(mtu)) + 16) }

// cabled builds an Ethernet of 40 Gb/s. A host is on the switch that its entry names.
func cabled(hosts []string, trunks ...[2]string) *topo.Graph {
	var g topo.Graph
	for i := range hosts {
		g.AddNode(ib.CA, ib.GUID(0x10*i+0x10), fmt.Sprint("host", i), 1).Ports[1].Address = netip.MustParsePrefix(fmt.Sprintf("10.0.0.%d/24", i+1))
	}
	const ports = 32
	nodes, used := map[string]*topo.Node{}, map[string]ib.Port{}
	freePort := func(name string) *topo.Port {
		if nodes[name] == nil {
			nodes[name] = g.AddNode(ib.Switch, ib.GUID(0x1000+len(nodes)), name, ports)
			for n := range ports {
				nodes[name].Ports[n+1].Layer = ib.Ethernet
			}
		}
		used[name]++
		return nodes[name].Port(used[name])
	}
	for i, name := range hosts {
		g.Nodes[i].Ports[1].Layer = ib.Ethernet
		got(0, topo.Connect(g.Nodes[i].Port(1), freePort(name), ib.Width4x, ib.FDR10))
	}
	for _, ends := range trunks {
		got(0, topo.Connect(freePort(ends[0]), freePort(ends[1]), ib.Width4x, ib.FDR10))
	}
	return &g
}

func (l *loaded) lostNothing() {
	l.t.Helper()
	failed := slices.ContainsFunc(l.flows, func(f *flow) bool { return f.failed })
	if drops := l.Congestion().Drops; drops > 0 || failed {
		l.t.Errorf("%d packets were dropped, or a flow failed", drops)
	}
}
