package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Packets chooses the packets that a fault strikes. Each field that is set must
// fit, so the zero value is every packet.
//
// Without a port, a packet meets the fault once, on the first link that it
// enters: a rate is then end to end, whatever the path. A packet that a port
// sends to itself enters no link.
type Packets struct {
	// From and To are the ports that send and receive the packet on one link.
	// Link is either of them. All come from [Fabric.Topology].
	From, To, Link *topo.Port
	// Traffic tells data from management.
	Traffic Traffic
	// SrcQP and DestQP are the queue pairs that send and receive it.
	SrcQP, DestQP ib.QPN
	// Opcodes lists whole opcodes, such as packet.UC|packet.SendOnly.
	Opcodes []packet.Opcode
	// MinSize and MaxSize bound the payload, in bytes.
	MinSize, MaxSize int
	// Match has the last word. As with [Fabric.Tap], it must not call the fabric.
	Match func(Crossing) bool
}

// Traffic is a class of packets.
type Traffic uint8

// The classes.
const (
	AllTraffic        Traffic = iota
	DataTraffic               // between the queue pairs of programs
	ManagementTraffic         // MADs, which go to QP 0 and QP 1
)

// Drop loses packets on the cable. No port counts them as errors.
func Drop(which Packets) Fault { return which.fault("drop", fabric.Verdict{Drop: true}) }

// Corrupt damages packets. The next port finds the CRC wrong, discards the
// packet and counts a receive error and a symbol error.
func Corrupt(which Packets) Fault { return which.fault("corrupt", fabric.Verdict{Corrupt: true}) }

// Duplicate delivers packets twice.
func Duplicate(which Packets) Fault {
	return which.fault("duplicate", fabric.Verdict{Duplicate: true})
}

// Delay makes packets late. Those behind them on the link wait, so order is kept.
func Delay(which Packets, by time.Duration) Fault {
	return which.fault("delay", fabric.Verdict{Hold: by}).requireTime("the delay", by)
}

// Reorder makes each packet late by a random time, of at most within, and lets
// those behind it overtake.
func Reorder(which Packets, within time.Duration) Fault {
	return which.fault("reorder", fabric.Verdict{Delay: within}).requireTime("the delay", within)
}

func (p Packets) fault(name string, verdict fabric.Verdict) Fault {
	p.Opcodes = slices.Clone(p.Opcodes)
	return repeatingFault(name, func(f *Fabric) (fault.Effect, error) {
		p := p // one Fault may be injected into several fabrics
		err := p.resolve(f)
		return fault.Packets(func(c fabric.Crossing) bool { return p.isAt(f, c) && p.matches(f, c) }, verdict), err
	})
}

// resolve checks the fields, and points each port at the topology's own, since a caller may pass a copy.
func (p *Packets) resolve(f *Fabric) error {
	for _, port := range []**topo.Port{&p.From, &p.To, &p.Link} {
		if *port == nil {
			continue
		}
		cabled, err := f.cabledPort(*port)
		if err != nil {
			return err
		}
		*port = f.graphPort(cabled)
	}
	switch {
	case p.Link != nil && (p.From != nil || p.To != nil):
		return errors.New("a link means both directions; give it, or the ports from and to")
	case p.From != nil && p.To != nil && p.From.Peer != p.To:
		return fmt.Errorf("%v and %v are not the ends of one link", p.From, p.To)
	case p.Traffic > ManagementTraffic:
		return fmt.Errorf("there is no traffic class %d", p.Traffic)
	case max(p.SrcQP, p.DestQP) > ib.MulticastQPN:
		return fmt.Errorf("a QP number has 24 bits, and %#x has more", uint32(max(p.SrcQP, p.DestQP)))
	case min(p.MinSize, p.MaxSize) < 0 || p.MaxSize != 0 && p.MaxSize < p.MinSize:
		return fmt.Errorf("no payload has from %d to %d bytes", p.MinSize, p.MaxSize)
	case p.MinSize > fabric.MaxMTU.Bytes():
		return fmt.Errorf("a packet carries at most %d bytes, never %d", fabric.MaxMTU.Bytes(), p.MinSize)
	}
	return nil
}

func (p *Packets) matches(f *Fabric, c fabric.Crossing) bool {
	size := len(c.Packet.Payload)
	return (p.Traffic == AllTraffic || (p.Traffic == ManagementTraffic) == (c.Packet.DestQP <= 1)) &&
		(p.SrcQP == 0 || p.SrcQP == wire.Number(c.Packet.SrcQP)) &&
		(p.DestQP == 0 || p.DestQP == wire.Number(c.Packet.DestQP)) &&
		(len(p.Opcodes) == 0 || slices.Contains(p.Opcodes, packet.Opcode(c.Packet.Opcode))) &&
		size >= p.MinSize && (p.MaxSize == 0 || size <= p.MaxSize) &&
		(p.Match == nil || p.Match(f.crossing(c)))
}

func (p *Packets) isAt(f *Fabric, c fabric.Crossing) bool {
	switch {
	case p.Link != nil:
		return f.graphPort(c.From) == p.Link || f.graphPort(c.To) == p.Link
	case p.From != nil:
		return f.graphPort(c.From) == p.From
	case p.To != nil:
		return f.graphPort(c.To) == p.To
	}
	return c.First
}
