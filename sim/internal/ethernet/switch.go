package ethernet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// forward is the work of each of a segment's switches. A frame takes a shortest
// path, and one flow always the same.
func (s *segment) forward(in *fabric.Port, p *wire.Packet) (out fabric.PortSet, _ fabric.Reason) {
	if isGroup(p.DstMAC) {
		return s.flood(in, s.byMAC[p.SrcMAC].Port.Peer.Node), 0
	}
	to := s.byMAC[p.DstMAC]
	if to == nil {
		return out, fabric.UnknownMAC
	}
	next := to.Port.Peer
	if next.Node != in.Node {
		next = s.towards(in.Node, next.Node, int(p.SrcPort))
	}
	if next == nil {
		return out, fabric.Unroutable
	}
	out.Add(next.Number)
	return out, 0
}

// flood sends a multicast to every station, along a tree from its first switch.
// Adapters leave out the groups that they do not want.
func (s *segment) flood(in *fabric.Port, root *fabric.Node) (out fabric.PortSet) {
	for p := range in.Node.AllPorts {
		if p != in && isUp(p) && (!s.switches[p.Peer.Node] || s.towards(p.Peer.Node, root, 0) == p.Peer) {
			out.Add(p.Number)
		}
	}
	return out
}

// towards returns a port of one switch that leads closer to another, or nil.
func (s *segment) towards(from, to *fabric.Node, flow int) *fabric.Port {
	distance := s.distancesTo(to)
	closer := make([]*fabric.Port, 0, 64)
	for p := range from.AllPorts {
		if !isUp(p) {
			continue
		}
		if d, reached := distance[p.Peer.Node]; reached && d < distance[from] {
			closer = append(closer, p)
		}
	}
	if len(closer) == 0 {
		return nil
	}
	return closer[flow%len(closer)]
}

func (s *segment) distancesTo(root *fabric.Node) map[*fabric.Node]int {
	if known := s.distances[root]; known != nil {
		return known
	}
	distance := map[*fabric.Node]int{root: 0}
	for queue := []*fabric.Node{root}; len(queue) > 0; queue = queue[1:] {
		for p := range queue[0].AllPorts {
			if !isUp(p) || !s.switches[p.Peer.Node] {
				continue
			}
			if _, seen := distance[p.Peer.Node]; !seen {
				distance[p.Peer.Node] = distance[queue[0]] + 1
				queue = append(queue, p.Peer.Node)
			}
		}
	}
	s.distances[root] = distance
	return distance
}

// connects reports whether frames pass between two of the segment's stations.
func (s *segment) connects(a, b *fabric.Port) bool {
	if !isUp(a) || !isUp(b) {
		return false
	}
	if a.Peer == b {
		return true
	}
	_, reached := s.distancesTo(b.Peer.Node)[a.Peer.Node]
	return reached
}

func isUp(p *fabric.Port) bool { return p.Link != nil && p.Link.Up() }
