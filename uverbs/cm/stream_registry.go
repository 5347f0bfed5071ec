package cm

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// registry is what the streams of one host share. It exists while any of them does.
//
// Its listener takes the peers' requests to resume. That one is on every address
// and on a port of its own, so it outlives a device and a [StreamListener], and
// the kernel refuses requests for it as soon as the process has died.
type registry struct {
	key      host.Host
	users    int // guarded by registriesMu
	listener *Listener
	alive    context.Context // ends when the listener has been closed, as by the end of a simulated fabric
	served   chan struct{}

	mu       sync.Mutex
	streams  map[registryKey]*Stream
	lockable uint64 // bytes that large rings may still take

	silentPeer netip.Addr // the last for which a Close has waited in vain
	silentAt   time.Time
}

// registryKey tells apart the two ends of a stream within one host.
type registryKey struct {
	id      streamID
	dialler bool
}

var (
	registriesMu sync.Mutex
	registries   = map[host.Host]*registry{}
)

func shareRegistry(h host.Host) (*registry, error) {
	key := hostKey(h)
	registriesMu.Lock()
	defer registriesMu.Unlock()
	r := registries[key]
	if r == nil || r.alive.Err() != nil {
		listener, err := Listen(context.Background(), h, ":0", Config{})
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		// Large rings leave half of the limit to new streams and to the rest of the program.
		r = &registry{key: key, listener: listener, served: make(chan struct{}), streams: map[registryKey]*Stream{}, lockable: h.Limits().Memlock / 2}
		alive, end := context.WithCancelCause(context.Background())
		r.alive, registries[key] = alive, r
		go func() {
			defer close(r.served)
			end(r.serve())
		}()
	}
	r.users++
	return r, nil
}

// release closes the listener under the lock, so that Flush finds either the last stream or nothing open.
func (r *registry) release() {
	registriesMu.Lock()
	r.users--
	last := r.users == 0
	if last {
		_ = r.listener.Close() // the file is closed even so
	}
	if last && registries[r.key] == r {
		delete(registries, r.key)
	}
	registriesMu.Unlock()
	if last {
		<-r.served
	}
}

func streamsOf(h host.Host) []*Stream {
	registriesMu.Lock()
	r := registries[hostKey(h)]
	registriesMu.Unlock()
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.streams))
}

func (r *registry) port() uint16 { return r.listener.address.Port() }

func (r *registry) register(s *Stream) (unregister func()) {
	key := registryKey{s.secret.id, s.dialler}
	stop := context.AfterFunc(r.alive, func() { s.abandon(context.Cause(r.alive)) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams[key] = s
	return func() {
		stop()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.streams, key)
	}
}

func (r *registry) serve() error {
	for {
		switch request, err := r.listener.Next(context.Background()); {
		case err == nil:
			r.answer(request)
		case errors.Is(err, net.ErrClosed) || errors.Is(err, fs.ErrClosed) || r.listener.failure != nil:
			return errors.Unwrap(err)
		default: // such as a lack of descriptors; the peer asks again
			sleep(r.listener.alive, firstPause)
		}
	}
}

func (r *registry) answer(request *Request) {
	refusal, kept := purposeUnknown, false
	if m, err := decode[resumeRequest](request.PrivateData); err == nil {
		r.mu.Lock()
		s := r.streams[registryKey{m.Stream, m.Greeting.Purpose == purposeLost}]
		r.mu.Unlock()
		if s != nil {
			refusal, kept = s.consider(request, &m)
		}
	}
	if !kept {
		_ = request.Reject(encode(greet(refusal))) // else the peer asks again
	}
}

// reserve reports whether a large ring of this size may be locked, and counts it if so.
func (r *registry) reserve(size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if uint64(size) > r.lockable {
		return false
	}
	r.lockable -= uint64(size)
	return true
}

func (r *registry) unreserve(size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lockable += uint64(size)
}

func (r *registry) noteSilent(peer netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.silentPeer, r.silentAt = peer, time.Now()
}

// foundSilent reports whether another Close has only just given up on the peer.
func (r *registry) foundSilent(peer netip.Addr) bool {
	const justNow = 10 * time.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	return peer == r.silentPeer && time.Since(r.silentAt) < justNow
}
