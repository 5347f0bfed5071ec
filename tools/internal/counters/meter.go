package counters

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
)

// reading is a port's counters, or in a watch how far they have moved.
type reading struct {
	port
	inspect.Reading
	seconds float64           // of a watch's interval
	driver  map[string]uint64 // on RoCE
}

// meter sweeps ports. A port that fails costs a warning, and in the end the exit code.
type meter struct {
	*manage.Session
	sweeper    inspect.Meter
	failed     map[port]bool
	incomplete bool // discovery may have missed ports
}

func (m *meter) failure() error {
	switch {
	case len(m.failed) > 0:
		return fmt.Errorf("the counters of %d of the ports were out of reach", len(m.failed))
	case m.incomplete:
		return errors.New("discovery had warnings, so some ports may not have been read")
	}
	return nil
}

func (m *meter) read(ctx context.Context, ports []port) ([]reading, error) {
	return m.sweep(ctx, "reading counters", ports, m.sweeper.Read)
}

func (m *meter) reset(ctx context.Context, readings []reading) error {
	_, err := m.sweep(ctx, "resetting counters", portsOf(readings), m.sweeper.Reset)
	return err
}

// sweep returns the readings of the ports that answered.
func (m *meter) sweep(ctx context.Context, title string, ports []port, do func(context.Context, []inspect.Place) ([]inspect.Reading, error)) (readings []reading, err error) {
	progress := m.Progress(title, len(ports))
	defer progress.Done()
	m.sweeper.Progress = progress.Set
	places := make([]inspect.Place, len(ports))
	for i, p := range ports {
		places[i] = inspect.Place{LID: p.LID, Port: p.Number}
	}
	results, err := do(ctx, places)
	for i, r := range results {
		p := ports[i]
		if r.Err == nil {
			readings = append(readings, reading{port: p, Reading: r})
			continue
		}
		sameNode := i > 0 && ports[i-1].GUID == p.GUID && errors.Is(r.Err, results[i-1].Err) // which is silent as a whole
		if !m.failed[p] && !sameNode {
			m.Warnf("%v: %v", p, r.Err)
		}
		m.failed[p] = true
	}
	return readings, err
}

// update brings readings up to date, and returns how far each has moved.
func (m *meter) update(ctx context.Context, readings []reading) (changes []reading, err error) {
	last := map[port]*reading{}
	for i, r := range readings {
		last[r.port] = &readings[i]
	}
	fresh, err := m.read(ctx, portsOf(readings))
	for _, now := range fresh {
		before := last[now.port]
		changes = append(changes, reading{port: now.port, Reading: now.Since(before.Reading), seconds: now.At.Sub(before.At).Seconds()})
		*before = now
	}
	return changes, err
}

func portsOf(readings []reading) (ports []port) {
	for _, r := range readings {
		ports = append(ports, r.port)
	}
	return ports
}
