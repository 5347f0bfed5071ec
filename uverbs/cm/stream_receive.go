package cm

import (
	"bytes"
	"net"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// inbound is the direction that this end reads.
//
//	read          taken            received
//	  |-- in spill --|-- in the ring --|
type inbound struct {
	read, received position
	spill          bytes.Buffer // what had to leave the ring before it was read

	small, large           ring // none during an outage
	usesLarge, offersLarge bool // they differ until the peer has taken up the offer

	finished   bool // the peer writes no more
	peerClosed bool // and reads no more
}

func (in *inbound) ring() ring    { return in.choose(in.usesLarge) }
func (in *inbound) offered() ring { return in.choose(in.offersLarge) }

func (in *inbound) choose(large bool) ring {
	if large {
		return in.large
	}
	return in.small
}

func (in *inbound) taken() position { return in.read + position(in.spill.Len()) }

// take moves unread bytes to p.
func (in *inbound) take(p []byte) int {
	p = p[:min(position(len(p)), in.received-in.read)]
	spilled := copy(p, in.spill.Next(len(p)))
	in.ring().get(in.read+position(spilled), p[spilled:])
	in.read += position(len(p))
	return len(p)
}

// emptyRing moves the ring's bytes to the spill.
func (in *inbound) emptyRing() {
	first, second := in.ring().between(in.taken(), in.received)
	in.spill.Write(first)
	in.spill.Write(second)
}

// makeRoom lets a ring that is smaller than the buffer take a whole buffer, with nobody reading.
func (in *inbound) makeRoom(buffer int) {
	if size := in.ring().size(); size < buffer && in.received-in.taken() > position(size/2) {
		in.emptyRing()
	}
}

// receive takes a message. Nothing that the peer says is used unchecked.
func (s *Stream) receive(c *uverbs.Completion) error {
	l := s.link
	if l.messagesTaken-l.told.messages == linkReceives {
		return violation("the peer sent a message for which it had no receive")
	}
	l.messagesTaken++
	switch {
	case l.proof != nil && (c.Op != uverbs.OpRecv || !l.proof.matches(l.message(c))):
		return violation("the peer does not have the stream's secret")
	case l.proof != nil:
		l.proof = nil
		return nil
	case c.Op == uverbs.OpRecvWrite:
		return s.receiveData(position(c.Len), flags(c.Imm))
	}
	st, err := decodeStatus(l.message(c))
	if err != nil {
		return err
	}
	return s.receiveStatus(&st)
}

func (s *Stream) receiveData(length position, f flags) error {
	in := &s.in
	switch {
	case !s.link.greeted:
		return violation("the peer sent data before its first status")
	case in.finished:
		return violation("the peer sent data after it had finished")
	case length == 0 || f&^dataFlags != 0:
		return violation("a data message has %d bytes and the flags %#x", length, f)
	}
	if err := s.followFlags(f); err != nil {
		return err
	}
	room := min(in.taken()+position(in.ring().size()), in.read+position(s.config.Buffer)) - in.received
	if length > room {
		return violation("the peer sent %d bytes with room for %d", length, room)
	}
	in.received += length
	if f&flagBacklog != 0 {
		s.growReceiveRing()
	}
	s.readable.Broadcast()
	return nil
}

// followFlags acts on the flags that both kinds of message have.
func (s *Stream) followFlags(f flags) error {
	in := &s.in
	if f&flagAckWanted != 0 {
		s.link.statusDue = true
	}
	switch toLarge := f&flagToLarge != 0; {
	case toLarge == in.usesLarge:
	case toLarge != in.offersLarge:
		return violation("the peer moved to a ring that was not offered")
	default:
		in.emptyRing()
		in.usesLarge = toLarge
		if !toLarge {
			s.freeLargeRing(&in.large)
		}
	}
	return nil
}

func (s *Stream) receiveStatus(st *status) error {
	l, in, out := s.link, &s.in, &s.out
	if err := l.regainReceives(st.messages); err != nil {
		return err
	}
	if err := s.followFlags(st.flags); err != nil {
		return err
	}
	if !l.greeted {
		if err := out.restart(st, l.sendRing); err != nil {
			return err
		}
		l.greeted = true
	} else if err := out.acknowledge(st); err != nil {
		return err
	}
	if offersLarge := st.flags&flagLargeRing != 0; offersLarge != out.toLarge {
		out.aimAt(st)
		l.statusDue = true // the peer hears of the move even if no data follows
	}
	if st.flags&flagFinished != 0 {
		in.finished = true
		s.readable.Broadcast()
	}
	in.peerClosed = in.peerClosed || st.flags&flagClosed != 0
	if in.peerClosed && s.closed {
		s.end(net.ErrClosed)
	}
	return nil
}
