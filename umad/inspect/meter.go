package inspect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Place names a port to a [Meter]. All ports of a switch have the switch's LID.
type Place struct {
	LID  ib.LID
	Port ib.Port
}

// Value is one counter of one port.
type Value struct {
	N         uint64
	Kept      bool // the port has this counter
	Saturated bool // it has stopped at its maximum, so the true count is unknown
}

// Reading is the counters of one port, each in the widest form that the port keeps.
type Reading struct {
	Values [counterCount]Value // indexed by [Counter]
	At     time.Time
	Err    error // why there are no values
}

// Since returns how far the counters have moved since an earlier reading. One
// that has gone down was cleared meanwhile, and counts from zero.
func (r Reading) Since(earlier Reading) Reading {
	for c, before := range earlier.Values {
		if r.Values[c].N >= before.N {
			r.Values[c].N -= before.N
		}
	}
	return r
}

// Meter reads and resets the counters of many ports at once. It asks each node
// once which counters it keeps, so a silent node costs one timeout. One goroutine
// uses a Meter at a time.
type Meter struct {
	Port     *umad.Port
	Window   int            // the most requests in flight; by default 8
	Progress func(done int) // unless nil, called after each port

	agents map[ib.LID]*agent
}

// Read returns a reading for each place, in the same order. A port that cannot be
// read costs only its own; Read fails only as [umad.Batch.Run] does.
func (m *Meter) Read(ctx context.Context, places []Place) ([]Reading, error) {
	return m.sweep(ctx, places, (*umad.Batch).Get)
}

// Reset clears every counter of those ports. It returns what each port then
// holds, or its error, as [Meter.Read] does.
func (m *Meter) Reset(ctx context.Context, places []Place) ([]Reading, error) {
	return m.sweep(ctx, places, (*umad.Batch).Set)
}

func (m *Meter) sweep(ctx context.Context, places []Place, add func(*umad.Batch, umad.Target, mad.Attribute, uint32, func(error))) ([]Reading, error) {
	unreachable, err := m.findAgents(ctx, places)
	if err != nil {
		return nil, err
	}
	batch, readings := &umad.Batch{Port: m.Port, Window: m.Window}, make([]Reading, len(places))
	for i, at := range places {
		r, agent := &readings[i], m.agents[at.LID]
		if agent == nil {
			r.Err = unreachable[at.LID]
			continue
		}
		attributes := agent.attributes(at)
		for j, a := range attributes {
			add(batch, umad.Target{LID: at.LID}, a, 0, func(err error) {
				r.Err = cmp.Or(r.Err, err)
				if r.Err == nil && j == len(attributes)-1 { // a batch calls back in order
					r.At = time.Now()
					agent.decode(attributes, r)
				}
				if m.Progress != nil {
					m.Progress(i + 1)
				}
			})
		}
	}
	if err := batch.Run(ctx); err != nil {
		return nil, err
	}
	return readings, nil
}

// findAgents asks the nodes that it does not know yet, and returns the errors of
// those that stay unknown.
func (m *Meter) findAgents(ctx context.Context, places []Place) (map[ib.LID]error, error) {
	if m.agents == nil {
		m.agents = map[ib.LID]*agent{}
	}
	batch := umad.Batch{Port: m.Port, Window: m.Window}
	asked := map[ib.LID]error{0: errors.New("it has no LID, so its counters cannot be read")}
	for _, at := range places {
		if _, again := asked[at.LID]; again || m.agents[at.LID] != nil {
			continue
		}
		asked[at.LID] = nil
		info := new(mad.ClassPortInfo)
		batch.Get(umad.Target{LID: at.LID}, info, 0, func(err error) {
			// An agent that refuses to list its abilities still has the basic counters.
			if _, refused := errors.AsType[mad.Status](err); err == nil || refused {
				m.agents[at.LID] = newAgent(info)
			}
			asked[at.LID] = err
		})
	}
	return asked, batch.Run(ctx)
}
