package cm

import (
	"bytes"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// outbound is the direction that this end writes. It keeps each byte until the
// peer's program has acknowledged it, because an adapter that fails can lose
// what it has acknowledged by itself.
//
//	acked          sent        staged        written
//	  |---------- in the ring ----|-- in queue --|
type outbound struct {
	written, sent, acked position
	completed            position // acknowledged by the peer's adapter, on this link
	everSent             position // on any link
	asked                position // the end of what the peer has been asked to acknowledge
	ackWanted            bool     // ask, however little that is for

	small, large ring         // none until the peer's first status on a link
	queue        bytes.Buffer // what the ring has no room for

	peerBuffer          int
	peerRead, peerTaken position
	peerRing            uverbs.Remote
	toLarge             bool // peerRing is the peer's large one

	finishing bool // the program writes no more
}

func (out *outbound) ring() ring {
	if out.large.mr != nil {
		return out.large
	}
	return out.small
}

func (out *outbound) staged() position { return out.written - position(out.queue.Len()) }

func (out *outbound) undelivered() position { return out.written - max(out.acked, out.completed) }

// room returns how much Write may take. The peer can hold all of that without
// its program's help, so Close never has to wait for a reader.
func (out *outbound) room(buffer int) int {
	return int(min(out.peerRead+position(out.peerBuffer), out.acked+position(buffer)) - out.written)
}

// ringRoom leaves alone what the adapter may yet read again.
func (out *outbound) ringRoom() int {
	return max(0, out.ring().size()-int(out.staged()-min(out.acked, out.completed)))
}

func (out *outbound) put(p []byte) {
	direct := 0
	if out.queue.Len() == 0 {
		direct = min(len(p), out.ringRoom())
		out.ring().put(out.written, p[:direct])
	}
	out.queue.Write(p[direct:])
	out.written += position(len(p))
}

// stage moves bytes from the queue to the ring.
func (out *outbound) stage() {
	at := out.staged()
	out.ring().put(at, out.queue.Next(out.ringRoom()))
}

// copyRing prepares a change of ring.
func (out *outbound) copyRing(to ring) {
	first, second := out.ring().between(out.acked, out.staged())
	to.put(out.acked, first)
	to.put(out.acked+position(len(first)), second)
}

// unstage puts the ring's bytes back in the queue, for the next link to send.
func (out *outbound) unstage() {
	first, second := out.ring().between(out.acked, out.staged())
	out.queue = *bytes.NewBuffer(slices.Concat(first, second, out.queue.Bytes()))
}

// acknowledge takes what a status says of this direction.
func (out *outbound) acknowledge(st *status) error {
	if st.received < out.acked || st.received > out.sent || st.read < out.peerRead {
		return violation("the peer claims %d bytes received and %d read, after %d and %d, with %d sent",
			st.received, st.read, out.acked, out.peerRead, out.sent)
	}
	out.acked, out.asked = st.received, max(out.asked, st.received)
	out.peerRead, out.peerTaken = st.read, max(out.peerTaken, st.taken)
	return nil
}

// restart takes the first status of a link, which says where to go on.
func (out *outbound) restart(st *status, small ring) error {
	from := out.acked
	out.sent = out.everSent
	if err := out.acknowledge(st); err != nil {
		return err
	}
	out.queue.Next(int(out.acked - from))
	out.sent, out.completed, out.asked, out.small = out.acked, out.acked, out.acked, small
	out.aimAt(st)
	return nil
}

// aimAt moves to the ring that a status offers. The peer empties it for the next byte.
func (out *outbound) aimAt(st *status) {
	out.peerRing, out.toLarge, out.peerTaken = st.ring, st.flags&flagLargeRing != 0, out.sent
}

// wantsAck reports whether so much waits for an acknowledgement that Write could soon be held up.
func (s *Stream) wantsAck() bool {
	out := &s.out
	return out.ackWanted || out.sent-out.asked > position(min(out.ring().size(), s.config.Buffer)/4)
}

// commonFlags returns the flags that both kinds of message have.
func (s *Stream) commonFlags() flags {
	out := &s.out
	f := flagIf(out.toLarge, flagToLarge) | flagIf(s.wantsAck(), flagAckWanted)
	if f&flagAckWanted != 0 {
		out.asked, out.ackWanted = out.sent, false
	}
	return f
}

// transmit posts whatever is due. Everything that changes the stream's state ends with it.
func (s *Stream) transmit() {
	defer s.scheduleTrim()
	l := s.link
	if l == nil || l.alive.Err() != nil || l.proof != nil || s.in.peerClosed {
		return
	}
	s.in.makeRoom(s.config.Buffer)
	s.sendStatus() // first, or two busy ends would spend all their receives on data
	if l.greeted {
		s.growSendRing(0)
		s.out.stage()
		s.sendData()
		s.sendStatus()
	}
}

func (s *Stream) sendData() {
	l, out := s.link, &s.out
	ring, peerSize := out.ring(), int(out.peerRing.Len)
	for out.sent < out.staged() && l.mayPost() {
		from, to := ring.offset(out.sent), int(out.sent%position(peerSize))
		n := min(int(out.staged()-out.sent), int(out.peerTaken-out.sent)+peerSize,
			ring.size()-from, peerSize-to, messageSize(min(ring.size(), peerSize)))
		if n <= 0 {
			return
		}
		out.sent += position(n)
		out.everSent = max(out.everSent, out.sent)
		backlog := out.large.mr != nil || out.written-out.sent >= busyBytes
		l.postData(out.sent, ring.mr.Slice(from, from+n), out.peerRing.At(to), s.commonFlags()|flagIf(backlog, flagBacklog))
	}
}

// sendStatus sends a status if the peer needs one.
func (s *Stream) sendStatus() {
	l, in, out := s.link, &s.in, &s.out
	var ending flags
	if l.greeted && out.finishing && out.sent == out.written {
		ending = flagFinished | flagIf(s.closed, flagClosed)
	}
	due := l.statusDue || l.owesReceives() || ending != l.told.flags&(flagFinished|flagClosed) || l.greeted && s.wantsAck() ||
		in.taken()-l.told.taken >= position(in.ring().size()/4) || in.read-l.told.read >= position(s.config.Buffer/4)
	if !due || !l.mayPostStatus() {
		return
	}
	l.postStatus(out.sent, status{
		flags:    ending | s.commonFlags() | flagIf(in.offersLarge, flagLargeRing),
		received: in.received, taken: in.taken(), read: in.read, ring: in.offered().mr.Remote(),
	})
}
