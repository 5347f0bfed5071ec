// Package fabric is the simulated network: nodes, ports, links and switches.
//
// A packet's route is transmit.go (a port asks arbiter.go for a VL, takes a
// packet from its queue or its adapter, and spends credits), link.go (the cable,
// with tap.go and fault.go), and then switch.go or, at the end, receive.go.
//
// A switch stores a whole packet and queues it at the output, but the packet
// keeps its credits in the input's buffer until it leaves. That is how
// congestion spreads backwards, one VL at a time.
//
// Everything here runs under the clock's lock.
package fabric

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Fabric is a set of nodes and the links between them.
type Fabric struct {
	Clock   *clock.Clock
	Packets wire.Pool
	Nodes   []*Node
	// Overflowed says that a full buffer has cost a packet.
	Overflowed bool

	// Fault, unless nil, decides the fate of each packet that enters a link,
	// after the taps have seen it.
	Fault func(Crossing) Verdict
	// OnSend, unless nil, hears of every packet that enters its first link.
	OnSend func(*Port, *wire.Packet)
	// OnDrop, unless nil, hears of every packet that is discarded.
	OnDrop func(Drop)
	// OnMAD, unless nil, hears of every MAD as it is sent.
	OnMAD func(*wire.Packet)
	// Edits counts the changes to what a subnet manager reads, of which no trap tells it.
	Edits int

	taps         []*tap
	linkWatchers []*func()
	sparePorts   []Port
	spare        *transit
	patrol       patrol
}

// New returns a fabric with no nodes.
func New(c *clock.Clock) *Fabric {
	f := &Fabric{Clock: c}
	f.patrol.Fire = f.patrol.visit
	return f
}

// WatchLinks calls changed whenever a link goes up or down, until remove is called.
func (f *Fabric) WatchLinks(changed func()) (remove func()) {
	f.linkWatchers = append(f.linkWatchers, &changed)
	return func() {
		f.linkWatchers = slices.DeleteFunc(f.linkWatchers, func(w *func()) bool { return w == &changed })
	}
}

// NodeConfig describes a node. Only Type, GUID and Ports are needed.
type NodeConfig struct {
	Type        ib.NodeType
	GUID        ib.GUID
	SystemGUID  ib.GUID // zero means GUID
	Description string
	VendorID    uint32
	DeviceID    uint16
	Ports       int // not counting a switch's port 0
	LinkLayer   ib.LinkLayer

	// EnhancedPort0 gives a switch's own port the tables of an adapter's.
	EnhancedPort0 bool
}

// Version is a firmware's version.
type Version struct{ Major, Minor, Patch uint16 }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%04d", v.Major, v.Minor, v.Patch) }

var usualFirmware = Version{20, 39, 1002}

// BoardID is the PSID of every node.
const BoardID = "DOORBELL_SIM"

// Node is an adapter, a switch or a router.
type Node struct {
	Fabric     *Fabric
	Index      int     // in Fabric.Nodes
	Switch     *Switch // nil unless the node is one
	ports      []Port
	forwarding Switch // what Switch points to
	NodeConfig
	Health Health
	// Firmware is the version that the node runs.
	Firmware Version
}

// AddNode adds a node with no links. An adapter's port n has the node's GUID
// plus n, and a switch's port 0 the node's own, until GUIDs[0] is changed.
func (f *Fabric) AddNode(config NodeConfig) *Node {
	n := &Node{NodeConfig: config, Firmware: usualFirmware, Fabric: f, Index: len(f.Nodes)}
	if n.SystemGUID == 0 {
		n.SystemGUID = n.GUID
	}
	if n.LinkLayer == ib.LinkUnspecified {
		n.LinkLayer = ib.InfiniBand
	}
	if n.Type == ib.Switch {
		n.Switch = &n.forwarding
	}
	first := int(n.firstPort())
	n.ports = f.newPorts(n.Ports + 1 - first)
	for i := range n.ports {
		n.ports[i].init(n, ib.Port(first+i))
	}
	f.Nodes = append(f.Nodes, n)
	return n
}

// newPorts takes those of a large fabric from large blocks, which Go aligns with cache lines.
func (f *Fabric) newPorts(n int) (ports []Port) {
	const largest = 512
	if len(f.sparePorts) < n {
		f.sparePorts = make([]Port, max(n, min(len(f.Nodes), largest)))
	}
	ports, f.sparePorts = f.sparePorts[:n:n], f.sparePorts[n:]
	return ports
}

func (n *Node) firstPort() ib.Port {
	if n.Switch != nil {
		return 0
	}
	return 1
}

// Port returns the port of that number, or nil if there is none.
func (n *Node) Port(number ib.Port) *Port {
	if i := int(number) - int(n.firstPort()); i >= 0 && i < len(n.ports) {
		return &n.ports[i]
	}
	return nil
}

// AllPorts yields the node's ports in order, a switch's port 0 included.
func (n *Node) AllPorts(yield func(*Port) bool) {
	for i := range n.ports {
		if !yield(&n.ports[i]) {
			return
		}
	}
}

// Requester returns the name of one of the node's queue pairs.
func (n *Node) Requester(qpn ib.QPN) wire.Requester {
	return wire.Requester{Node: uint32(n.Index + 1), QPN: qpn}
}

func (n *Node) String() string {
	if n.Description == "" {
		return n.GUID.String()
	}
	return n.Description
}
