// Package topo describes a fabric as a graph of nodes, ports and links.
//
// A [Graph] comes from a generator ([Pair], [Star], [FatTree], [Rail], [RoCE]),
// from a file, or from walking a live fabric; the simulator builds a fabric from one.
// A Graph is plain data: any number of goroutines may read it, as long as none
// changes it.
package topo

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// maxPorts is the most ports that a node can have: 255 means "no port".
	maxPorts = 254
	// maxNodes is the most nodes that a subnet can hold, since each needs a LID.
	maxNodes = int(ib.MaxUnicastLID)
)

// Graph is a fabric. The zero value is an empty one.
type Graph struct {
	// Nodes is in the order of the file, the generator or the discovery.
	Nodes []*Node
}

// Node is an adapter, a switch or a router.
type Node struct {
	Type        ib.NodeType
	GUID        ib.GUID
	SystemGUID  ib.GUID // shared by the chips of one chassis
	VendorID    uint32
	DeviceID    uint16
	Description string // as the node gave it, so it may hold any bytes
	// Alias is the node's name in a node name map; see [Names.Apply]. No file keeps it.
	Alias string

	// EnhancedPort0 says that a switch's port 0 has QoS tables and an LMC.
	EnhancedPort0 bool

	// Ports is indexed by port number. Ports[0] of a switch is the switch
	// itself, and has its LID; on other nodes it is unused.
	Ports []Port
}

// Port is one port of a node, linked or not.
type Port struct {
	Node   *Node
	Peer   *Port // the other end of the link, or nil
	Number ib.Port
	Layer  ib.LinkLayer

	// GUID is the port's GUID. All ports of a switch have that of port 0.
	GUID ib.GUID
	// LID and LMC are as last seen. They are zero before a subnet manager has
	// run, and on a switch's outer ports.
	LID ib.LID
	LMC uint8

	// Width and Speed are the link's, so both ends agree. They are zero
	// without a link.
	Width ib.Width
	Speed ib.Speed
	// BestWidth and BestSpeed are what both ends support, where a file says that the
	// link runs below that, as iblinkinfo's "Could be" does. Otherwise they are zero.
	BestWidth ib.Width
	BestSpeed ib.Speed

	// Address is an Ethernet port's IP address and subnet, if it has one.
	Address netip.Prefix
	// MTU is the size of the largest IP packet of an adapter's Ethernet port. Zero means 1500.
	MTU int
}

// Link is one cable.
type Link struct{ A, B *Port }

// AddNode appends a node with unlinked InfiniBand ports 1 to ports. A switch's
// ports get the node's GUID; port n of any other node gets guid+n.
// It panics unless ports is from 0 to 254.
func (g *Graph) AddNode(kind ib.NodeType, guid ib.GUID, description string, ports int) *Node {
	if ports < 0 || ports > maxPorts {
		panic(fmt.Sprintf("topo: a node cannot have %d ports", ports))
	}
	n := &Node{Type: kind, GUID: guid, SystemGUID: guid, Description: description, Ports: make([]Port, ports+1)}
	for i := range n.Ports {
		n.Ports[i] = Port{Node: n, Number: ib.Port(i), Layer: ib.InfiniBand, GUID: guid}
		if kind != ib.Switch {
			n.Ports[i].GUID += ib.GUID(i)
		}
	}
	g.Nodes = append(g.Nodes, n)
	return n
}

// Connect links two free ports.
func Connect(a, b *Port, width ib.Width, speed ib.Speed) error {
	for _, p := range [...]*Port{a, b} {
		switch {
		case p.Number == 0:
			return fmt.Errorf("%v takes no cable", p)
		case p.Peer != nil:
			return fmt.Errorf("%v is already linked to %v", p, p.Peer)
		}
	}
	if a == b {
		return fmt.Errorf("%v is linked to itself", a)
	}
	join(a, b, width, speed)
	return nil
}

func join(a, b *Port, width ib.Width, speed ib.Speed) {
	a.Peer, a.Width, a.Speed = b, width, speed
	b.Peer, b.Width, b.Speed = a, width, speed
}

// OfType yields the nodes of one type, in order.
func (g *Graph) OfType(kind ib.NodeType) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for _, n := range g.Nodes {
			if n.Type == kind && !yield(n) {
				return
			}
		}
	}
}

// Links yields each link once, with A the end that comes first in the graph.
func (g *Graph) Links() iter.Seq[Link] {
	return func(yield func(Link) bool) {
		done := make(map[*Node]bool, len(g.Nodes))
		for _, n := range g.Nodes {
			for p := range n.Linked() {
				seen := done[p.Peer.Node] || p.Peer.Node == n && p.Peer.Number < p.Number
				if !seen && !yield(Link{p, p.Peer}) {
					return
				}
			}
			done[n] = true
		}
	}
}

// Size counts what a graph holds.
type Size struct{ Adapters, Switches, Routers, Links int }

func (s Size) String() string {
	text := count(s.Adapters, "adapter", "adapters") + ", " + count(s.Switches, "switch", "switches")
	if s.Routers > 0 {
		text += ", " + count(s.Routers, "router", "routers")
	}
	return text + ", " + count(s.Links, "link", "links")
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// Size counts the nodes and links.
func (g *Graph) Size() Size {
	var s Size
	for _, n := range g.Nodes {
		switch n.Type {
		case ib.Switch:
			s.Switches++
		case ib.Router:
			s.Routers++
		default:
			s.Adapters++
		}
		for range n.Linked() {
			s.Links++
		}
	}
	s.Links /= 2
	return s
}

// NumPorts returns the number of ports that take a cable.
func (n *Node) NumPorts() int { return len(n.Ports) - 1 }

// Port returns the port of that number, or nil if the node has none.
func (n *Node) Port(number ib.Port) *Port {
	if int(number) >= len(n.Ports) || number == 0 && n.Type != ib.Switch {
		return nil
	}
	return &n.Ports[number]
}

// Linked yields the ports that have a link, in order.
func (n *Node) Linked() iter.Seq[*Port] {
	return func(yield func(*Port) bool) {
		for i := range n.Ports {
			if p := &n.Ports[i]; p.Peer != nil && !yield(p) {
				return
			}
		}
	}
}

// Name returns what to call the node: its alias, or else its description.
func (n *Node) Name() string { return cmp.Or(n.Alias, n.Description) }

// String gives the node's name in quotes, or else its GUID.
func (n *Node) String() string {
	if n.Name() == "" {
		return n.GUID.String()
	}
	return fmt.Sprintf("%q", n.Name())
}

// Addressed returns the port whose LID reaches p: port 0 on a switch, else p.
func (p *Port) Addressed() *Port {
	if p.Node.Type == ib.Switch {
		return &p.Node.Ports[0]
	}
	return p
}

func (p *Port) String() string { return fmt.Sprintf("%v port %d", p.Node, p.Number) }

// parseNodeID reads ibnetdiscover's name for a node, such as S-0002c90200493108.
func parseNodeID(id string) (ib.NodeType, ib.GUID, bool) {
	if len(id) != len("S-")+16 || id[1] != '-' {
		return 0, 0, false
	}
	guid, err := ib.ParseGUID(id[2:])
	for kind, names := range spellings {
		if strings.EqualFold(names.letter, id[:1]) {
			return kind, guid, err == nil
		}
	}
	return 0, 0, false
}

// spellings is how ibnetdiscover writes each type of node.
var spellings = map[ib.NodeType]struct{ letter, record, guidKey, short string }{
	ib.CA:     {"H", "Ca", "caguid", "CA"},
	ib.Switch: {"S", "Switch", "switchguid", "SW"},
	ib.Router: {"R", "Rt", "rtguid", "RT"},
}
