package sim_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func loadTopology(t *testing.T, specOrFile string) *topo.Graph {
	t.Helper()
	g, _, err := topo.Load(specOrFile)
	check(t, err)
	return g
}

// onTopology runs a test on a fabric in virtual time.
func onTopology(t *testing.T, specOrFile string, test func(*testing.T, *sim.Fabric)) {
	synctest.Test(t, func(t *testing.T) { test(t, simtest.NewWith(t, sim.Config{Topology: loadTopology(t, specOrFile)})) })
}

func deviceNames(h *sim.Host) (names []string) {
	for _, d := range got(h.Devices()) {
		names = append(names, d.Name)
	}
	return names
}

// dialThrough connects to an address of a host, and returns the paths of both ends.
func dialThrough(t *testing.T, from, to *sim.Host, address string) (client, server cm.Path) {
	t.Helper()
	listener := got(cm.Listen(t.Context(), to, ":7471", cm.Config{}))
	defer listener.Close()
	accepted := make(chan *cm.Conn, 1)
	go func() {
		conn, _ := listener.Accept(t.Context()) // Dial reports a failure
		accepted <- conn
	}()
	near, err := cm.Dial(t.Context(), from, address+":7471", cm.Config{})
	check(t, err)
	defer near.Close()
	far := <-accepted
	defer far.Close()
	return near.Path, far.Path
}

func TestAdaptersOfOneHostShareItsKernel(t *testing.T) {
	onTopology(t, "testdata/two-adapters-one-host.topo", func(t *testing.T, f *sim.Fabric) {
		if hosts := f.Hosts(); len(hosts) != 1 || hosts[0].Name() != "gpu1" || !slices.Equal(deviceNames(hosts[0]), []string{"mlx5_0", "mlx5_1"}) {
			t.Fatalf("the hosts are %v, with %v", hosts, deviceNames(hosts[0]))
		}
		for _, name := range []string{"1", "host1", "gpu1 mlx5_1", "GPU1  mlx5_1", "0x30", "10.0.0.2"} {
			if h := got(f.FindHost(name)); h != f.Host(1) || h.String() != "gpu1 mlx5_1" || h.Node().GUID != 0x30 {
				t.Errorf("%q selects %v", name, h)
			}
		}
		second := writeBetween(t, f.Host(0), f.Host(1), uverbs.QPConfig{}, uverbs.ConnectConfig{}, uverbs.Success)
		if name := second.dev.Name(); name != "mlx5_1" {
			t.Errorf("with the second adapter selected, the default device is %s", name)
		}
		before := f.Host(0).Limits().Pinned
		got(second.pd.Register(make([]byte, 1<<20), 0))
		if grown := f.Host(0).Limits().Pinned - before; grown < 1<<20 {
			t.Errorf("a region of 1 MiB on the other adapter counts %d bytes against the host's limit", grown)
		}
		listener := got(f.Host(0).Listen(t.Context(), ":80"))
		defer listener.Close()
		check(t, got(f.Host(0).Dial(t.Context(), "10.0.0.2:80")).Close())
	})
}

func TestAnAggregationNodeIsNoHost(t *testing.T) {
	onTopology(t, "testdata/aggregation-node.topo", func(t *testing.T, f *sim.Fabric) {
		if text := fmt.Sprint(f.Hosts(), f.Host(0), f.Host(1), f.Host(2), f.Host(2).Addr()); text != "[gpu2 gpu1] gpu1 gpu2 gpu1 10.0.0.3" {
			t.Errorf("the hosts, the numbers 0 to 2 and the last address are %s", text)
		}
		if _, err := f.FindHost("0x18"); err == nil || !strings.Contains(err.Error(), "part of a switch") {
			t.Errorf("looking for the aggregation node: %v", err)
		}
		found, _, err := topo.Discover(t.Context(), managementPort(t, f.Host(1)), topo.DiscoverConfig{})
		check(t, err)
		if found.Size().Adapters != 3 {
			t.Errorf("discovery finds %v", found.Size())
		}
	})
}

func TestEveryRailCarriesConnectionsAndMADs(t *testing.T) {
	onTopology(t, "rail:2x3", func(t *testing.T, f *sim.Fabric) {
		for rail, adapter := range f.Host(1).Adapters() {
			device := fmt.Sprint("mlx5_", rail)
			if client, server := dialThrough(t, f.Host(0), f.Host(1), adapter.Addr().String()); client.Device != device || server.Device != device {
				t.Errorf("a connection to %v goes from %s to %s", adapter, client.Device, server.Device)
			}
			port := got(umad.Open(f.Host(1), umad.Config{Device: device}))
			if gid := got(port.Active()).GID; gid.GUID() != adapter.Node().Port(1).GUID {
				t.Errorf("the management port of %v has the GID %v", adapter, gid)
			}
			check(t, port.Close())
		}
		writeBetween(t, f.Host(0), f.Host(1).Adapters()[2], uverbs.QPConfig{}, uverbs.ConnectConfig{}, uverbs.Success)
	})
}

func TestEthernetAdaptersOfOneHostHaveTheirOwnInterfaces(t *testing.T) {
	g := got(topo.RoutedRoCE(2, 2))
	for i, description := range []string{"a mlx5_0", "b mlx5_0", "a mlx5_1", "b mlx5_1"} {
		g.Nodes[i].Description = description
	}
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: g})
		for i, adapter := range f.Host(1).Adapters() {
			if name := got(adapter.Interface(1)).Name(); name != fmt.Sprint("eth", i) {
				t.Errorf("%v has the interface %s", adapter, name)
			}
			client, server := dialThrough(t, f.Host(0), f.Host(1), adapter.Addr().String())
			if client.Device != adapter.Device() || server.Device != adapter.Device() {
				t.Errorf("a connection to %v goes from %s to %s", adapter, client.Device, server.Device)
			}
		}
	})
}

func TestAnOutsideProgramGetsEveryAdapter(t *testing.T) {
	f := simtest.NewWith(t, sim.Config{Topology: got(topo.Rail(2, 2))})
	for want, hosts := range map[string][]*sim.Host{
		"[mlx5_1=gpu1 mlx5_1 mlx5_0=gpu1 mlx5_0]":                                       {f.Host(3)},
		"[mlx5_0=gpu0 mlx5_1 mlx5_1=gpu1 mlx5_0 mlx5_2=gpu0 mlx5_0 mlx5_3=gpu1 mlx5_1]": {f.Host(2), f.Host(1)},
	} {
		var devices []string
		for _, d := range got(machine.Join(hosts)).Kernel.Devices {
			devices = append(devices, d.Name+"="+d.Identity.Node.Description)
		}
		if fmt.Sprint(devices) != want {
			t.Errorf("%v give %v, want %s", hosts, devices, want)
		}
	}
}

func TestFaultsStrikeAnAdapterOrItsHost(t *testing.T) {
	onTopology(t, "rail:2x3", func(t *testing.T, f *sim.Fabric) {
		h := f.Host(0)
		removal := got(f.Inject(sim.RemoveDevice(got(f.FindHost("gpu0 mlx5_1")))))
		if names := deviceNames(h); !slices.Equal(names, []string{"mlx5_0", "mlx5_2"}) {
			t.Errorf("without mlx5_1 the host has %v", names)
		}
		removal.Stop()
		kill := got(f.Inject(sim.Kill(h.Node())))
		if names := deviceNames(h); names != nil {
			t.Errorf("without power the host has %v", names)
		}
		kill.Stop()
		if names := deviceNames(h); len(names) != 3 {
			t.Errorf("with power again the host has %v", names)
		}
	})
}

func TestAHostsNameInAPartitionMeansAllItsAdapters(t *testing.T) {
	f := simtest.NewWith(t, sim.Config{Topology: got(topo.Rail(2, 2)), SubnetManager: sim.SubnetManager{
		Partitions: []sim.Partition{{Key: 1, Full: []string{"gpu0"}, Limited: []string{"gpu1 mlx5_1"}}},
	}})
	for i, want := range []ib.PKey{0x8001, 0, 0x8001, 1} {
		if keys := got(newPeer(t, f.Host(i), uverbs.QPConfig{}, 8).dev.PKeys(1)); keys[1] != want {
			t.Errorf("%v has the key %v, want %v", f.Host(i), keys[1], want)
		}
	}
}

func TestAHostsAddressIsOnItsCabledPort(t *testing.T) {
	onTopology(t, "testdata/mixed-ports.topo", func(t *testing.T, f *sim.Fabric) {
		client, server := dialThrough(t, f.Host(0), f.Host(1), "beta")
		if client.Port != 1 || server.Port != 2 || server.Local.Addr() != f.Host(1).Addr() || f.Host(1).PortAddr(1).IsValid() {
			t.Errorf("the connection goes from %+v to %+v", client, server)
		}
	})
}

func TestEverySubnetIsManaged(t *testing.T) {
	onTopology(t, "testdata/ring.topo", func(t *testing.T, f *sim.Fabric) {
		for _, from := range f.Hosts() {
			for cable := range from.Node().Linked() {
				to := got(f.FindHost(cable.Peer.Node.Description))
				if client, server := dialThrough(t, from, to, to.Name()); client.Port != cable.Number || server.Port != cable.Peer.Number {
					t.Errorf("%v reaches %v from port %d at port %d", from, to, client.Port, server.Port)
				}
			}
		}
		// Port 1 of b leads to c, and adapters forward nothing.
		far := netip.AddrPortFrom(f.Host(1).PortAddr(1), 7471)
		_, err := cm.Resolve(t.Context(), f.Host(0), far.String(), cm.Config{})
		if unreachable, ok := errors.AsType[*cm.UnreachableError](err); !ok || unreachable.Step != cm.StepAddress {
			t.Errorf("resolving an address in another subnet: %v", err)
		}

		// Two of the three managers run on a, and start again with it.
		got(f.Inject(sim.Kill(f.Host(0).Node()).For(time.Second)))
		time.Sleep(2 * time.Second)
		dialThrough(t, f.Host(1), f.Host(0), "a")
		dialThrough(t, f.Host(2), f.Host(0), "a")
	})
}

func TestOversizedTopologiesAreRefused(t *testing.T) {
	for want, size := range map[string]struct {
		kind         ib.NodeType
		nodes, ports int
	}{
		"66040 adapter ports, and the simulator's limit is 65536":  {ib.CA, 260, 254},
		"4097 switches, and the simulator's limit is 4096":         {ib.Switch, 4097, 1},
		"264160 switch ports, and the simulator's limit is 262144": {ib.Switch, 1040, 254},
	} {
		var g topo.Graph
		for i := range size.nodes {
			g.AddNode(size.kind, ib.GUID(i+1)<<8, "", size.ports)
		}
		if _, err := sim.New(sim.Config{Topology: &g}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
