package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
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
	// SrcQP and DestQP are the queue pairs that send and receive it. Each host
	// numbers its own.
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

// packetFault is a fault on packets, with its ports looked up.
type packetFault struct {
	*Injection
	which          Packets
	from, to, link *fabric.Port
	verdict        fabric.Verdict
	struckSMP      bool
}

func (p Packets) fault(name string, verdict fabric.Verdict) Fault {
	p.Opcodes = slices.Clone(p.Opcodes)
	return repeatingFault(name, func(in *Injection) (effect, error) {
		pf := &packetFault{Injection: in, which: p, verdict: verdict}
		if err := pf.resolve(); err != nil {
			return nil, err
		}
		return pf.begin, nil
	})
}

func (pf *packetFault) resolve() (err error) {
	p := &pf.which
	for _, end := range []struct {
		named *topo.Port
		found **fabric.Port
	}{{p.From, &pf.from}, {p.To, &pf.to}, {p.Link, &pf.link}} {
		if end.named == nil {
			continue
		}
		if *end.found, err = pf.fabric.cabledPort(end.named); err != nil {
			return err
		}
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

func (pf *packetFault) begin() (end func()) {
	f := pf.fabric
	remove := enlist(&f.faults.packets, pf)
	f.network.Fault = f.judge
	return func() {
		if remove(); len(f.faults.packets) == 0 {
			f.network.Fault = nil
		}
		if pf.struckSMP {
			f.managers.Recheck()
		}
	}
}

// judge shows a packet to every fault, so that each counts as if it were alone.
func (f *Fabric) judge(c fabric.Crossing) (v fabric.Verdict) {
	for _, pf := range f.faults.packets {
		if pf.spent() || !pf.matches(c) || !pf.strikes() {
			continue
		}
		pf.struckSMP = pf.struckSMP || c.Packet.DestQP == 0
		v.Drop = v.Drop || pf.verdict.Drop
		v.Corrupt = v.Corrupt || pf.verdict.Corrupt
		v.Duplicate = v.Duplicate || pf.verdict.Duplicate
		v.Hold += pf.verdict.Hold
		if within := pf.verdict.Delay; within != 0 {
			v.Delay += 1 + time.Duration(pf.rand.Int64N(int64(within)))
		}
	}
	return v
}

func (pf *packetFault) matches(c fabric.Crossing) bool {
	p, size := &pf.which, len(c.Packet.Payload)
	return pf.isAt(c) &&
		(p.Traffic == AllTraffic || (p.Traffic == ManagementTraffic) == (c.Packet.DestQP <= 1)) &&
		(p.SrcQP == 0 || p.SrcQP == c.Packet.SrcQP) &&
		(p.DestQP == 0 || p.DestQP == c.Packet.DestQP) &&
		(len(p.Opcodes) == 0 || slices.Contains(p.Opcodes, packet.Opcode(c.Packet.Opcode))) &&
		size >= p.MinSize && (p.MaxSize == 0 || size <= p.MaxSize) &&
		(p.Match == nil || p.Match(pf.fabric.crossing(c)))
}

func (pf *packetFault) isAt(c fabric.Crossing) bool {
	switch {
	case pf.link != nil:
		return c.From == pf.link || c.To == pf.link
	case pf.from != nil:
		return c.From == pf.from
	case pf.to != nil:
		return c.To == pf.to
	}
	return c.First
}

func (pf *packetFault) hasDelayed() bool { return pf.hits > 0 && pf.verdict.Hold+pf.verdict.Delay > 0 }
