package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestDefaultGIDCrossesARouter(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		a, b := f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 5000, uverbs.Success))
		if source := a.qp.Source(); source.Index != ipv4V2 || b.qp.Source().GID != gidOf("10.0.1.2") {
			t.Errorf("the ends chose %v and %v", source, b.qp.Source())
		}
		namesAll(t, a.qp.Source().Reach(), "RoCE v2", "crosses routers")
	})
}

func TestRoCEv1StopsAtARouter(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		a, b := f.connected(uverbs.QPConfig{GIDIndex: new(ipv4V1)})
		err := sendOver(a, b, 100, uverbs.RetryExceeded)
		refusedWith(t, err, uverbs.RetryExceeded, "index 2", "10.0.0.1", "RoCE v1 does not cross", "10.0.1.2", "vendor 0x81")
		if e, _ := errors.AsType[*uverbs.CompletionError](err); e.Source.Type != ib.GIDRoCEv1 || e.Peer.GID != gidOf("10.0.1.2") {
			t.Errorf("the error's fields are %+v", e)
		}
		f.blames(sim.CauseNotRoutable, "router0", "RoCE v1 does not cross a router")
	})
}

func TestLinkLocalGIDsStayInTheirSubnet(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		a, b := f.pair(uverbs.QPConfig{GIDIndex: new(linkLocalV2)})
		refusedWith(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), syscall.ETIMEDOUT, "link-local")

		// RoCE v1 reads the MAC address out of the GID, and asks nobody.
		a, b = f.connected(uverbs.QPConfig{GIDIndex: new(linkLocalV1)})
		refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded, "index 0")
		f.blames(sim.CauseNoRoute, "switch0", "no port in the subnet has its MAC address")

		a, b = f.peer(0, uverbs.QPConfig{GIDIndex: new(linkLocalV2)}), f.peer(1, uverbs.QPConfig{GIDIndex: new(ipv6V2)})
		check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}))
		refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded, "link-local address does not cross")
		f.blames(sim.CauseNotRoutable, "router0", "link-local address does not cross a router")
	})
}

func TestGIDTableWithHoles(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		for host, to := range [][4]int{{4, 5, 6, 7}, {8, 9, 6, 7}} {
			nic := f.nic(host)
			check(t, nic.RemoveAddr(nic.Addrs()[2].Addr()))
			for from := range to {
				check(t, nic.MoveGID(from, to[from]))
			}
		}
		a, b := f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 100, uverbs.Success))
		want := []uverbs.GIDEntry{
			{Port: 1, Index: 6, GID: gidOf("10.0.0.2"), Type: ib.GIDRoCEv1, Interface: "eth0"},
			{Port: 1, Index: 7, GID: gidOf("10.0.0.2"), Type: ib.GIDRoCEv2, Interface: "eth0"},
			{Port: 1, Index: 8, GID: gidOf("fe80::ff:fe00:2"), Type: ib.GIDRoCEv1, Interface: "eth0"},
			{Port: 1, Index: 9, GID: gidOf("fe80::ff:fe00:2"), Type: ib.GIDRoCEv2, Interface: "eth0"},
		}
		if table := got(b.dev.GIDs(1)); !slices.Equal(table, want) {
			t.Errorf("the table is %v, want %v", table, want)
		}
		if a.qp.Source().Index != 7 || b.qp.Source() != want[1] {
			t.Errorf("the ends chose %v and %v", a.qp.Source(), b.qp.Source())
		}
		_, err := a.pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, GIDIndex: new(0)})
		refusedWith(t, err, syscall.ENODATA, "index 0", "empty", "4, 5, 6, 7")
	})
}

func TestGIDMovesAfterALinkFlap(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		nic, address := f.nic(0), netip.MustParsePrefix("10.0.0.1/24")
		check(t, nic.RemoveAddr(nic.Addrs()[2].Addr()))
		// Old connections keep both slots of the address from being used again.
		f.connected(uverbs.QPConfig{GIDIndex: new(ipv4V1)})
		old, oldPeer := f.connected(uverbs.QPConfig{})
		a, b := f.pair(uverbs.QPConfig{})

		nic.SetUp(false)
		check(t, nic.RemoveAddr(address.Addr()))
		nic.SetUp(true)
		refusedWith(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), syscall.EADDRNOTAVAIL, "10.0.0.1", "at present")
		time.Sleep(100 * time.Millisecond)
		check(t, nic.AddAddr(address))

		connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
		check(t, sendOver(a, b, 100, uverbs.Success))
		if source := a.qp.Source(); source.Index != 5 {
			t.Errorf("the new connection uses %v, want index 5", source)
		}
		change := uverbs.EventGIDChange
		for i, want := range []uverbs.EventType{uverbs.EventPortError, change, change, uverbs.EventPortActive, change, change} {
			if e := got(a.dev.NextEvent(t.Context())); e.Type != want || e.Port != 1 {
				t.Errorf("event %d is %v, want %v", i, e, want)
			}
		}
		refusedWith(t, sendOver(old, oldPeer, 100, uverbs.RetryExceeded), uverbs.RetryExceeded, "index 3")
		f.blames(sim.CauseNoSourceGID, "host0", "source GID is gone")

		refusedWith(t, nic.MoveGID(5, ipv4V2), syscall.EBUSY, "index 3")
		check(t, old.qp.Close())
		check(t, nic.MoveGID(5, ipv4V2))
	})
}

func TestNeighbourResolutionFails(t *testing.T) {
	for _, address := range []string{"10.0.0.99", "10.9.9.9"} {
		onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
			a, b := f.pair(uverbs.QPConfig{})
			nobody := b.qp.Endpoint()
			nobody.GID = gidOf(address)
			err := a.qp.Connect(nobody, uverbs.ConnectConfig{})
			refusedWith(t, err, syscall.ETIMEDOUT, "INIT→RTR", "neighbour resolution", address, "10.0.0.1", "index 3", "eth0")
			if e, ok := errors.AsType[*uverbs.RouteError](err); !ok || e.Peer != nobody.GID || e.Source != a.qp.Source() {
				t.Errorf("the error's fields are %+v", e)
			}
			if state := got(a.qp.Query()).State; state != uverbs.QPInit {
				t.Errorf("the QP is in %v", state)
			}
			_, err = a.pd.CreateAH(uverbs.Address{GID: nobody.GID, GIDIndex: ipv4V2})
			refusedWith(t, err, syscall.ETIMEDOUT, "neighbour resolution", address)

			nobody.GID = ib.GID{}
			refusedWith(t, a.qp.Connect(nobody, uverbs.ConnectConfig{}), syscall.EINVAL, "Ethernet ports need a GID")
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
			check(t, sendOver(a, b, 100, uverbs.Success))
		})
	}
}

func TestOnlyTheRouterMissesAHostBehindIt(t *testing.T) {
	onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
		f.nic(1).SetUp(false)
		a, b := f.pair(uverbs.QPConfig{})
		check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}))
		refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded, "10.0.1.2")
		f.blames(sim.CauseNoRoute, "router0", "10.0.1.2", "answers for its IP address")

		a = f.peer(0, uverbs.QPConfig{})
		check(t, a.qp.Connect(uverbs.Endpoint{GID: gidOf("10.9.9.9"), QPN: 0x123}, uverbs.ConnectConfig{}))
		refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded)
		f.blames(sim.CauseNoRoute, "router0", "10.9.9.9", "no route")
	})
}

func TestHopLimitOfOne(t *testing.T) {
	t.Run("UD", func(t *testing.T) {
		onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
			a, b := f.pair(uverbs.QPConfig{Type: uverbs.UD})
			for _, hops := range []uint8{1, 2} {
				to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{HopLimit: hops}))
				if received := sendDatagram(a, to, b); len(received) != int(hops-1) {
					t.Errorf("with hop limit %d, %d datagrams arrived", hops, len(received))
				}
			}
			f.blames(sim.CauseHopLimit, "router0", "hop limit")
		})
	})
	t.Run("RC", func(t *testing.T) {
		onEthernet(t, twoSubnets, func(t *testing.T, f ethernet) {
			a, b := f.pair(uverbs.QPConfig{})
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{HopLimit: 1})
			check(t, sendOver(a, b, 100, uverbs.Success))
			if hops := got(a.qp.Query()).Address.HopLimit; hops != 64 {
				t.Errorf("the hop limit is %d, want the route's 64", hops)
			}

			check(t, f.nic(0).SetHopLimit(1))
			a, b = f.connected(uverbs.QPConfig{})
			refusedWith(t, sendOver(a, b, 100, uverbs.RetryExceeded), uverbs.RetryExceeded)
			f.blames(sim.CauseHopLimit, "router0", "hop limit")
		})
	})
}

func TestPathMTUAboveTheLinks(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		a, b := f.pair(uverbs.QPConfig{})
		err := a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{MTU: ib.MTU4096})
		refusedWith(t, err, syscall.EINVAL, "4096", "1024", "port 1")
		connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
		if port, path := got(a.dev.Port(1)).ActiveMTU, got(a.qp.Query()).MTU; port != ib.MTU1024 || path != ib.MTU1024 {
			t.Errorf("the port's MTU is %v and the path's %v, want 1024", port, path)
		}

		check(t, errors.Join(f.nic(0).SetMTU(9000), f.nic(1).SetMTU(9000)))
		a, b = f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 4096, uverbs.Success))
		check(t, f.SetSwitchMTU("switch0", 1500))
		check(t, sendOver(a, b, 1024, uverbs.Success))
		refusedWith(t, sendOver(a, b, 4096, uverbs.RetryExceeded), uverbs.RetryExceeded)
		f.blames(sim.CausePortMTU, "switch0", "port 1", "4158", "1518")
	})
}

func TestEndsDisagreeAboutMTU(t *testing.T) {
	onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
		check(t, f.nic(0).SetMTU(9000))
		a, b := f.connected(uverbs.QPConfig{})
		check(t, sendOver(a, b, 8192, uverbs.Success))
		if ours, theirs := got(a.qp.Query()).MTU, got(b.qp.Query()).MTU; ours != ib.MTU1024 || theirs != ib.MTU1024 {
			t.Errorf("the ends use %v and %v, want 1024", ours, theirs)
		}

		// The large packet dies at a port that is too small for it, and else at the QP.
		for _, tc := range []struct {
			interfaceMTU int
			want         uverbs.Status
		}{{1500, uverbs.RetryExceeded}, {9000, uverbs.RemoteInvalidRequest}} {
			check(t, f.nic(1).SetMTU(tc.interfaceMTU))
			a, b = f.pair(uverbs.QPConfig{})
			untold := b.qp.Endpoint()
			untold.MTU = 0
			check(t, a.qp.Connect(untold, uverbs.ConnectConfig{MTU: ib.MTU4096}))
			check(t, b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{MTU: ib.MTU1024}))
			check(t, sendOver(a, b, 512, uverbs.Success))
			refusedWith(t, sendOver(a, b, 4096, tc.want), tc.want)
		}
		f.blames(sim.CausePortMTU, "host1", "4158", "1518")
		f.blames(sim.CausePathMTU, "path MTU", "4096", "1024")
	})
}

func TestHeaderBeforeADatagram(t *testing.T) {
	for index := range ipv6V2 + 1 {
		t.Run(fmt.Sprint("index ", index), func(t *testing.T) {
			onEthernet(t, oneSubnet, func(t *testing.T, f ethernet) {
				a, b := f.pair(uverbs.QPConfig{Type: uverbs.UD, GIDIndex: &index})
				to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{TrafficClass: 0x68}))
				c := sendDatagram(a, to, b)[0]
				if c.Len != 140 || c.SL != 0 || c.Flags&uverbs.HasGRH == 0 || !bytes.Equal(b.buf[40:140], a.buf[1000:1100]) {
					t.Errorf("received %+v, or the wrong bytes", c)
				}
				kind := b.cq.MLX().Config().Memory[24] & 0xf // where the first CQE would have its SL
				if index == ipv4V2 && (b.buf[0] != 0x60 || b.buf[20] != 0x45 || kind != 2) {
					t.Errorf("the header is %x and its kind %d, want IPv4 (2) after junk", b.buf[:40], kind)
				}
				back := got(b.qp.ReplyAddress(c, b.buf))
				if want := (uverbs.Address{Port: 1, GID: a.qp.Endpoint().GID, GIDIndex: index, HopLimit: 64, TrafficClass: 0x68}); back != want {
					t.Errorf("the way back is %+v, want %+v", back, want)
				}
				reply := uverbs.Destination{AH: got(b.pd.CreateAH(back)), QPN: c.SourceQPN, QKey: uverbs.DefaultQKey}
				if len(sendDatagram(b, reply, a)) != 1 {
					t.Error("the reply did not arrive")
				}

				check(t, b.qp.Recv(3, b.mr.Slice(0, 139)))
				check(t, a.qp.SendTo(4, 0, to, a.mr.Slice(0, 100)))
				b.next(uverbs.LocalLengthError)
				if short := f.blames(sim.CauseShortReceive, "receive of 139 bytes", "40 bytes for its header"); short.Got != 140 || short.Want != 139 {
					t.Errorf("the finding has %d bytes in the room for %d", short.Got, short.Want)
				}
			})
		})
	}
}
