package cm

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file moves a stream's messages. All but pump and probe run under the stream's lock.

const (
	streamReceives = 56 // with controlReceives, they fit a ring of 64
	streamSends    = 63

	// The ID of a send is sendID plus the count of bytes that it staged.
	receiveID, sendID = 0, 1
)

var errReset = fmt.Errorf("%w (%w)", syscall.ECONNRESET, ErrDisconnected)

// pump takes completions until the connection ends. It runs even while nobody
// reads or writes, so that the peer always gets its receives back.
func (s *Stream) pump() {
	defer close(s.pumped)
	batch := make([]uverbs.Completion, 32)
	for {
		n, err := s.conn.own.cq.Wait(s.conn.alive, batch)
		s.mu.Lock()
		for i := range n {
			s.complete(&batch[i])
		}
		if err != nil {
			s.abort(err)
			s.completeRest(batch)
			s.in.ended = true
			s.readable.Broadcast()
		}
		s.sendControl()
		s.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// completeRest takes what landed between the last look at the CQ and the end of the connection.
func (s *Stream) completeRest(batch []uverbs.Completion) {
	for n := len(batch); n == len(batch); {
		n, _ = s.conn.own.cq.Wait(s.conn.alive, batch)
		for i := range n {
			s.complete(&batch[i])
		}
	}
}

func (s *Stream) complete(c *uverbs.Completion) {
	switch {
	case c.Status == uverbs.Flushed && c.ID == receiveID:
		// A failed send may be yet to come, and would say more.
		if s.out.posted == 0 {
			s.abort(errFlushed)
		}
	case c.Status == uverbs.Flushed:
		s.abort(errFlushed)
	case c.Status == uverbs.RetryExceeded:
		s.abort(fmt.Errorf("%w: %w", syscall.ETIMEDOUT, s.conn.qp.Explain(*c)))
	case c.Status != uverbs.Success:
		s.abort(fmt.Errorf("%w: %w", ErrProtocol, s.conn.qp.Explain(*c)))
	case c.ID != receiveID:
		s.heard = true
		s.out.posted--
		s.out.staged -= int(c.ID - sendID)
		s.writable.Broadcast()
	case !s.in.broken:
		s.heard = true
		if err := s.receive(c); err != nil {
			s.in.broken = true
			s.abort(err)
		}
	}
}

// errFlushed is the error of a QP that failed with no request of ours at fault.
var errFlushed = fmt.Errorf("%w: the queue pair has failed, as it does when the peer oversteps its ring", syscall.ECONNABORTED)

// receive takes a message. Nothing that the peer says is used unchecked.
func (s *Stream) receive(c *uverbs.Completion) error {
	in, out, h := &s.in, &s.out, header(c.Imm)
	length, allowed := int(c.Len), in.size()-in.unread-in.freed
	switch {
	case c.Op != uverbs.OpRecvWrite:
		return violation("a message is not an RDMA WRITE with an immediate")
	case h.kind() > kindFIN:
		return violation("a message is of kind %d", h.kind())
	case h.bytes() > int(out.peer.ring.Len)-out.bytes || h.receives() > out.peer.receives-out.receives:
		return violation("the peer gave back %d bytes and %d receives, more than were used", h.bytes(), h.receives())
	case (h.kind() == kindData) != (c.Len > 0):
		return violation("a message of kind %d has %d bytes", h.kind(), c.Len)
	case h.kind() != kindCredit && in.finished:
		return violation("the peer went on after its FIN")
	case uint64(c.Len) > uint64(allowed):
		return violation("the peer sent %d bytes with credit for %d", c.Len, allowed)
	}
	if h.kind() == kindData {
		if in.reposted == streamReceives {
			return violation("the peer sent a message without credit")
		}
		in.unread += length
		in.reposted++
	}
	in.finished = in.finished || h.kind() == kindFIN
	if h.kind() != kindCredit {
		s.readable.Broadcast()
	}
	out.bytes += h.bytes()
	out.receives += h.receives()
	s.writable.Broadcast()
	if err := s.conn.qp.Recv(receiveID); err != nil {
		s.abort(err)
	}
	return nil
}

func (s *Stream) sendData(p []byte) {
	out := &s.out
	copy(out.staging.Bytes()[out.next:], p)
	out.buffer[0] = out.staging.Slice(out.next, out.next+len(p))
	s.post(uverbs.OpWriteImm, s.header(kindData), out.buffer[:])
	out.next, out.staged = (out.next+len(p))%len(out.staging.Bytes()), out.staged+len(p)
	out.peerNext, out.bytes = (out.peerNext+len(p))%int(out.peer.ring.Len), out.bytes-len(p)
	out.receives--
}

// sendControl sends the FIN, or credit, if either is due.
func (s *Stream) sendControl() {
	switch in, out := &s.in, &s.out; {
	case s.failure != nil:
	case out.finishing && !out.finished:
		out.finished = true
		s.post(uverbs.OpWriteImm, s.header(kindFIN), nil)
	case s.closed || in.finished || out.posted >= streamSends-1:
	case in.freed >= in.size()/4 || in.reposted >= streamReceives/2:
		s.post(uverbs.OpWriteImm, s.header(kindCredit), nil)
	}
}

// header returns the next message's header, which carries all credit that is due.
func (s *Stream) header(k kind) header {
	h := makeHeader(k, s.in.reposted, s.in.freed)
	s.in.reposted, s.in.freed = 0, s.in.freed%ringUnit
	return h
}

func (s *Stream) post(op uverbs.Op, h header, buffers []uverbs.Buffer) {
	out := &s.out
	out.work = uverbs.Work{ID: sendID, Op: op, Imm: uint32(h), Buffers: buffers, Remote: out.peer.ring.At(out.peerNext)}
	if buffers != nil {
		out.work.ID += uint64(buffers[0].Len)
	}
	if err := s.conn.qp.Post(&out.work); err != nil {
		s.abort(err)
		return
	}
	out.posted++
}

// probe finds a dead peer on an idle stream. An empty RDMA WRITE needs no
// receive and no help from the peer's program, but must be acknowledged.
func (s *Stream) probe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.failure != nil {
		return
	}
	if !s.heard && s.out.posted == 0 {
		s.post(uverbs.OpWrite, 0, nil)
	}
	s.heard = false
	s.prober.Reset(s.keepAlive)
}

// abort ends the connection, for the first cause that it is given.
func (s *Stream) abort(err error) {
	if s.failure != nil {
		return
	}
	s.conn.end(err)
	if s.failure = s.conn.Err(); errors.Is(s.failure, ErrDisconnected) {
		s.failure = errReset
	}
	s.conn.hangUp()
	s.writable.Broadcast()
}
