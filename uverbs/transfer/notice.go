package transfer

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"time"
)

// Notice is a peer's word about one of this engine's buffers.
type Notice struct {
	Buffer  *Buffer
	From    net.Addr
	Message []byte
}

// MaxNotice is the most bytes in a notice's message.
const MaxNotice = 64 << 10

const (
	maxNotices  = 1024
	noticePause = 10 * time.Millisecond
)

// Notify sends the peer a message about a buffer of its own. All of a write that
// has returned nil is in place before a later notice arrives. If Notify returns
// nil the peer has the notice; after an error it may have. It never gets one twice.
// Notify waits while the peer has 1,024 notices unread.
func (p *Peer) Notify(ctx context.Context, about Descriptor, text []byte) error {
	if err := p.notify(ctx, about, text); err != nil {
		return fmt.Errorf("transfer: notify %s: %w", p.link.address, err)
	}
	return nil
}

func (p *Peer) notify(ctx context.Context, about Descriptor, text []byte) error {
	if len(text) > MaxNotice {
		return invalid("the message has %d bytes, and the limit is %d", len(text), MaxNotice)
	}
	s, err := p.sessionFor(ctx, about)
	if err != nil {
		return err
	}
	for m := (message{Kind: kindNotice, Engine: about.engine, Buffer: about.buffer, Data: bytes.Clone(text)}); ; {
		switch reply, err := s.call(ctx, m); {
		case err != nil:
			return err
		case reply.Refusal == refusedStale:
			return errRevoked
		case reply.Refusal != refusedBusy:
			return reply.refusal()
		case !sleep(ctx, noticePause):
			return ctx.Err()
		}
		if _, _, err := p.current(); err != nil {
			return err
		}
	}
}

// queueNotice returns the reply. It does not wait for room, which would hold up the session's other messages.
func (e *Engine) queueNotice(n Notice) message {
	select {
	case e.notices <- n:
		return message{}
	default:
		return message{Refusal: refusedBusy}
	}
}

// NextNotice waits for a peer's [Peer.Notify]. A closed engine first gives the notices that it still holds.
func (e *Engine) NextNotice(ctx context.Context) (Notice, error) {
	var err error
	select {
	case n := <-e.notices:
		return n, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-e.ctx.Done():
		err = errEngineClosed
	}
	select {
	case n := <-e.notices:
		return n, nil
	default:
		return Notice{}, fmt.Errorf("transfer: wait for a notice: %w", err)
	}
}
