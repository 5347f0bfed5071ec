package cm_test

import (
	"flag"
	"net/netip"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// fabrics are InfiniBand, RoCE, and RoCE with a router between the ends.
var fabrics = []string{"pair", "roce:2", "roce:1+1"}

// simulated returns a rig whose server is the first host.
func simulated(t testing.TB, spec string) (*sim.Fabric, rig) {
	return simulatedWith(t, sim.Config{Topology: must(topo.Generate(spec))})
}

func simulatedWith(t testing.TB, config sim.Config) (*sim.Fabric, rig) {
	f := simtest.NewWith(t, config)
	return f, rigOf(f)
}

func rigOf(f *sim.Fabric) rig {
	server, client := f.Host(0), f.Host(1)
	absent := client.Addr().As4()
	absent[3] = 99
	return rig{server, client, server.Addr(), client.Addr(), netip.AddrFrom4(absent)}
}

// virtually runs a subtest in virtual time.
func virtually(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// onEach runs a test in virtual time on each of some fabrics.
func onEach(t *testing.T, specs []string, test func(*testing.T, *sim.Fabric, rig)) {
	for _, spec := range specs {
		virtually(t, spec, func(t *testing.T) {
			f, r := simulated(t, spec)
			test(t, f, r)
		})
	}
}

func TestScenarios(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			onEach(t, fabrics, func(t *testing.T, _ *sim.Fabric, r rig) { scenario(t, r) })
		})
	}
}

func TestIPv6(t *testing.T) {
	for _, name := range []string{"dial and disconnect", "wildcard", "lookup"} {
		onEach(t, fabrics[:2], func(t *testing.T, _ *sim.Fabric, r rig) {
			r.serverIP, r.clientIP = netip.MustParseAddr("2001:db8:a00::1"), netip.MustParseAddr("2001:db8:a00::2")
			scenarios[name](t, r)
		})
	}
}

func TestMulticast(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, _ *sim.Fabric, r rig) { multicast(t, r) })
}

func TestNetConn(t *testing.T) {
	_, r := simulated(t, "pair")
	conformsToNetConn(t, r)
}

func TestStreamAllocatesNothing(t *testing.T) {
	_, r := simulated(t, "pair")
	if n := allocationsPerEcho(t, r); n != 0 {
		t.Errorf("%v allocations for each echo", n)
	}
}

// seeded checks a property in virtual time, on the same cases in every run unless the flags say otherwise.
func seeded(t *testing.T, property func(*rapid.T)) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		check(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
}
