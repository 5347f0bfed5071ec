package cm

import (
	"context"
	"crypto/ecdh"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// dialPatience is how long each try of a dial waits for the reply. The kernel
// repeats a lost request or reply only after four seconds, so starting again is
// faster. The last try is left to the kernel, for a listener that is slow.
var dialPatience = [...]time.Duration{firstPatience, time.Second, 0}

// DialStream connects to a [StreamListener] at host:port, as [Dial] does to a [Listener].
func DialStream(ctx context.Context, h host.Host, address string, config StreamConfig) (*Stream, error) {
	config, err := config.settled()
	if err != nil {
		return nil, fail("dial", netip.AddrPort{}, err)
	}
	return overRoutes(ctx, h, address, config.Config, func(r *Route) (*Stream, error) {
		defer r.Close()
		s, err := newStream(h, config, true)
		if err != nil {
			return nil, fail("dial", r.Remote, err)
		}
		if err := s.dial(ctx, r); err != nil {
			s.free()
			return nil, err
		}
		return s, nil
	})
}

func (s *Stream) dial(ctx context.Context, r *Route) error {
	key, err := newPrivateKey(s.host)
	if err != nil {
		return fail("dial", r.Remote, err)
	}
	l, err := s.dialFirstLink(ctx, r, s.hello(key))
	if err != nil {
		return explainRefusal(r.Remote, err)
	}
	theirs, err := decodeHello(l.PrivateData)
	if err == nil {
		err = s.meet(l.Path, key, theirs)
	}
	if err != nil {
		_ = l.Close() // the first error says more
		return fail("dial", r.Remote, err)
	}
	s.start(l)
	return nil
}

func (s *Stream) dialFirstLink(ctx context.Context, r *Route, hello []byte) (*link, error) {
	peer := r.Remote
	for try := 0; ; try++ {
		l, err := dialLink(ctx, r, hello, dialPatience[try])
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || try == len(dialPatience)-1 {
			return l, err
		}
		if r, err = resolve(ctx, s.host, peer, s.config.Config); err != nil {
			return nil, fail("dial", peer, err)
		}
	}
}

// explainRefusal adds ErrProtocol to the refusal of a listener that speaks something else.
func explainRefusal(peer netip.AddrPort, err error) error {
	refusal, refused := errors.AsType[*RefusedError](err)
	if !refused || len(refusal.PrivateData) == 0 || refusal.PrivateData[0] == 0 {
		return err
	}
	if _, mismatch := decode[greeting](refusal.PrivateData); mismatch != nil {
		return fail("dial", peer, fmt.Errorf("%w: %w", refusal, mismatch))
	}
	return err
}

// hello returns what this end says to open the stream.
func (s *Stream) hello(key *ecdh.PrivateKey) []byte {
	return encode(hello{
		Greeting: greet(purposeOpen), ResumePort: s.registry.port(),
		Buffer: uint32(s.config.Buffer), PublicKey: [32]byte(key.PublicKey().Bytes()),
	})
}

// meet takes the peer's hello, and registers the stream.
func (s *Stream) meet(path Path, key *ecdh.PrivateKey, theirs hello) (err error) {
	if s.secret, err = agreeOnSecret(key, theirs.PublicKey); err != nil {
		return err
	}
	s.path, s.resumeAt = path, netip.AddrPortFrom(path.Remote.Addr(), theirs.ResumePort)
	s.out.peerBuffer = int(theirs.Buffer)
	s.unregister = s.registry.register(s)
	return nil
}
