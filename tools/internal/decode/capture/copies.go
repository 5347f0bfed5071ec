package capture

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A capture may show one packet several times: the simulator's once for each link,
// and a switch's once for each mirrored port. Nothing marks a copy, and a
// retransmission has the same bytes. So the frames of one packet that come close
// together are gathered into a burst. At the end, the usual burst of an
// acknowledgement tells how many copies a path makes, since those are seldom sent twice.

const (
	// copyDelay is the longest that a packet is taken to wait between two links.
	copyDelay = 2 * time.Millisecond
	// mostOpenBursts bounds the memory for bursts, however fast the link.
	mostOpenBursts = 1 << 16
	// mostCopies is more links than any path has.
	mostCopies = 16
)

// role is what a packet's first frame means to its flow.
type role uint8

const (
	fresh        role = iota // the next data, or a request for some
	repeated                 // its PSN has been seen before
	late                     // it fills a gap in the PSNs
	acknowledges             // an ACK or a NAK
	notifies                 // a CNP
)

// packetID is what the copies of a packet have in common.
type packetID struct {
	stream   *stream
	psn      ib.PSN
	opcode   packet.Opcode
	syndrome packet.Syndrome
}

type burst struct {
	id     packetID
	last   time.Duration
	role   role
	frames int
	marked int
}

// shape is all that counts of a burst. A stream has few shapes.
type shape struct {
	role           role
	response       bool
	syndrome       packet.Syndrome
	frames, marked int
}

// sent returns how often the packet was sent, on a path that makes this many copies.
// A packet that is lost on the way leaves fewer.
func (s shape) sent(copies int) int { return (s.frames + copies - 1) / copies }

// bursts holds those that may yet grow, oldest first.
type bursts struct {
	open  map[packetID]*burst
	queue []*burst
}

// join adds a frame to its packet's burst. It reports false if there is none.
func (b *bursts) join(id packetID, now time.Duration, marked bool) bool {
	found := b.open[id]
	if found == nil {
		return false
	}
	gap := copyDelay
	if id.syndrome.IsRNR() {
		gap = min(gap, id.syndrome.Wait())
	}
	if (now - found.last).Abs() >= gap {
		return false
	}
	found.add(now, marked)
	return true
}

func (b *burst) add(now time.Duration, marked bool) {
	b.last = now
	b.frames++
	if marked {
		b.marked++
	}
}

// begin starts a burst, and closes those that are over.
func (b *bursts) begin(id packetID, r role, now time.Duration, marked bool) {
	for len(b.queue) >= mostOpenBursts || len(b.queue) > 0 && now-b.queue[0].last >= copyDelay {
		b.closeOldest()
	}
	started := &burst{id: id, role: r}
	started.add(now, marked)
	b.open[id] = started
	b.queue = append(b.queue, started)
}

func (b *bursts) closeOldest() {
	oldest := b.queue[0]
	b.queue = b.queue[1:]
	if b.open[oldest.id] == oldest {
		delete(b.open, oldest.id)
	}
	s := shape{role: oldest.role, response: oldest.id.opcode.IsResponse(), frames: oldest.frames, marked: oldest.marked}
	if oldest.role == acknowledges && !oldest.id.syndrome.IsACK() {
		s.syndrome = oldest.id.syndrome
	}
	oldest.id.stream.shapes[s]++
}

func (b *bursts) closeAll() {
	for len(b.queue) > 0 {
		b.closeOldest()
	}
}

// copiesOf returns how many frames a packet leaves on the path of these streams.
func copiesOf(streams []*stream) int {
	var acks, others [mostCopies + 1]int // by the frames in a burst
	total := 0
	for _, s := range streams {
		for shape, n := range s.shapes {
			switch {
			case shape.frames > mostCopies || shape.role == notifies:
			case shape.role == acknowledges:
				acks[shape.frames] += n
			default:
				others[shape.frames] += n
				total += n
			}
		}
	}
	usual := 0
	for frames, n := range acks {
		if n > 0 && n >= acks[usual] {
			usual = frames
		}
	}
	if usual > 0 {
		return usual
	}
	// Most data may have been sent twice, so the smallest burst that is not rare decides.
	for frames, n := range others {
		if n > total/8 {
			return frames
		}
	}
	return 1
}
