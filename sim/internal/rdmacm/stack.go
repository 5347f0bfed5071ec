// Package rdmacm is Linux's rdma_cm and its device node: IP addresses and port
// numbers on top of package ibcm, with paths and multicast groups from the SA.
//
// On InfiniBand each port acts as if it had an IPoIB interface in each of its
// partitions, all with the same addresses. Neighbours are looked up in a table:
// IPoIB's own traffic is not modelled. AF_IB addresses are refused.
package rdmacm

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const miscMajor, minor = 10, 121

// Network is what the machines of one fabric share. The zero value has none.
type Network struct {
	links  map[*fabric.Port]*link
	owners map[netip.Addr]*link // on InfiniBand
}

// Address gives an InfiniBand port an address. As on RoCE, an IPv4 one brings an IPv6 one with it.
func (n *Network) Address(port *fabric.Port, address netip.Prefix) {
	l := n.link(port)
	l.addresses, n.owners[address.Addr()] = append(l.addresses, address), l
	if address.Addr().Is4() {
		n.Address(port, ethernet.Companion(address))
	}
}

// Addresses returns a copy of the addresses of a host's port, on InfiniBand or Ethernet.
func (n *Network) Addresses(port *fabric.Port) []netip.Prefix {
	if nic := ethernet.Of(port); nic != nil {
		return slices.Clone(nic.Addresses())
	}
	if l := n.links[port]; l != nil {
		return slices.Clone(l.addresses)
	}
	return nil
}

func (n *Network) link(port *fabric.Port) *link {
	if n.links == nil {
		n.links, n.owners = map[*fabric.Port]*link{}, map[netip.Addr]*link{}
	}
	if n.links[port] == nil {
		n.links[port] = &link{Port: port, network: n, cm: ibcm.New(port)}
	}
	return n.links[port]
}

// Stack is one machine's rdma_cm.
type Stack struct {
	network *Network
	clock   *clock.Clock
	ports   []port

	loopbackAttached bool

	lastNumber uint32
	ids        map[uint32]*id
	members    map[uint32]*member
	bound      map[portNumber][]*id
}

// port is a link as one machine has it. An adapter may be in more than one.
type port struct {
	*link
	deviceIndex uint32
	nodeGUID    ib.GUID // as the host knows it
}

// Install gives a kernel its rdma_cm node.
func (n *Network) Install(k *kernel.Kernel, c *clock.Clock) *Stack {
	s := &Stack{network: n, clock: c}
	k.AddNode(kernel.Node{Path: "/dev/infiniband/rdma_cm", Major: miscMajor, Minor: minor, Open: s.open})
	k.Sysfs().Lazily(func(root *kernel.Dir) {
		dir := root.Dir("class/misc/rdma_cm")
		dir.Text("abi_version", fmt.Sprint(abi.CMABIVersion))
		dir.Text("dev", fmt.Sprint(miscMajor, ":", minor))
	})
	return s
}

// AddDevice lets the machine connect through a device, its index-th.
func (s *Stack) AddDevice(device *kernel.Device, index int) {
	for p := range device.Ports {
		at := port{s.network.link(p), uint32(index), device.Identity.NodeGUID}
		if len(at.cm.Services) == 0 { // its own host is the first machine to take it
			at.rail = at.deviceIndex
		}
		s.ports = append(s.ports, at)
		at.cm.Services = append(at.cm.Services, func(c *ibcm.Conn, request ibcm.Parameters) ibcm.Verdict { return s.requested(at, c, request) })
	}
	device.WatchPorts(func(p *fabric.Port, change fabric.Change) { s.network.link(p).changed(change) })
	device.Health().Watch(func(fabric.Condition) { s.evict() })
}

// AttachLoopback makes lo the interface of the first adapter, which is this
// device: binding to a loopback address chooses it, where Linux chooses none.
// Libraries find devices through the machine's interfaces, and the login
// node of a run has none for its adapters.
func (s *Stack) AttachLoopback(first *kernel.Device) {
	s.loopbackAttached, first.Interface = true, "lo"
}

func (s *Stack) nextNumber() uint32 {
	if s.ids == nil {
		s.ids, s.members, s.bound = map[uint32]*id{}, map[uint32]*member{}, map[portNumber][]*id{}
	}
	s.lastNumber++
	return s.lastNumber - 1
}
