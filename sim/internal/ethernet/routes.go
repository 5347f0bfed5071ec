package ethernet

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	noEdge    = -1
	outOfWay  = 1<<16 - 1 // the distance of a switch that no link leads to
	undecided = 0         // a choice that has not been worked out
)

// routes leads to one switch from each of its segment. It is made when first needed.
type routes struct {
	choice   []uint32 // an index into the segment's choices
	distance []uint16 // in working links
}

// address finds where in a segment a frame is to go, once for all its switches.
func (f *frame) address(from *Interface) {
	last := &from.lastSent
	if mac := f.packet.DstMAC; mac != last.to {
		*last = destination{to: mac, edge: noEdge}
		if to := f.network.station(mac); to != nil && to.segment == from.segment {
			last.edge, last.exit = to.edge, to.exit
		}
	}
	f.from, f.edge, f.exit = from, last.edge, last.exit
}

// destination is the switch and port that have a MAC address.
type destination struct {
	to   wire.MAC
	exit ib.Port
	edge int32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// hash returns the CRC of a packet's five-tuple. RoCE v1 has no IP header for a
// switch to read, so its MAC addresses stand in.
func (n *Network) hash(p *wire.Packet) uint32 {
	const protocolUDP, roCEv2Port = 17, 4791
	tuple := n.tuple[:0]
	if p.Framing == wire.RoCEv2 {
		tuple = append(append(tuple, p.SGID[:]...), p.DGID[:]...)
		tuple = binary.BigEndian.AppendUint64(tuple, protocolUDP<<32|uint64(p.SrcPort)<<16|roCEv2Port)
	} else {
		tuple = append(append(tuple, p.SrcMAC[:]...), p.DstMAC[:]...)
	}
	return crc32.Checksum(tuple, castagnoli)
}

// mix is SplitMix64's finaliser. A CRC is linear, so a seed alone would have each
// switch sort flows as the one before it did, and leave most links idle.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// nextHop returns the port that a frame leaves by, or why there is none. For a multicast it returns neither.
func (b *bridge) nextHop(f *frame) (*port, fabric.Reason) {
	switch {
	case b.segment == nil:
		return b.router.forward(f)
	case f.edge == b.index:
		return &b.ports[f.exit], 0
	case f.edge != noEdge:
		if out := b.towards(f.edge, b.spread(f)); out != nil {
			return out, 0
		}
		return nil, fabric.Unroutable
	case isGroup(f.packet.DstMAC):
		return nil, 0
	}
	return nil, fabric.UnknownMAC
}

// towards returns the port that a hash picks of those that lead closer to a switch, or nil.
func (b *bridge) towards(edge int32, hash uint32) *port {
	if number := pick(b.closer(edge), hash); number != 0 {
		return &b.ports[number]
	}
	return nil
}

// spread returns the switch's own hash of a frame's flow.
func (b *bridge) spread(f *frame) uint32 { return uint32(mix(b.salt + uint64(f.flow))) }

// pick returns zero if there are no ports.
func pick(ports []ib.Port, hash uint32) ib.Port {
	if len(ports) == 0 {
		return 0
	}
	return ports[uint64(hash)*uint64(len(ports))>>32]
}

func (b *bridge) closer(edge int32) []ib.Port {
	s := b.segment
	r := s.routesTo(edge)
	if r.choice[b.index] == undecided {
		r.choice[b.index] = b.decide(r)
	}
	return s.choices[r.choice[b.index]]
}

// decide lists the ports on shortest paths. A regular fabric has few different lists.
func (b *bridge) decide(r *routes) uint32 {
	s, closer := b.segment, make([]ib.Port, 0, 64)
	var set fabric.PortSet
	for _, l := range s.links[b.index] {
		if l.up && r.distance[l.to] < r.distance[b.index] {
			closer = append(closer, l.number)
			set.Add(l.number)
		}
	}
	if s.choiceOf[set] == undecided {
		s.choiceOf[set], s.choices = uint32(len(s.choices)), append(s.choices, slices.Clone(closer))
	}
	return s.choiceOf[set]
}

// trunk is a link from one switch to another, kept apart from the ports so that a search stays in the cache.
type trunk struct {
	to     int32
	number ib.Port
	up     bool
}

func (s *segment) routesTo(root int32) *routes {
	r := &s.routes[root]
	if r.choice == nil {
		s.search(root)
	}
	return r
}

func (s *segment) search(root int32) {
	distance := slices.Repeat([]uint16{outOfWay}, len(s.links))
	distance[root] = 0
	queue := append(make([]int32, 0, len(s.links)), root)
	for i := 0; i < len(queue); i++ {
		for _, l := range s.links[queue[i]] {
			if l.up && distance[l.to] == outOfWay {
				distance[l.to] = distance[queue[i]] + 1
				queue = append(queue, l.to)
			}
		}
	}
	s.routes[root] = routes{make([]uint32, len(s.links)), distance}
}

// reroute follows a link between two switches that has gone up or down. Mostly
// no distance changes, and only the farther end has another choice.
func (s *segment) reroute(p *port) {
	for _, end := range [...]*port{p, p.peer} {
		links := s.links[end.bridge.index]
		links[slices.IndexFunc(links, func(l trunk) bool { return l.number == end.Number })].up = end.up
	}
	for root := range s.routes {
		r, near, far := &s.routes[root], p.bridge, p.peer.bridge
		if r.choice == nil || r.distance[near.index] == r.distance[far.index] {
			continue
		}
		if r.distance[near.index] > r.distance[far.index] {
			near, far = far, near
		}
		r.choice[far.index] = far.decide(r)
		if r.distance[far.index]-r.distance[near.index] > 1 || len(s.choices[r.choice[far.index]]) == 0 {
			*r = routes{}
		}
	}
}

func (p *port) joinsSwitches() bool {
	return p.peer != nil && p.bridge != nil && p.bridge.segment != nil && p.peer.bridge != nil && p.peer.bridge.segment != nil
}

// reaches reports whether frames pass between two stations of one segment.
func (i *Interface) reaches(other *Interface) bool {
	if !i.port.up || !other.port.up {
		return false
	}
	return i.port.peer == other.port || i.edge != noEdge && i.segment.routesTo(other.edge).distance[i.edge] != outOfWay
}

// exits yields the ports that a packet would leave by, as far as it gets. A router changes the packet.
func (i *Interface) exits(p *wire.Packet) func(yield func(*port) bool) {
	return func(yield func(*port) bool) {
		f := &frame{network: i.network, packet: p, flow: i.network.hash(p)}
		f.address(i)
		for out := i.port; out != nil && out.up && yield(out) && out.peer.bridge != nil; {
			f.at = out.peer
			out, _ = f.at.bridge.nextHop(f)
		}
	}
}

// Route returns the ports that a RoCE v2 flow with that label leaves by, from the
// interface's own, or nil if it would not arrive. It takes the addresses that a
// queue pair would: IPv4 if both have it.
func (i *Interface) Route(to *Interface, flowLabel uint32) (ports []*fabric.Port) {
	for _, is4 := range [...]bool{true, false} {
		for _, a := range to.addresses {
			source, routed := i.Source(a.Addr())
			if a.Addr().Is4() != is4 || a.Addr().IsLinkLocalUnicast() || !routed {
				continue
			}
			index, _ := i.Find(ib.GIDFromAddr(source), ib.GIDRoCEv2)
			p := wire.Packet{DGID: ib.GIDFromAddr(a.Addr()), HopLimit: i.HopLimit}
			hop, err := i.Resolve(index, p.DGID)
			i.Address(&p, index, hop.MAC, SourcePort(flowLabel, 0, 0))
			for out := range i.exits(&p) {
				ports = append(ports, out.Port)
			}
			if err != nil || len(ports) == 0 || ports[len(ports)-1].Peer != to.Port {
				return nil
			}
			return ports
		}
	}
	return nil
}
