package cm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// This file replaces a lost link. Only the dialler asks for links, so two
// requests never cross. The acceptor reports the loss to the dialler, which may
// be idle, and learns from the answer whether the dialler is still alive.

const (
	// An attempt waits this long for the peer's answer, and pauses this long if it fails. Both double.
	firstPatience, longestPatience = 200 * time.Millisecond, 2 * time.Second
	firstPause, longestPause       = 10 * time.Millisecond, 500 * time.Millisecond
)

// resumption is what a stream knows of its outage.
type resumption struct {
	lastLink uint64   // the number of the last link that the dialler asked for
	request  *Request // the acceptor's next link, numbered lastLink
	cancel   context.CancelFunc

	// The rest lasts until data moves again. A link that comes up and carries nothing ends no outage.
	attempts  int
	cause     error
	giveUpAt  time.Time // zero if all is well
	timer     *time.Timer
	delivered position // the most that the peer has acknowledged
}

// interrupt ends the current attempt, or its pause.
func (r *resumption) interrupt() {
	if r.cancel != nil {
		r.cancel()
	}
}

func (r *resumption) dropRequest() {
	if r.request != nil {
		_ = r.request.Close() // the peer asks again if it still cares
		r.request = nil
	}
}

// lose decides whether the loss of a link is an outage or the end.
func (s *Stream) lose(cause error) {
	switch {
	case s.failure != nil:
	case s.in.peerClosed:
		s.end(errReset)
	case s.config.ResumeTimeout > 0:
		s.resumption.cause = cause
		s.expectProgress()
	case errors.Is(cause, ErrDisconnected):
		s.end(errReset)
	case errors.Is(cause, uverbs.RetryExceeded):
		s.end(fmt.Errorf("%w: %w", syscall.ETIMEDOUT, cause))
	default:
		s.end(fmt.Errorf("%w: %w", syscall.ECONNABORTED, cause))
	}
}

// expectProgress ends the stream after ResumeTimeout, unless noteProgress finds some.
func (s *Stream) expectProgress() {
	r, limit := &s.resumption, s.config.ResumeTimeout
	if !r.giveUpAt.IsZero() {
		return
	}
	if limit < 0 { // the stream was closed, and its peer may hold on to the link
		limit = defaultResumeTimeout
	}
	r.giveUpAt = time.Now().Add(limit)
	if r.timer != nil {
		r.timer.Reset(limit)
		return
	}
	r.timer = time.AfterFunc(limit, s.locked(func() {
		if r.giveUpAt.IsZero() || time.Now().Before(r.giveUpAt) {
			return
		}
		err := fmt.Errorf("%w: nothing has reached the peer for %v", syscall.ETIMEDOUT, limit)
		if r.cause != nil {
			err = fmt.Errorf("%w: %w", err, r.cause)
		}
		s.end(err)
	}))
}

func (s *Stream) noteProgress() {
	r, left := &s.resumption, s.out.undelivered()
	delivered := s.out.written - left
	moved := delivered > r.delivered || left == 0 && !s.closed
	r.delivered = max(r.delivered, delivered)
	if !moved || r.giveUpAt.IsZero() || !s.link.greeted {
		return
	}
	r.timer.Stop()
	r.attempts, r.cause, r.giveUpAt = 0, nil, time.Time{}
	if s.closed {
		s.expectProgress()
	}
}

// resume returns a new link, or nil if the stream has ended.
func (s *Stream) resume() *link {
	for s.alive.Err() == nil {
		ctx, request, number := s.beginAttempt()
		pause, patience := s.backOff()
		if request == nil && !sleep(ctx, pause) {
			s.hurry()
			continue
		}
		var l *link
		var err error
		switch {
		case s.dialler:
			l, err = s.redial(ctx, number, patience)
		case request != nil:
			l, err = s.reaccept(ctx, request, number)
		default:
			err = s.reportLoss(ctx, number, patience)
		}
		s.mu.Lock()
		switch {
		case l != nil:
			l.number = number
			s.attach(l)
		case request == nil && peerHasGone(err):
			s.end(errReset)
		}
		s.mu.Unlock()
		if l != nil {
			return l
		}
		if ctx.Err() != nil {
			s.hurry()
		}
	}
	return nil
}

// beginAttempt returns the attempt's context, the request that waits if any, and the number of the link that it is about.
func (s *Stream) beginAttempt() (ctx context.Context, request *Request, number uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.resumption
	r.interrupt()
	ctx, r.cancel = context.WithCancel(s.alive)
	request, r.request = r.request, nil
	if s.dialler {
		r.lastLink++
	}
	return ctx, request, r.lastLink
}

// backOff counts an attempt, and returns how long to pause before it and to wait in it.
func (s *Stream) backOff() (pause, patience time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(s.resumption.attempts, 10)
	s.resumption.attempts++
	if n > 0 {
		pause = min(firstPause<<(n-1), longestPause)
	}
	return pause, min(firstPatience<<n, longestPatience)
}

// hurry lets the next attempt start at once, as whoever interrupted the last one wanted.
func (s *Stream) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumption.attempts = 0
}

// peerHasGone reports whether the peer's host was reached, and has the stream no more.
func peerHasGone(err error) bool {
	refusal, refused := errors.AsType[*RefusedError](err)
	if !refused {
		return errors.Is(err, ErrProtocol) // another program has the port
	}
	g, err := decode[greeting](refusal.PrivateData)
	return refusal.Reason == ReasonNoListener || err == nil && g.Purpose == purposeUnknown
}

// resolvePeer finds the way afresh, since LIDs, GID indices and the device itself may have changed.
func (s *Stream) resolvePeer(ctx context.Context) (*Route, error) {
	config := s.config.Config
	config.Source = netip.AddrPortFrom(s.path.Local.Addr(), 0)
	return resolve(ctx, s.host, s.resumeAt, config)
}

func (s *Stream) resumeRequest(p purpose, l label, number uint64) []byte {
	return encode(resumeRequest{Greeting: greet(p), Link: number, Stream: s.secret.id, Tag: s.secret.sign(l, number, nonce{})})
}

func (s *Stream) redial(ctx context.Context, number uint64, patience time.Duration) (*link, error) {
	route, err := s.resolvePeer(ctx)
	if err != nil {
		return nil, err
	}
	l, err := dialLink(ctx, route, s.resumeRequest(purposeResume, labelResume, number), patience)
	if err != nil {
		return nil, err
	}
	reply, err := decode[resumeReply](l.PrivateData)
	if err != nil || !s.secret.sign(labelReply, number, reply.Nonce).matches(reply.Tag[:]) {
		_ = l.Close() // it has carried nothing
		return nil, violation("the peer does not have the stream's secret")
	}
	proof := s.secret.sign(labelProof, number, reply.Nonce)
	l.postInline(0, proof[:])
	return l, nil
}

// reaccept challenges the dialler, since a request that was lost could be replayed by whoever saw it.
func (s *Stream) reaccept(ctx context.Context, request *Request, number uint64) (*link, error) {
	reply := resumeReply{Greeting: greet(purposeResume), Nonce: newNonce(s.host)}
	reply.Tag = s.secret.sign(labelReply, number, reply.Nonce)
	request.config = s.config.Config
	l, err := acceptLink(ctx, request, encode(reply))
	if err != nil {
		return nil, err
	}
	l.proof = new(s.secret.sign(labelProof, number, reply.Nonce))
	return l, nil
}

// reportLoss sends the dialler a request that names no QP, and returns the refusal.
func (s *Stream) reportLoss(ctx context.Context, number uint64, patience time.Duration) error {
	route, err := s.resolvePeer(ctx)
	if err != nil {
		return err
	}
	defer route.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request := abi.CMConnect{ID: route.id.number, ConnParam: parameters(nil, reads{}, s.resumeRequest(purposeLost, labelLost, number))}
	if err := tell(route.id, abi.CMCmdConnect, &request); err != nil {
		return err
	}
	if _, err := route.id.await(ctx, StepConnect, abi.CMEventConnectResponse); err != nil {
		return err
	}
	return violation("the peer is not a stream")
}

// consider takes a request that names the stream. Unless the stream keeps it, the result is why it is refused.
func (s *Stream) consider(request *Request, m *resumeRequest) (refusal purpose, kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted, l := purposeResume, labelResume
	if s.dialler {
		wanted, l = purposeLost, labelLost
	}
	r := &s.resumption
	switch {
	case m.Greeting.Purpose != wanted || !s.secret.sign(l, m.Link, nonce{}).matches(m.Tag[:]):
		return purposeUnknown, false
	case s.failure != nil:
		return purposeUnknown, false
	case s.dialler:
		if s.link != nil && s.link.number <= m.Link {
			s.link.end(ErrDisconnected)
		}
		return purposeKnown, false
	case m.Link <= r.lastLink: // overtaken by a later request, or replayed
		return purposeKnown, false
	}
	r.dropRequest()
	r.request, r.lastLink = request, m.Link
	r.interrupt()
	if s.link != nil {
		s.link.end(ErrDisconnected)
	}
	return 0, true
}

func (s *Stream) hasRequest() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resumption.request != nil
}
