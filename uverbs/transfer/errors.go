package transfer

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Errors to match with errors.Is. A call on a closed engine, buffer or peer gives [uverbs.ErrClosed].
var (
	// ErrInvalid refuses a range, descriptor or setting that can never work. Nothing was sent.
	ErrInvalid = errors.New("invalid argument")
	// ErrStale says that the peer does not have the descriptor's buffer: it has
	// closed the buffer or restarted, or the descriptor is another engine's.
	ErrStale = errors.New("stale descriptor")
	// ErrRefused says that one engine did not admit the other.
	ErrRefused = errors.New("not admitted")
	// ErrUnreachable says that the peer is gone, or that no rail reached it for [Config.Timeout].
	ErrUnreachable = errors.New("peer unreachable")
	// ErrUnsettled comes with another error, from a write whose peer was lost before
	// it could confirm that no packet is still on its way. The ranges of its memory may
	// yet change, until it closes the buffer or this engine next connects to its address.
	ErrUnsettled = errors.New("late packets may still change the peer's memory")
)

var (
	errEngineClosed = fmt.Errorf("the engine is closed: %w", uverbs.ErrClosed)
	errBufferClosed = fmt.Errorf("the buffer is closed: %w", uverbs.ErrClosed)
	errPeerClosed   = fmt.Errorf("the Peer is closed: %w", uverbs.ErrClosed)
	errRevoked      = fmt.Errorf("%w: the peer has closed the buffer", ErrStale)
	errOtherEngine  = fmt.Errorf("%w: the peer has restarted, or the descriptor is another engine's", ErrStale)
	errProtocol     = errors.New("the peer is no transfer engine, or speaks another version")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
