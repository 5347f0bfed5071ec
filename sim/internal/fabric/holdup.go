package fabric

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Lane is one data VL of a port's output.
type Lane struct {
	Port *Port
	VL   ib.VL
}

// HoldUp is a lane on which packets wait, and will until a table is changed or
// their lifetime ends. Congestion that drains is none.
type HoldUp struct {
	Lane
	// Root is the lane with no weight that is behind it, which may be Lane
	// itself. It is zero in a credit loop.
	Root Lane
}

// Follow walks the forwarding tables from an adapter's port to a LID. It returns
// the first hold-up on the way, or else the port at the end; or neither, if
// packets are dropped before.
func (p *Port) Follow(dlid ib.LID, sl ib.SL) (*HoldUp, *Port) {
	const longestPath = 64
	in := ib.Port(0)
	for range longestPath {
		lane := Lane{p, p.vl(in, sl)}
		if p.refusal(lane.VL) != 0 || p.Peer == nil {
			break
		}
		if root, blocked := lane.blocked(map[Lane]blockage{}); blocked {
			return &HoldUp{lane, root}, nil
		}
		s := p.Peer.Node.Switch
		if s == nil {
			return nil, p.Peer
		}
		if int(dlid) >= len(s.Linear) {
			break
		}
		in, p = p.Peer.Number, p.Peer.Node.Port(s.Linear[dlid])
		if p == nil {
			break
		}
	}
	return nil, nil
}

type blockage struct {
	root    Lane
	blocked bool
}

// blocked reports whether a lane has no weight, or has lent its credits to
// packets that are themselves on blocked lanes.
func (l Lane) blocked(known map[Lane]blockage) (root Lane, blocked bool) {
	p := l.Port
	if b, seen := known[l]; seen {
		return b.root, b.blocked
	}
	if !p.Arbiter.Serves(l.VL) {
		return l, true
	}
	if p.Peer == nil {
		return root, false
	}
	needed := blocks(wire.MaxSize)
	if head := p.lanes[l.VL].head; head != nil {
		needed = blocks(head.size)
	}
	if p.credits(l.VL) >= needed {
		return root, false
	}
	known[l] = blockage{blocked: true} // whoever comes back here has found a loop
	attainable := p.buffer
	for out := range p.Peer.Node.AllPorts {
		for vl := range ib.VL(DataVLs) {
			next := Lane{out, vl}
			held := next.creditsOf(l)
			if held == 0 {
				continue
			}
			if behind, blocked := next.blocked(known); blocked {
				attainable, root = attainable-held, behind
			}
		}
	}
	known[l] = blockage{root, attainable < needed}
	return root, attainable < needed
}

// creditsOf returns how many of another lane's credits wait in this one's queue.
func (l Lane) creditsOf(from Lane) (credits int) {
	for t := l.Port.lanes[l.VL].head; t != nil; t = t.next {
		if t.from == from.Port && t.vl == from.VL && t.epoch == from.Port.epoch {
			credits += t.credits
		}
	}
	return credits
}
