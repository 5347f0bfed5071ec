package snapshot

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config tunes [Read]. The zero value reads everything.
type Config struct {
	// LinksOnly stops after the nodes, the links and the state of the ports.
	LinksOnly bool
	// TablesOnly stops after the tables, which is enough for [Snapshot.Routes].
	TablesOnly bool
	// Interval is the least time between the two readings of the counters; by default a second.
	Interval time.Duration
	// Window is the most requests in flight; by default 8, and 16 for counters.
	Window int
	// Progress, unless nil, follows the phases. A total of zero is not known.
	Progress func(phase string, done, total int)
}

// counterWindow can be wider than that of SMPs, since requests for counters have flow control.
const counterWindow = 16

// reader holds what [Read] needs and a snapshot does not keep.
type reader struct {
	*Snapshot
	config Config
	local  *umad.Port
	batch  *umad.Batch
	live   map[*topo.Port]*inspect.Port
	failed map[*topo.Node]bool // and so is asked for no further table
}

// Read takes a snapshot of the subnet behind a port. It asks for each block of a
// table once. Tables go by directed route, so they need no subnet manager and no
// working routes. Whatever another node fails to answer is noted in the snapshot;
// Read fails only if the local adapter does, or ctx ends.
func Read(ctx context.Context, local *umad.Port, config Config) (*Snapshot, error) {
	if config.Progress == nil {
		config.Progress = func(string, int, int) {}
	}
	taken := time.Now()
	found, err := topo.Explore(ctx, local, topo.DiscoverConfig{
		Window: config.Window, Progress: func(nodes int) { config.Progress("discovering nodes", nodes, 0) },
	})
	if err != nil {
		return nil, err
	}
	s := newSnapshot(found.Graph)
	s.Taken, s.Local, s.Flaws = taken, found.Local, found.Flaws
	for at, p := range found.Ports {
		p.Info.MKey = 0
		s.Ports[at] = &Port{Info: p.Info, Supported: p.Supported(), Enabled: p.Enabled()}
	}
	if config.LinksOnly {
		return s, nil
	}

	r := &reader{s, config, local, &umad.Batch{Port: local, Window: config.Window}, found.Ports, map[*topo.Node]bool{}}
	for _, flaw := range s.Flaws {
		if flaw.Kind == topo.Unread {
			r.failed[flaw.Port.Node] = true
		}
	}
	phases := []func(context.Context) error{r.readTables, r.readLoopLanes, r.readRates, r.readTicks, r.readFirmware, r.trySA, r.nameSilentNodes, r.nameFlappingPeers}
	if config.TablesOnly {
		phases = phases[:1]
	}
	for _, phase := range phases {
		if err := phase(ctx); err != nil {
			return nil, err
		}
	}
	return s, context.Cause(ctx)
}

// readRates reads the counters twice.
func (r *reader) readRates(ctx context.Context) error {
	meter, routes := &inspect.Meter{Port: r.local, Window: cmp.Or(r.config.Window, counterWindow)}, r.Routes()
	if err := r.readCounters(ctx, meter, routes, "reading counters", r.config.Progress); err != nil {
		return err
	}
	if err := r.exerciseLinks(ctx, cmp.Or(r.config.Interval, time.Second)); err != nil {
		return err
	}
	return r.readCounters(ctx, meter, routes, "reading counters again", r.config.Progress)
}

// exerciseLinks spends the interval sending requests across each link that has ever
// damaged a packet. If such a link lay idle, its errors could not be told from old ones.
func (r *reader) exerciseLinks(ctx context.Context, interval time.Duration) error {
	const requests = 256 // which almost surely show a link that damages 1% of its packets
	during, cancel := context.WithTimeout(ctx, interval)
	defer cancel()
	damaged := func(at *topo.Port) bool {
		p := r.Ports[at]
		return p != nil && p.Counters != nil && p.Counters.Values[inspect.RcvErrors].N > 0
	}
	var cross func(there umad.Target, left int)
	cross = func(there umad.Target, left int) {
		r.batch.Get(there, new(mad.NodeInfo), 0, func(error) {
			if left > 1 {
				cross(there, left-1)
			}
		})
	}
	for at, p := range r.All() {
		passesOn := at.Node.Type == ib.Switch || at == r.Local
		if passesOn && p.Info.State > ib.PortDown && (damaged(at) || damaged(at.Peer)) {
			cross(r.beyond(at), requests)
		}
	}
	if err := r.batch.Run(during); errors.Is(err, umad.ErrDeviceFailed) {
		return err
	}
	<-during.Done()
	return context.Cause(ctx)
}

// beyond returns the directed route to whatever is at the other end of a port's link.
func (r *reader) beyond(at *topo.Port) umad.Target {
	return umad.Target{Route: r.live[at].Node.Target.Route.Via(at.Number)}
}
