package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
)

// Rail is one port of an adapter, and what the transfers that this engine started have done there.
type Rail struct {
	Device   string
	Port     ib.Port
	Up       bool
	Gbps     float64 // the link's rate when it last came up
	Bytes    int64   // that have been written and read
	Failures int     // connections to peers that broke, or could not be made
	Err      error   // why the last of them did
}

// Rails returns the engine's rails as they are now.
func (e *Engine) Rails() []Rail {
	e.mu.Lock()
	defer e.mu.Unlock()
	rails := make([]Rail, len(e.rails))
	for i, r := range e.rails {
		rails[i] = r.Rail
	}
	return rails
}

type rail struct {
	Rail
	index int
	place locality.Place
	card  *card // nil while the device is away
}

// railState is what a peer knows of a rail.
type railState struct {
	Device string  `json:"device"`
	Kind   string  `json:"kind"` // only rails of one kind can be joined
	Up     bool    `json:"up"`
	Gbps   float64 `json:"gbps"`
}

const (
	maxRails     = 64
	reopenEvery  = 500 * time.Millisecond
	recheckEvery = 2 * time.Second
)

func (e *Engine) openRails() error {
	names, err := e.deviceNames()
	if err != nil {
		return err
	}
	for _, name := range names {
		for port, ports := 1, 1; port <= ports; port++ {
			if len(e.rails) > 0 && len(e.config.Devices) == 0 && !e.canSpare(railCost) {
				return nil
			}
			if len(e.rails) == maxRails {
				return invalid("an engine has at most %d ports; choose some with Config.Devices", maxRails)
			}
			c, err := openCard(e.host, name, ib.Port(port))
			if errors.Is(err, errors.ErrUnsupported) && len(e.config.Devices) == 0 && (len(e.rails) > 0 || name != names[len(names)-1]) {
				break
			}
			if err != nil {
				return err
			}
			r := &rail{Rail: Rail{Device: name, Port: c.port}, index: len(e.rails), place: locality.OfAdapter(e.host, name), card: c}
			r.Up, r.Gbps = c.link()
			e.rails, ports = append(e.rails, r), c.dev.Attrs().Ports
		}
	}
	return nil
}

// deviceNames keeps one order on all hosts, since like-numbered adapters are usually on one rail.
func (e *Engine) deviceNames() ([]string, error) {
	names := slices.Clone(e.config.Devices)
	if slices.Contains(names, "") {
		return nil, invalid("Config.Devices has an empty name")
	}
	if len(names) == 0 {
		devices, err := uverbs.Devices(e.host)
		if err != nil {
			return nil, err
		}
		var problems []error
		for _, d := range devices {
			if d.Err == nil {
				names = append(names, d.Name)
			} else {
				problems = append(problems, fmt.Errorf("%s: %w", d.Name, d.Err))
			}
		}
		if len(names) == 0 {
			return nil, errors.Join(fmt.Errorf("%w on this host is usable", uverbs.ErrNoDevice), errors.Join(problems...))
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) // mlx5_9 before mlx5_10
	return slices.Compact(names), nil
}

// keep serves a rail until the engine closes, and opens its device again whenever that fails.
func (e *Engine) keep(r *rail) {
	for c := r.card; c != nil; c = e.reopen(r) {
		ctx, stop := context.WithCancel(e.ctx)
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			e.watchPort(ctx, r, c)
		}()
		cause := e.poll(c)
		stop()
		<-watched
		if e.ctx.Err() == nil {
			e.setRail(r, nil, cause)
		}
		err := c.dev.Close()
		e.mu.Lock()
		if e.closed {
			e.closeErr = errors.Join(e.closeErr, err)
		}
		e.mu.Unlock()
	}
}

func (e *Engine) reopen(r *rail) *card {
	for sleep(e.ctx, reopenEvery) {
		if c, err := openCard(e.host, r.Device, r.Port); err == nil {
			e.setRail(r, c, nil)
			return c
		}
	}
	return nil
}

func (e *Engine) watchPort(ctx context.Context, r *rail, c *card) {
	for {
		event, err := e.nextEvent(ctx, r, c)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			e.setRail(r, c, nil)
		case err != nil:
			return
		case event.Port != r.Port:
		case event.Type == uverbs.EventPortError:
			e.setRail(r, c, fmt.Errorf("%s: port %d went down", r.Device, r.Port))
		case event.Type == uverbs.EventPortActive:
			e.setRail(r, c, nil)
		}
	}
}

// nextEvent gives up now and then on a rail that is down, so that one failed query
// of its port, or one lost event, does not keep it down for good.
func (e *Engine) nextEvent(ctx context.Context, r *rail, c *card) (uverbs.Event, error) {
	e.mu.Lock()
	up := r.Up
	e.mu.Unlock()
	if !up {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, recheckEvery)
		defer cancel()
	}
	return c.dev.NextEvent(ctx)
}

// setRail gives a rail its card, and takes it down for a cause, or else brings it
// up if its port is. Peers get a rail's keys before they hear that it is up.
func (e *Engine) setRail(r *rail, c *card, cause error) {
	e.pinning <- struct{}{}
	defer func() { <-e.pinning }()
	if cause != nil {
		e.takeDown(r, c, cause)
		e.replace(nil)
		return
	}
	up, gbps := c.link()
	e.mu.Lock()
	r.card = c
	e.mu.Unlock()
	if !up {
		return
	}
	e.replace(r)
	e.bringUp(r, gbps)
}

func (e *Engine) bringUp(r *rail, gbps float64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r.Up, r.Gbps = true, gbps
	e.announceRails()
	for s := range e.sessions {
		s.railsChanged(func(p *pair) bool { return p.local == r })
	}
}

// takeDown returns when no QP of the rail is left to use its regions.
func (e *Engine) takeDown(r *rail, c *card, cause error) {
	e.mu.Lock()
	r.Up, r.card = false, c
	e.announceRails()
	var doomed []queues
	for _, g := range e.guests {
		doomed = append(doomed, g.queuesOn(r)...)
	}
	for _, l := range e.lanes {
		if l.local == r {
			l.stop(cause)
			doomed = append(doomed, l.queues)
		}
	}
	e.mu.Unlock()
	for _, q := range doomed {
		q.close()
	}
	if c == nil {
		e.forgetRegions(r)
	}
}

func (r *rail) state() railState {
	s := railState{Device: r.Device, Up: r.Up, Gbps: r.Gbps}
	if r.card != nil {
		s.Kind = r.card.kind
	}
	return s
}

func (e *Engine) railStates() []railState {
	states := make([]railState, len(e.rails))
	for i, r := range e.rails {
		states[i] = r.state()
	}
	return states
}

func (e *Engine) announceRails() {
	for _, g := range e.guests {
		g.send(message{Kind: kindRails, Rails: e.railStates()})
	}
}
