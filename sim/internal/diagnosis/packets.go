package diagnosis

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/framing"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// header is a packet without its payload.
type header struct {
	wire.Packet
	length int
}

func headerOf(p *wire.Packet) header { return header{p.Header(), len(p.Payload)} }

const packetsKept = 16

// recentPackets is the last packets that left their first port, or were dropped.
type recentPackets struct {
	count int
	steps [packetsKept]struct {
		header
		time    time.Duration
		port    *fabric.Port
		dropped fabric.Reason
		mad     [mad.Size]byte
	}
}

func (t *recentPackets) add(now time.Duration, port *fabric.Port, p *wire.Packet, dropped fabric.Reason) {
	s := &t.steps[t.count%packetsKept]
	t.count++
	p.CopyHeader(&s.Packet) // in place, since every packet comes here
	s.length = len(p.Payload)
	s.time, s.port, s.dropped = now, port, dropped
	if isManagement(p.DestQP) {
		copy(s.mad[:], p.Payload)
	}
}

// Packets describes the last packets that were sent or dropped, oldest first.
func (r *Recorder) Packets() (lines []string) {
	for i := max(0, r.packets.count-packetsKept); i < r.packets.count; i++ {
		s := &r.packets.steps[i%packetsKept]
		p := s.Packet
		copy(p.Resize(s.length), s.mad[:])
		verb, why := "sent", ""
		if s.dropped != 0 {
			verb, why = "dropped", fmt.Sprintf(" (%v)", s.dropped)
		}
		lines = append(lines, fmt.Sprintf("%v %v %s %v%s", s.time-r.start, r.GraphPort(s.port), verb, framing.Frame(&p), why))
	}
	return lines
}
