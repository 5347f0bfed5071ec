// Package snapshot reads an InfiniBand subnet once, and keeps what it held: nodes,
// links, port state, counters, forwarding, SL-to-VL and P_Key tables, and managers.
//
// [Read] takes a [Snapshot] and changes nothing in the fabric. [Snapshot.Write]
// saves one, and [Load] opens one, or a topology in its place. [Snapshot.Routes]
// follows the forwarding tables with no further request. Package check judges
// what they hold.
package snapshot

import (
	"iter"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Snapshot is a subnet at one time. It is plain data, and holds no M_Key or SM_Key.
type Snapshot struct {
	Taken time.Time
	Graph *topo.Graph
	// Local is the port through which the subnet was read. It is nil if the
	// snapshot stands for a topology, and so holds only its Graph.
	Local *topo.Port

	// Nodes has an entry for each node of the graph, and Ports for each port that
	// answered. Of an adapter, only the ports in this subnet are asked.
	Nodes map[*topo.Node]*Node
	Ports map[*topo.Port]*Port
	// Flaws lists what could not be read, but for counters.
	Flaws []topo.Flaw

	// Host is the machine that took the snapshot, or nil. [Read] leaves it to its caller.
	Host *hoststate.Host
}

// OfHost returns the snapshot of a host that has no subnet to read, as on RoCE.
// Its Graph is empty, and its Local is nil.
func OfHost(h *hoststate.Host, taken time.Time) *Snapshot {
	s := newSnapshot(&topo.Graph{})
	s.Taken, s.Host = taken, h
	return s
}

// Node is what a node holds beyond its [topo.Node].
type Node struct {
	// Firmware is a version such as 20.39.1002, and Board the vendor's name (PSID)
	// for the hardware that it is for. Both are empty if the node does not tell.
	Firmware, Board string

	// Forwarding is a switch's out-port for each LID, or nil if it was not read.
	Forwarding []ib.Port
	// PathSLs is, by destination LID, the SL that the SA gives to paths from this
	// switch's hosts. It is read only where the routes could form a credit loop.
	PathSLs []ib.SL
}

// Port is what a port holds beyond its [topo.Port].
type Port struct {
	Info               mad.PortInfo
	Supported, Enabled inspect.Rates

	// PKeys lists the keys of an adapter's port, and of a switch's port that
	// enforces them on an adapter. It is nil if they were not read.
	PKeys []ib.PKey
	// SLtoVL holds the tables for packets that leave by this port, by the port
	// that they came in by, which is 0 on an adapter. A linked port has one table,
	// or one for each linked port where the routes could form a credit loop.
	SLtoVL map[ib.Port]mad.SLtoVLMappingTable
	// Manager is the subnet manager that answered on this port, or nil.
	Manager *mad.SMInfo
	// SAError is set on a master whose SA failed a request from the local port.
	SAError string

	// Counters is the latest reading and Earlier the one before it. Each is nil
	// until it has been tried, and has Err if it failed.
	Counters, Earlier *inspect.Reading
	// Tick is the unit of XmitWait in nanoseconds. It is read only where that counter
	// moved. If the port does not tell, it is the shortest that the link can have.
	Tick float64

	// Behind names a far end that is not in the graph as this port's peer. It comes
	// from the SA if that end was silent, or from a second try if the link flapped.
	Behind *FarEnd
}

// FarEnd names the port at the other end of a link.
type FarEnd struct {
	GUID        ib.GUID `json:"guid"` // of its node
	Description string  `json:"description"`
	Port        ib.Port `json:"port"`
}

// All yields the ports that answered, in the graph's order.
func (s *Snapshot) All() iter.Seq2[*topo.Port, *Port] {
	return func(yield func(*topo.Port, *Port) bool) {
		for _, n := range s.Graph.Nodes {
			for i := range n.Ports {
				at := &n.Ports[i]
				if p := s.Ports[at]; p != nil && !yield(at, p) {
					return
				}
			}
		}
	}
}

// State returns a port's state, or zero if it did not answer.
func (s *Snapshot) State(at *topo.Port) ib.PortState {
	if p := s.Ports[at]; p != nil {
		return p.Info.State
	}
	return 0
}

// Moved returns how far the counters moved between the two readings, and in what
// time. The time is zero unless both readings succeeded.
func (p *Port) Moved() (inspect.Reading, time.Duration) {
	if p.Counters == nil || p.Earlier == nil || p.Counters.Err != nil || p.Earlier.Err != nil {
		return inspect.Reading{}, 0
	}
	return p.Counters.Since(*p.Earlier), max(p.Counters.At.Sub(p.Earlier.At), 0)
}

func newSnapshot(g *topo.Graph) *Snapshot {
	s := &Snapshot{Graph: g, Nodes: make(map[*topo.Node]*Node, len(g.Nodes)), Ports: map[*topo.Port]*Port{}}
	for _, n := range g.Nodes {
		s.Nodes[n] = new(Node)
	}
	return s
}
