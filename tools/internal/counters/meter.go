package counters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// reading is a port's counters, or in a watch how far they have moved.
type reading struct {
	port
	Counters  map[string]uint64 `json:"counters"`            // by JSON name; absent if the port does not keep one
	Saturated []string          `json:"saturated,omitempty"` // those that have stopped at their maximum
	Interval  float64           `json:"interval_seconds,omitempty"`

	at time.Time
}

// counter is one of the counters that a port may keep.
type counter struct{ name, key string }

var counters = func() (all []counter) {
	for field := range reflect.TypeFor[mad.PortCountersExtended]().Fields() {
		if !strings.Contains(field.Name, "Select") {
			all = append(all, counter{field.Name, field.Tag.Get("json")})
		}
	}
	return all
}()

func (r *reading) errors() (found []counter) {
	for _, c := range counters {
		if !manage.IsTraffic(c.name) && c.name != "PortXmitWait" && r.Counters[c.key] > 0 {
			found = append(found, c)
		}
	}
	return found
}

func (r *reading) take(all *manage.Counters) {
	r.Counters, r.at = map[string]uint64{}, time.Now()
	for _, c := range counters {
		if value, bits := all.Value(c.name); bits > 0 {
			if r.Counters[c.key] = value; value == 1<<bits-1 {
				r.Saturated = append(r.Saturated, c.key)
			}
		}
	}
}

// meter talks to performance agents. A port that fails costs a warning, and in
// the end the exit code.
type meter struct {
	*manage.Session
	abilities map[ib.LID]*mad.ClassPortInfo // nil for an agent that does not answer
	failed    map[port]bool

	incomplete bool  // discovery may have missed ports
	broken     error // the local adapter's failure, after which nothing can be read
}

func (m *meter) fail(p port, err error) {
	if errors.Is(err, syscall.EIO) {
		m.broken = fmt.Errorf("%v has failed or was removed: %w", m.Port, err)
		return
	}
	if !m.failed[p] && err != nil {
		m.Warnf("%v: %v", p, err)
	}
	m.failed[p] = true
}

func (m *meter) failure() error {
	switch {
	case m.broken != nil:
		return m.broken
	case len(m.failed) > 0:
		return fmt.Errorf("the counters of %d of the ports were out of reach", len(m.failed))
	case m.incomplete:
		return errors.New("discovery had warnings, so some ports may not have been read")
	}
	return nil
}

func (m *meter) learnAbilities(ctx context.Context, ports []port) error {
	batch := umad.Batch{Port: m.Port}
	for _, p := range ports {
		if _, asked := m.abilities[p.LID]; !asked {
			m.abilities[p.LID] = new(mad.ClassPortInfo)
			batch.Get(p.target(), m.abilities[p.LID], 0, func(err error) {
				if _, refused := errors.AsType[mad.Status](err); err != nil && !refused { // the basic counters need no ability
					m.abilities[p.LID] = nil
					m.fail(p, err)
				}
			})
		}
	}
	return batch.Run(ctx)
}

func (m *meter) read(ctx context.Context, ports []port) ([]*reading, error) {
	if err := m.learnAbilities(ctx, ports); err != nil {
		return nil, err
	}
	progress := m.Progress("reading counters", len(ports))
	defer progress.Done()
	var readings []*reading
	batch := umad.Batch{Port: m.Port}
	for i, p := range ports {
		if m.abilities[p.LID] == nil {
			m.fail(p, nil)
			continue
		}
		all, failed := manage.NewCounters(m.abilities[p.LID], p.Number), false
		attributes := all.Attributes()
		for j, a := range attributes {
			batch.Get(p.target(), a, 0, func(err error) {
				if progress.Set(i); err != nil {
					failed = true
					m.fail(p, err)
				} else if j == len(attributes)-1 && !failed {
					readings = append(readings, &reading{port: p})
					readings[len(readings)-1].take(all)
				}
			})
		}
	}
	err := batch.Run(ctx)
	return readings, cmp.Or(err, m.broken)
}

// update brings readings up to date, and returns how far each has moved.
func (m *meter) update(ctx context.Context, readings []*reading) (changes []*reading, err error) {
	ports, last := make([]port, len(readings)), map[port]*reading{}
	for i, r := range readings {
		ports[i], last[r.port] = r.port, r
	}
	fresh, err := m.read(ctx, ports)
	for _, now := range fresh {
		before := last[now.port]
		change := &reading{port: now.port, Counters: map[string]uint64{}, Saturated: now.Saturated, Interval: now.at.Sub(before.at).Seconds()}
		for key, value := range now.Counters {
			if change.Counters[key] = value; value >= before.Counters[key] { // otherwise someone has cleared it
				change.Counters[key] -= before.Counters[key]
			}
		}
		changes, *before = append(changes, change), *now
	}
	return changes, err
}

func (m *meter) reset(ctx context.Context, readings []*reading) error {
	batch := umad.Batch{Port: m.Port}
	for _, r := range readings {
		for _, a := range manage.NewCounters(m.abilities[r.LID], r.Number).Attributes() {
			batch.Set(r.target(), a, 0, func(err error) {
				if err != nil {
					m.fail(r.port, err)
				}
			})
		}
	}
	return batch.Run(ctx)
}
