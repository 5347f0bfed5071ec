package sim_test

import (
	"context"
	"io/fs"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// sweepTime is ample for the subnet manager to deal with a change.
const sweepTime = 10 * time.Millisecond

// bench is a fabric in virtual time, to break.
type bench struct {
	*sim.Fabric
	t *testing.T
}

func onBench(t *testing.T, spec string, test func(*testing.T, bench)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, bench{simtest.NewWith(t, sim.Config{Topology: got(topo.Generate(spec))}), t})
	})
}

// onBothLayers runs a test on two hosts and a switch, of InfiniBand and of RoCE.
func onBothLayers(t *testing.T, test func(*testing.T, bench)) {
	t.Helper()
	for _, spec := range []string{"pair", "roce:2"} {
		t.Run(spec, func(t *testing.T) { onBench(t, spec, test) })
	}
}

func (f bench) inject(fault sim.Fault) *sim.Injection {
	f.t.Helper()
	return simtest.Inject(f.t, f.Fabric, fault)
}

func (f bench) port(host int) *topo.Port    { return f.Host(host).Node().Port(1) }
func (f bench) node(name string) *topo.Node { return got(f.Topology().Find(name)) }

func (f bench) rc(from, to int) (a, b *peer) {
	f.t.Helper()
	a, b = newPeer(f.t, f.Host(from), uverbs.QPConfig{}, 1<<16), newPeer(f.t, f.Host(to), uverbs.QPConfig{}, 1<<16)
	connect(f.t, a.qp, b.qp, uverbs.ConnectConfig{})
	return a, b
}

// portFile reads a file of a host's port in sysfs.
func (f bench) portFile(host int, name string) string {
	return strings.TrimSpace(string(got(fs.ReadFile(f.Host(host).Sysfs(), "class/infiniband/mlx5_0/ports/1/"+name))))
}

func (f bench) count(host int, name string) int { return got(strconv.Atoi(f.portFile(host, name))) }

func (f bench) stateIs(host int, want ib.PortState) {
	f.t.Helper()
	if state := f.portFile(host, "state"); !strings.HasSuffix(state, strings.ToUpper(want.String())) {
		f.t.Errorf("host %d's port is in state %s, want %v", host, state, want)
	}
}

// hears requires these events in this order, among others.
func (p *peer) hears(want ...uverbs.EventType) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Second)
	defer cancel()
	for len(want) > 0 {
		event, err := p.dev.NextEvent(ctx)
		if err != nil {
			p.t.Fatalf("waiting for %v: %v", want[0], err)
		}
		if event.Type == want[0] {
			want = want[1:]
		}
	}
}

// arrivals sends datagrams from the first host to the last, of 1 to n bytes, and
// returns the sizes that arrive, in order. Nothing repairs what a fault does to them.
func arrivals(t *testing.T, f *sim.Fabric, n int) (sizes []int) {
	t.Helper()
	const room = 512
	config, hosts := uverbs.QPConfig{Type: uverbs.UD, Sends: n, Recvs: 2 * n}, f.Hosts()
	a, b := newPeer(t, hosts[0], config, room), newPeer(t, hosts[len(hosts)-1], config, room)
	to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{}))
	for range 2 * n {
		check(t, b.qp.Recv(0, b.mr.Slice(0, room)))
	}
	for i := range n {
		check(t, a.qp.SendTo(0, 0, to, a.mr.Slice(0, i+1)))
	}
	time.Sleep(time.Second)
	out := make([]uverbs.Completion, 2*n)
	for _, c := range out[:got(b.cq.Poll(out))] {
		sizes = append(sizes, int(c.Len)-uverbs.GRHSize)
	}
	return sizes
}
