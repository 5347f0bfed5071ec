package uverbs_test

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// roceKernel is a host whose handling of RoCE addresses is under test. The same
// checks run on Linux and on the simulator, which must agree.
type roceKernel struct {
	*testing.T
	pd                        *uverbs.PD
	cq                        *uverbs.CQ
	neighbour                 netip.Addr // a live IPv4 address in the port's /24
	addAddress, removeAddress func(netip.Prefix) error
}

func TestSimulatedRoCEAddressing(t *testing.T) {
	graph, _ := topo.RoCE(2)
	fabric := simtest.NewWith(t, sim.Config{Topology: graph})
	nic, err := fabric.Host(0).Interface(1)
	k := roceKernel{T: t, neighbour: fabric.Host(1).Addr()}
	k.ok(err)
	k.addAddress, k.removeAddress = nic.AddAddr, func(p netip.Prefix) error { return nic.RemoveAddr(p.Addr()) }
	k.run(fabric.Host(0), "")
}

func (k *roceKernel) ok(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *roceKernel) run(h host.Host, device string) {
	dev, err := uverbs.Open(h, device)
	k.ok(err)
	defer dev.Close()
	k.pd, err = dev.AllocPD()
	k.ok(err)
	k.cq, err = dev.CreateCQ(uverbs.CQConfig{})
	k.ok(err)
	k.routeSetsHopLimit()
	k.unreachablePeers()
	k.usedSlotIsKept()
}

// index returns the RoCE v2 entry that fits, or -1.
func (k *roceKernel) index(fits func(netip.Addr) bool) int {
	table, err := k.pd.Device().GIDs(1)
	k.ok(err)
	i := slices.IndexFunc(table, func(e uverbs.GIDEntry) bool { return e.Type == ib.GIDRoCEv2 && fits(e.GID.Addr()) })
	if i < 0 {
		return -1
	}
	return table[i].Index
}

func (k *roceKernel) connect(index int, to netip.Addr) (*uverbs.QP, error) {
	qp, err := k.pd.CreateQP(uverbs.QPConfig{SendCQ: k.cq, GIDIndex: &index})
	k.ok(err)
	return qp, qp.Connect(uverbs.Endpoint{GID: ib.GIDFromAddr(to), QPN: 0x123}, uverbs.ConnectConfig{HopLimit: 1})
}

// inSubnet returns another address in the neighbour's /24.
func (k *roceKernel) inSubnet(last byte) netip.Addr {
	a := k.neighbour.As4()
	a[3] = last
	return netip.AddrFrom4(a)
}

func (k *roceKernel) routeSetsHopLimit() {
	qp, err := k.connect(k.index(netip.Addr.Is4), k.neighbour)
	k.ok(err)
	attrs, err := qp.Query()
	if k.ok(err); attrs.Address.HopLimit != 64 {
		k.Errorf("a QP that asked for hop limit 1 has %d, want the route's 64", attrs.Address.HopLimit)
	}
}

func (k *roceKernel) unreachablePeers() {
	v4, v6 := k.index(netip.Addr.Is4), k.index(func(a netip.Addr) bool { return a.Is6() && a.IsGlobalUnicast() })
	for _, tc := range []struct {
		from int
		to   netip.Addr
		want syscall.Errno
	}{
		{v4, k.inSubnet(99), syscall.ETIMEDOUT},
		{v4, netip.MustParseAddr("198.51.100.1"), syscall.ETIMEDOUT}, // with no route, IPv4 tries the link
		{v6, netip.MustParseAddr("2001:db8:ffff::1"), syscall.ENETUNREACH},
	} {
		_, err := k.connect(tc.from, tc.to)
		if _, explained := errors.AsType[*uverbs.RouteError](err); !explained || !errors.Is(err, tc.want) {
			k.Errorf("connecting to %v gave %v, want a RouteError and %v", tc.to, err, tc.want)
		}
	}
}

func (k *roceKernel) usedSlotIsKept() {
	address := netip.PrefixFrom(k.inSubnet(77), 24)
	where := func() int { return k.index(func(a netip.Addr) bool { return a == address.Addr() }) }
	// Linux changes the table a little after the address.
	change := func(do func(netip.Prefix) error, present bool) int {
		for k.ok(do(address)); (where() >= 0) != present; {
			_, err := k.pd.Device().NextEvent(k.Context())
			k.ok(err)
		}
		return where()
	}
	first := change(k.addAddress, true)
	defer change(k.removeAddress, false)
	_, err := k.connect(first, k.neighbour)
	k.ok(err)
	change(k.removeAddress, false)
	if second := change(k.addAddress, true); second == first {
		k.Errorf("the address came back at index %d, which a QP still uses", first)
	}
}
