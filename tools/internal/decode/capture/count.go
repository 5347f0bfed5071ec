package capture

import (
	"io"
	"net"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Namer returns the name of the node with this LID or GID, or "". The other is zero.
type Namer func(ib.LID, ib.GID) string

// Summarize counts a whole capture. After an error, the report covers the frames
// before it. The namer may be nil.
func Summarize(file io.Reader, name Namer) (*Report, error) {
	c := &counter{
		name: name, paths: map[route]*path{}, current: map[streamID]*stream{}, handshakes: map[handshakeID]*handshake{},
		pausers: map[pauser]*Pauses{}, bursts: bursts{open: map[packetID]*burst{}},
	}
	for frame, err := range packet.Read(file) {
		if err != nil {
			return c.finish(), err
		}
		c.add(frame)
	}
	return c.finish(), nil
}

// counter is all that is kept of a capture while it is read.
type counter struct {
	Report
	name  Namer
	start time.Time

	paths   map[route]*path
	current map[streamID]*stream
	streams []*stream // in order of appearance
	bursts  bursts

	handshakes  map[handshakeID]*handshake
	connections []*handshake

	pausers map[pauser]*Pauses
	paused  pauseCounts
}

// pauseCounts is how many frames have paused each priority. InfiniBand's SLs have room too.
type pauseCounts [ib.MaxSL + 1]int

func (c *counter) add(frame packet.Frame) {
	if c.Frames == 0 {
		c.start = frame.Time
	}
	c.Frames++
	now := frame.Time.Sub(c.start)
	c.Seconds = max(c.Seconds, now.Seconds())

	h := frame.Headers()
	needsExtension := namesSender(h.Opcode.Transport()) || h.Opcode.Operation() == packet.Acknowledge
	switch {
	case h.Control != nil && (h.Control.Opcode == packet.Pause || h.Control.Opcode == packet.PFC):
		c.pause(h.Sender, h.Control)
	case h.Cut && (!h.RDMA || needsExtension):
		c.TooShort++
	case !h.RDMA || !h.Opcode.Known() && !h.Opcode.IsCNP():
		c.Other++
	case h.MAD != nil:
		c.manage(&h, now)
	default:
		c.transport(&h, now)
	}
}

func (c *counter) transport(h *packet.Headers, now time.Duration) {
	id := streamID{routeOf(h), h.DestQP, h.SrcQP}
	s := c.current[id]
	if s == nil {
		s = c.newStream(id)
	}
	if !h.Opcode.IsCNP() {
		s.transport = h.Opcode.Transport()
		if s.transport == packet.SRD && s.opposite == nil {
			if back := c.current[streamID{id.reversed(), id.srcQP, id.destQP}]; back != nil && back.opposite == nil {
				s.opposite, back.opposite = back, s
			}
		}
		if h.Opcode.IsResponse() {
			s.answered.note(now, h.Priority, &c.paused)
			s.answer(h.PSN)
		} else {
			if s.asked.frames == 0 && s.reliable() && s.opposite == nil && !namesSender(s.transport) {
				s.path.unpaired = append(s.path.unpaired, s)
			}
			s.asked.note(now, h.Priority, &c.paused)
		}
	}
	p := packetID{s, h.PSN, h.Opcode, h.Syndrome}
	if p.syndrome.IsACK() {
		p.syndrome = 0 // its credits change when it is sent again
	}
	if !c.bursts.join(p, now, h.Marked) {
		c.bursts.begin(p, s.classify(h), now, h.Marked)
	}
}

func (c *counter) newStream(id streamID) *stream {
	p := c.paths[id.route]
	if p == nil {
		p = &path{}
		c.paths[id.route] = p
		p.back = c.paths[id.reversed()] // itself, if the port talks to itself
		if p.back == nil {
			p.back = &path{back: p}
			c.paths[id.reversed()] = p.back
		}
	}
	s := &stream{streamID: id, path: p, shapes: map[shape]int{}}
	c.current[id] = s
	c.streams, p.streams = append(c.streams, s), append(p.streams, s)
	return s
}

type pauser struct {
	mac      [6]byte
	priority int // allPriorities for a plain pause
}

const allPriorities = -1

func (c *counter) pause(sender [6]byte, frame *packet.MACControl) {
	if frame.Opcode == packet.Pause {
		c.notePause(pauser{sender, allPriorities}, frame.Quanta[0])
	}
	for priority, quanta := range frame.Quanta {
		if frame.Enabled>>priority&1 != 0 {
			c.notePause(pauser{sender, priority}, quanta)
		}
	}
}

func (c *counter) notePause(by pauser, quanta uint16) {
	p := c.pausers[by]
	if p == nil {
		p = &Pauses{From: net.HardwareAddr(by.mac[:]).String()}
		if by.priority != allPriorities {
			p.Priority = new(by.priority)
		}
		c.pausers[by], c.Pauses = p, append(c.Pauses, p)
	}
	if quanta == 0 {
		p.Resumes++
		return
	}
	p.Pauses++
	p.Quanta += int64(quanta)
	for priority := range c.paused {
		if by.priority == priority || by.priority == allPriorities {
			c.paused[priority]++
		}
	}
}
