package cm

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file is a stream's goroutine, from its first link to its end.

// start puts a stream to work. The link is nil if the peer has already asked for another.
func (s *Stream) start(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config.KeepAlive > 0 {
		s.prober = time.AfterFunc(s.config.KeepAlive, s.locked(s.probe))
	}
	if l != nil {
		s.attach(l)
	} else {
		s.lose(ErrDisconnected)
	}
	go s.run(l)
}

func (s *Stream) run(l *link) {
	defer s.free()
	if l == nil {
		l = s.resume()
	}
	for ; l != nil; l = s.resume() {
		s.pump(l)
		l.hangUp()
		s.pump(l) // for what landed before the QP stopped
		s.detach()
		_ = l.Close() // a device that has gone may refuse
	}
}

func (s *Stream) attach(l *link) {
	s.link, s.in.small = l, l.receiveRing
	l.statusDue = true
	if s.failure != nil || s.resumption.request != nil {
		l.end(ErrDisconnected)
	}
	s.transmit()
}

// pump takes completions until the link has ended and has no more. It runs even
// while nobody reads or writes, so that the peer always gets its receives back.
func (s *Stream) pump(l *link) {
	batch := make([]uverbs.Completion, linkReceives)
	for {
		n, err := l.own.cq.Wait(l.alive, batch)
		if err != nil {
			l.end(err)
			return
		}
		s.mu.Lock()
		for i := range n {
			s.complete(&batch[i])
		}
		s.noteProgress()
		s.transmit()
		s.writable.Broadcast()
		s.mu.Unlock()
	}
}

var errQPFailed = errors.New("the queue pair has failed")

func (s *Stream) complete(c *uverbs.Completion) {
	l := s.link
	l.heard = true
	switch {
	case c.Status != uverbs.Success:
		s.completeFailed(c)
	case c.ID&idSend != 0:
		l.posted--
		s.out.completed = max(s.out.completed, position(c.ID&idPosition))
		if c.ID&idLast != 0 {
			s.end(net.ErrClosed)
		}
	case !l.broken:
		if err := s.receive(c); err != nil {
			s.breakOff(err)
		} else if err := l.postReceive(c.ID); err != nil {
			l.end(err)
		}
	}
}

// completeFailed tells what only the peer can have caused from what a new link may cure.
func (s *Stream) completeFailed(c *uverbs.Completion) {
	l := s.link
	c.ID = 0 // ours would mean nothing in the program's error
	switch c.Status {
	case uverbs.LocalLengthError, uverbs.LocalAccessError, uverbs.RemoteAccessError, uverbs.RemoteInvalidRequest:
		s.breakOff(fmt.Errorf("%w: %w", ErrProtocol, l.qp.Explain(*c)))
	case uverbs.Flushed:
		l.end(errQPFailed)
	default:
		l.failedRequest = l.qp.Explain(*c)
		l.end(l.failedRequest)
	}
}

// breakOff ends the stream for a violation. A peer that has yet to prove itself costs only its link.
func (s *Stream) breakOff(err error) {
	l := s.link
	l.broken = true
	l.end(err)
	if l.proof == nil {
		s.end(err)
	}
}

// detach takes the stream's bytes out of the link's rings.
func (s *Stream) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, in, out := s.link, &s.in, &s.out
	in.emptyRing()
	out.unstage()
	s.freeLargeRing(&in.large)
	s.freeLargeRing(&out.large)
	in.small, out.small, out.sent = ring{}, ring{}, out.acked
	in.usesLarge, in.offersLarge, out.toLarge, out.ackWanted = false, false, false, false
	s.link = nil
	s.lose(cmp.Or(l.failedRequest, l.Err())) // a failed request says more than the flushed receive before it
	s.readable.Broadcast()
}

// probe finds a dead peer on an idle stream. An empty RDMA WRITE needs no
// receive and no help from the peer's program, but must be acknowledged.
func (s *Stream) probe() {
	if s.failure != nil {
		return
	}
	if l := s.link; l != nil && l.alive.Err() == nil {
		if !l.heard && l.posted == 0 {
			l.post(uverbs.Work{Op: uverbs.OpWrite, Remote: s.out.peerRing})
		}
		l.heard = false
	}
	s.prober.Reset(s.config.KeepAlive)
}

// free gives up all that a stream with no link holds, except the bytes that are still to be read.
func (s *Stream) free() {
	s.mu.Lock()
	s.end(net.ErrClosed)
	for _, timer := range []*time.Timer{s.prober, s.trimmer.timer, s.resumption.timer} {
		if timer != nil {
			timer.Stop()
		}
	}
	s.resumption.dropRequest()
	for s.closed && !s.woken { // until then the registry must be able to reach the stream
		s.readable.Wait()
	}
	s.mu.Unlock()
	s.registry.release()
	s.unregister()
	close(s.freed)
}
