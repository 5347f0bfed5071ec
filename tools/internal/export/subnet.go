package export

import (
	"context"
	"errors"
	"time"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// window is for counters. SMPs keep the usual one, since switches drop a burst of them.
const window = 32

// subnet keeps a snapshot up to date. Most scrapes find nothing changed, and
// asking each port whether that is so costs less than walking the subnet.
type subnet struct {
	host       host.Host
	through    umad.Config
	rediscover time.Duration
	names      topo.Names

	port *umad.Port // nil after a failure
	last *snapshot.Snapshot
}

func (s *subnet) open() (err error) {
	if s.port == nil {
		if s.port, err = umad.Open(s.host, s.through); err == nil {
			// Another port may be on another subnet, where every node of this one would be missing.
			s.through.Device, s.through.Port = s.port.Device(), s.port.Number()
		}
	}
	return err
}

// close has the next read start afresh: a port that was open when its driver was reloaded stays dead.
func (s *subnet) close() {
	if s.port != nil {
		s.port.Close()
	}
	s.port, s.last = nil, nil
}

// read returns the links and counters as they are now.
func (s *subnet) read(ctx context.Context) (*snapshot.Snapshot, error) {
	if err := s.open(); err != nil {
		return nil, err
	}
	if _, err := s.port.Active(); err != nil {
		return nil, err
	}
	// A node that did not answer can come back with no change at any port.
	if s.last != nil && len(s.last.Flaws) == 0 && time.Since(s.last.Taken) < s.rediscover && s.portsAreUnchanged(ctx) {
		if err := s.readCounters(ctx); err != nil || !s.linkWasDown() {
			return s.last, err
		}
	}
	var err error
	if s.last, err = snapshot.Read(ctx, s.port, snapshot.Config{LinksOnly: true}); err != nil {
		return nil, err
	}
	s.last.Rename(s.names)
	return s.last, s.readCounters(ctx)
}

func (s *subnet) readCounters(ctx context.Context) error {
	return s.last.ReadCounters(ctx, &inspect.Meter{Port: s.port, Window: window}) // a new one, since a LID may have a new owner
}

// portsAreUnchanged stops at the first port that differs or is silent.
func (s *subnet) portsAreUnchanged(ctx context.Context) bool {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batch, routes := umad.Batch{Port: s.port}, topo.Routes(s.last.Local)
	for at, then := range s.last.All() {
		route, reachable := routes[at.Addressed()]
		if !reachable {
			continue
		}
		now := new(mad.PortInfo)
		batch.Get(umad.Target{Route: route}, now, uint32(at.Number), func(err error) {
			if err != nil || !sameLink(now, &then.Info) {
				stop(errors.New("a port has changed"))
			}
		})
	}
	return batch.Run(ctx) == nil
}

func sameLink(a, b *mad.PortInfo) bool {
	return a.State == b.State && a.LID == b.LID && a.CapabilityMask == b.CapabilityMask && a.LinkWidthActive == b.LinkWidthActive &&
		a.LinkSpeedActive == b.LinkSpeedActive && a.LinkSpeedExtActive == b.LinkSpeedExtActive && a.LinkSpeedExtActive2 == b.LinkSpeedExtActive2
}

// linkWasDown reports whether a cable may have been moved since the last scrape.
func (s *subnet) linkWasDown() bool {
	for _, p := range s.last.All() {
		if moved, _ := p.Moved(); moved.Values[inspect.LinkDowned].N > 0 {
			return true
		}
	}
	return false
}
