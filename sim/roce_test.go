package sim_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestEveryGIDCarriesAConnection(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		for index := range ipv6V2 + 1 {
			for _, host := range []int{0, 1} { // to itself too
				config := uverbs.QPConfig{GIDIndex: &index}
				a, b := f.peer(0, config), f.peer(host, config)
				connect(t, a.qp, b.qp, uverbs.ConnectConfig{SL: 3})
				check(t, sendOver(a, b, 5000, uverbs.Success))
			}
		}
		if drops := f.losses(); len(drops) > 0 {
			t.Error(drops)
		}
	})
}

func TestEthernetPortInSysfs(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		port := got(fs.Sub(f.Host(1).Sysfs(), "class/infiniband/mlx5_0/ports/1"))
		for name, want := range map[string]string{
			"link_layer": "Ethernet", "state": "4: ACTIVE", "lid": "0x0", "cap_mask": "0x04010000",
			"gids/0": "fe80:0000:0000:0000:0000:00ff:fe00:0002", "gids/3": "0000:0000:0000:0000:0000:ffff:0a00:0002",
			"gids/5": "2001:0db8:0a00:0000:0000:0000:0000:0002", "gids/254": "0000:0000:0000:0000:0000:0000:0000:0000",
			"gid_attrs/types/2": "IB/RoCE v1", "gid_attrs/types/3": "RoCE v2", "gid_attrs/ndevs/3": "eth0",
		} {
			if text := string(got(fs.ReadFile(port, name))); text != want+"\n" {
				t.Errorf("%s is %q, want %q", name, text, want)
			}
		}
		for name, want := range map[string]error{"gid_attrs/types/6": syscall.EINVAL, "gid_attrs/ndevs/6": syscall.EINVAL, "pkeys/1": fs.ErrNotExist} {
			_, err := fs.ReadFile(port, name)
			refusedWith(t, err, want)
		}
		slots := got(f.peer(1, uverbs.QPConfig{}).dev.Port(1)).GIDs
		if listed := len(got(fs.ReadDir(port, "gids"))); listed != slots {
			t.Errorf("sysfs lists %d GIDs of %d", listed, slots)
		}
		for _, name := range []string{fmt.Sprint(slots), "-1", "03", "+3"} {
			_, err := fs.ReadFile(port, "gids/"+name)
			refusedWith(t, err, fs.ErrNotExist)
		}
	})
}

func TestActiveMTUFollowsTheInterface(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		dev := f.peer(0, uverbs.QPConfig{}).dev
		for size, want := range map[int]ib.MTU{352: ib.MTU256, 1119: ib.MTU512, 1120: ib.MTU1024, 4096: ib.MTU2048, 4192: ib.MTU4096} {
			check(t, f.nic(0).SetMTU(size))
			if active := got(dev.Port(1)).ActiveMTU; active != want {
				t.Errorf("an interface of %d gives %v, want %v", size, active, want)
			}
		}
	})
}

func TestInterfaceRefusals(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		nic := f.nic(0)
		refusedWith(t, nic.AddAddr(netip.MustParsePrefix("10.0.0.1/8")), syscall.EEXIST, "host0", "10.0.0.1")
		refusedWith(t, nic.AddAddr(netip.MustParsePrefix("224.0.0.1/24")), syscall.EINVAL, "unicast")
		refusedWith(t, nic.AddAddr(netip.Prefix{}), syscall.EINVAL)
		refusedWith(t, nic.RemoveAddr(netip.MustParseAddr("10.0.0.2")), syscall.EADDRNOTAVAIL, "10.0.0.2")
		refusedWith(t, nic.MoveGID(9, 10), syscall.ENODATA, "empty")
		refusedWith(t, nic.MoveGID(0, 1), syscall.EBUSY)
		refusedWith(t, nic.MoveGID(0, 255), syscall.EINVAL, "254")
		refusedWith(t, nic.SetMTU(68), syscall.EINVAL, "352", "9978")
		refusedWith(t, nic.SetHopLimit(0), syscall.EINVAL)
		refusedWith(t, f.SetSwitchMTU("host0", 1500), syscall.EINVAL, "not an Ethernet switch")
		_, err := f.Host(0).Interface(2)
		refusedWith(t, err, syscall.EINVAL, "no port 2")
		_, err = simtest.New(t).Host(0).Interface(1)
		refusedWith(t, err, syscall.ENODEV, "InfiniBand", "roce:2")

		for err = nil; err == nil; {
			err = nic.AddAddr(netip.MustParsePrefix(fmt.Sprintf("192.0.2.%d/24", len(nic.Addrs()))))
		}
		if refusedWith(t, err, syscall.ENOSPC, "255"); len(nic.Addrs()) != 127 {
			t.Errorf("%d addresses fit, want 127", len(nic.Addrs()))
		}
	})
}

func TestDatagramsChooseTheirIPVersion(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		a, b := f.peer(0, uverbs.QPConfig{Type: uverbs.UD}), f.peer(1, uverbs.QPConfig{Type: uverbs.UD, GIDIndex: new(ipv6V2)})
		if len(sendDatagram(a, got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{})), b)) != 1 {
			t.Error("a datagram to an IPv6 peer did not arrive")
		}
		if len(sendDatagram(b, got(b.qp.Destination(a.qp.Endpoint(), uverbs.ConnectConfig{})), a)) != 1 {
			t.Error("a datagram to the second address of an IPv4 peer did not arrive")
		}
		onlyIPv4 := a.qp.Endpoint()
		onlyIPv4.IPv6 = ib.GID{}
		_, err := b.qp.Destination(onlyIPv4, uverbs.ConnectConfig{})
		refusedWith(t, err, syscall.EINVAL, "one is IPv4")
		_, err = a.pd.CreateAH(uverbs.Address{GID: gidOf("ff0e::1"), GIDIndex: ipv4V2})
		refusedWith(t, err, syscall.EINVAL, "one is IPv4")
	})
}

// ringOfSwitches has a host on each of four switches, which make a loop.
func ringOfSwitches() *topo.Graph {
	var g topo.Graph
	for i := range 4 {
		g.AddNode(ib.CA, ib.GUID(0x10*i+0x10), fmt.Sprint("host", i), 1).Ports[1].Address = netip.MustParsePrefix(fmt.Sprintf("10.0.0.%d/24", i+1))
	}
	for i := range 4 {
		g.AddNode(ib.Switch, ib.GUID(0x100+i), fmt.Sprint("switch", i), 3)
	}
	for i, hub := range g.Nodes[4:] {
		for _, ends := range [][2]*topo.Port{{hub.Port(1), g.Nodes[i].Port(1)}, {hub.Port(2), g.Nodes[4+(i+1)%4].Port(3)}} {
			ends[0].Layer, ends[1].Layer = ib.Ethernet, ib.Ethernet
			got(0, topo.Connect(ends[0], ends[1], ib.Width4x, ib.EDR))
		}
	}
	return &g
}

func TestFlowsSpreadOverEqualPaths(t *testing.T) {
	onEthernetGraph(t, ringOfSwitches(), func(t *testing.T, f ethernet) {
		used := map[string]bool{}
		for label := uint32(1); label <= 8; label++ {
			via := f.Route(f.Host(0), f.Host(2), label)[2].Node.Description
			used[via] = true
			a, b := f.peer(0, uverbs.QPConfig{}), f.peer(2, uverbs.QPConfig{})
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{FlowLabel: label})
			taken := map[string]int{}
			stop := f.Tap(func(c sim.Crossing) {
				if c.From.Node.Description == "switch0" && c.To.Node.Type == ib.Switch {
					taken[c.To.Node.Description]++
				}
			})
			check(t, sendOver(a, b, 8192, uverbs.Success))
			if stop(); taken[via] != 8 || len(taken) != 1 {
				t.Errorf("flow %d went by %v, want 8 packets by %s", label, taken, via)
			}
		}
		if !used["switch1"] || !used["switch3"] {
			t.Errorf("eight flows went by %v", used)
		}
	})
}

func TestSwitchesGoRoundABrokenCable(t *testing.T) {
	g := ringOfSwitches()
	onEthernetGraph(t, g, func(t *testing.T, f ethernet) {
		first := got(g.Find("switch0"))
		a, b := f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 5000, uverbs.Success))
		simtest.Inject(t, f.Fabric, sim.Cut(first.Port(2)))
		check(t, sendOver(a, b, 5000, uverbs.Success))

		cut := simtest.Inject(t, f.Fabric, sim.Cut(first.Port(3)))
		refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded)
		f.blames(sim.CauseNoRoute, "switch0", "no route")
		a, b = f.pair(uverbs.QPConfig{})
		refusedWith(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), syscall.ETIMEDOUT)

		cut.Stop()
		connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
		check(t, sendOver(a, b, 5000, uverbs.Success))
	})
}

func TestEthernetBackToBack(t *testing.T) {
	var g topo.Graph
	near, far := g.AddNode(ib.CA, 0x10, "near", 1).Port(1), g.AddNode(ib.CA, 0x20, "far", 1).Port(1)
	check(t, topo.Connect(near, far, ib.Width4x, ib.EDR))
	near.Layer = ib.Ethernet
	if _, err := sim.New(sim.Config{Topology: &g}); err == nil || !strings.Contains(err.Error(), "is Ethernet, but") {
		t.Errorf("a cable from Ethernet to InfiniBand gave %v", err)
	}
	far.Layer = ib.Ethernet
	onEthernetGraph(t, &g, func(t *testing.T, f ethernet) {
		a, b := f.connected(uverbs.QPConfig{})
		if check(t, sendOver(a, b, 5000, uverbs.Success)); a.qp.Source().Index != linkLocalV2 {
			t.Errorf("a port with no address sends from %v", a.qp.Source())
		}
	})
}

func TestRoutedRoCEThroughJSON(t *testing.T) {
	var file bytes.Buffer
	check(t, got(topo.Generate(twoSubnets)).WriteJSON(&file))
	g, _, err := topo.Read(&file, "routed.json")
	check(t, err)
	onEthernetGraph(t, g, func(t *testing.T, f ethernet) {
		a, b := f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 5000, uverbs.Success))
	})
}

func TestMulticastReachesEachMemberOnce(t *testing.T) {
	for group, source := range map[string]int{"239.1.2.3": ipv4V2, "ff0e::1": ipv6V2, "ff0e::2": linkLocalV1} {
		for _, tc := range []struct {
			graph *topo.Graph
			want  int
		}{{ringOfSwitches(), 3}, {got(topo.Generate("roce:3+1")), 2}} {
			onEthernetGraph(t, tc.graph, func(t *testing.T, f ethernet) {
				ud := uverbs.QPConfig{Type: uverbs.UD}
				sender, members := f.peer(1, ud), []*peer{f.peer(0, ud), f.peer(1, ud), f.peer(3, ud)}
				for _, m := range members {
					check(t, m.qp.Attach(gidOf(group), 0))
					check(t, m.qp.Recv(0, m.mr.Slice(0, 140))) // a second copy would show
				}
				ah := got(sender.pd.CreateAH(uverbs.Address{GID: gidOf(group), GIDIndex: source}))
				to := uverbs.Destination{AH: ah, QPN: ib.MulticastQPN, QKey: uverbs.DefaultQKey}
				received := sendDatagram(sender, to, append(members, f.peer(2, ud))...)
				if len(received) != tc.want || len(f.losses()) > 0 {
					t.Fatalf("%s: %d copies arrived, want %d; drops: %v", group, len(received), tc.want, f.losses())
				}
				if back := got(members[0].qp.ReplyAddress(received[0], members[0].buf)); back.GIDIndex != source {
					t.Errorf("%s: the way back is %+v, want it from index %d", group, back, source)
				}
			})
		}
	}
}

// DCQCN overshoots at the start, and an incast this short is over before it has recovered.
func TestIncastLosesNothing(t *testing.T) {
	incastAtLeast(t, sim.RoCE{NoECN: true}, 90)
	incastAtLeast(t, sim.RoCE{}, 40)
}

func incastAtLeast(t *testing.T, roce sim.RoCE, least float64) {
	const senders, size = 6, 1 << 20
	underLoad(t, specified("roce:1+6", roce), func(f *loaded) {
		t := f.t
		var from, to [senders]*peer
		for i := range senders {
			from[i], to[i] = newPeer(t, f.Host(i+1), uverbs.QPConfig{}, size), newPeer(t, f.Host(0), uverbs.QPConfig{}, size)
			connect(t, from[i].qp, to[i].qp, uverbs.ConnectConfig{})
			check(t, from[i].qp.Write(1, 0, to[i].mr.Remote(), from[i].mr.Slice(0, size)))
		}
		start := time.Now()
		for i := range senders {
			if from[i].next(uverbs.Success); !bytes.Equal(from[i].buf, to[i].buf) {
				t.Errorf("sender %d's bytes arrived changed", i)
			}
		}
		if gbps := senders * size * 8 / float64(time.Since(start)); len(f.losses()) > 0 || gbps < least || gbps > 100 {
			t.Errorf("a 100 Gb/s link carried %.1f, and lost %v", gbps, f.losses())
		}
	})
}

func TestMADsCrossARouter(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		const class, oui = 0x30, 0x123456
		agent := func(host int, methods ...mad.Method) *umad.Agent {
			port := got(umad.Open(f.Host(host), umad.Config{}))
			t.Cleanup(func() { port.Close() })
			return got(port.Register(umad.AgentConfig{Class: class, OUI: oui, Methods: methods}))
		}
		client, server := agent(0), agent(1, mad.Get)
		for index, ends := range map[uint8][2]string{ipv4V2: {"10.0.0.1", "10.0.1.2"}, ipv6V2: {"2001:db8:a00::1", "2001:db8:a00:100::2"}} {
			request := make(mad.Message, mad.Size)
			request.Init(class, mad.Get, 0x10, 0)
			go func() {
				m, from, err := server.Receive(t.Context())
				if err != nil || from.GID != gidOf(ends[0]) || from.GIDIndex != index {
					t.Errorf("the request came from %v: %v", from, err)
					return
				}
				m.Answer(mad.StatusOK)
				if err := server.Send(from, m); err != nil {
					t.Error(err)
				}
			}()
			_, err := client.Do(t.Context(), umad.Address{GID: gidOf(ends[1]), GIDIndex: index}, request)
			check(t, err)
		}
	})
}

// routedCapture records a send from each routable GID.
func routedCapture(t *testing.T) []byte {
	var file bytes.Buffer
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		stop := f.Capture(&file)
		for _, index := range []int{ipv4V2, ipv6V2} {
			a, b := f.pair(uverbs.QPConfig{GIDIndex: &index})
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{TrafficClass: 0x68, FlowLabel: 0x12345})
			check(t, sendOver(a, b, 101, uverbs.Success))
		}
		check(t, stop())
	})
	return file.Bytes()
}

func TestRouterKeepsTheICRC(t *testing.T) {
	var hops []string
	var trailers [][]byte
	for frame, err := range packet.Read(bytes.NewReader(routedCapture(t))) {
		check(t, err)
		decoded := frame.Decode()
		check(t, packet.Verify(decoded))
		if ip, ok := decoded.NetworkLayer().(*layers.IPv4); ok && ip.SrcIP.String() == "10.0.0.1" {
			hops, trailers = append(hops, fmt.Sprint(ip.TTL)), append(trailers, frame.Data[len(frame.Data)-4:])
		}
	}
	if strings.Join(hops, " ") != "64 64 63 63" || !bytes.Equal(trailers[0], trailers[3]) {
		t.Errorf("the send had TTLs %v and ICRCs %x", hops, trailers)
	}
}
