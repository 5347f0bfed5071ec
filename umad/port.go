// Package umad sends and receives management datagrams through Linux's umad
// devices, or the simulator's.
//
// [Open] picks a port. [Port.Get] and [Port.Set] read and write an attribute of
// any node, by LID or by directed route, and a [Batch] keeps many of them in
// flight. Below those, an [Agent] speaks one management class, as a client or
// as a server. The kernel does the retries and RMPP, the protocol for long
// messages (IBA vol. 1, 13.6). Package inspect builds on all this.
//
// Everything but a Batch is safe for concurrent use. The package starts no
// goroutine: whichever caller waits reads for the others.
package umad

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config picks a port and says how to ask through it. The zero value is the
// first linked InfiniBand port of the first adapter that has one.
type Config struct {
	Device string  // such as mlx5_0; of a multi-plane adapter, smi0 works too
	Port   ib.Port // on that device

	Timeout time.Duration // for each try of a request; by default one second
	Tries   int           // by default 3
	MKey    uint64        // for subnet management, where nodes demand one
}

// The limits of a [Config].
const (
	MaxTimeout = time.Hour
	MaxTries   = 1000
)

// Port is the management interface of one local port.
type Port struct {
	host     host.Host
	config   Config // with the timeout and the tries filled in
	chosen   node   // which names the port
	qp0, qp1 node

	needsGRH atomic.Bool

	mu         sync.Mutex
	closed     bool
	agents     []*Agent
	clients    map[mad.Class]*Agent
	lastOrigin origin
	gids       map[ib.LID]ib.GID // if the port needs a GRH
}

// Open finds a port. Its device node is opened once for each [Agent].
func Open(h host.Host, config Config) (*Port, error) {
	config.Timeout, config.Tries = cmp.Or(config.Timeout, time.Second), cmp.Or(config.Tries, 3)
	if config.Timeout < 0 || config.Tries < 0 || config.Timeout > MaxTimeout || config.Tries > MaxTries {
		return nil, fmt.Errorf("umad: timeout %v and tries %d must not be negative, or above %v and %d", config.Timeout, config.Tries, MaxTimeout, MaxTries)
	}
	all := listNodes(h)
	var best *Port
	for _, n := range all {
		if cmp.Or(config.Device, n.device) != n.device || cmp.Or(config.Port, n.port) != n.port {
			continue
		}
		p := &Port{host: h, config: config, chosen: n, clients: map[mad.Class]*Agent{}, gids: map[ib.LID]ib.GID{}}
		p.qp0, p.qp1 = n.pair(h, all)
		if best == nil || p.betterThan(best) {
			best = p
		}
	}
	if best != nil {
		return best, nil
	}
	if len(all) == 0 {
		return nil, cmp.Or(isEFA(h, config.Device), noPorts(h))
	}
	wanted := cmp.Or(config.Device, "any device")
	if config.Port != 0 {
		wanted += fmt.Sprint(" port ", config.Port)
	}
	if err := isEFA(h, config.Device); err != nil {
		return nil, err
	}
	return nil, explained{fmt.Sprintf("no management port on %s; there are %v", wanted, all), fs.ErrNotExist}
}

// isEFA returns an error if the named device is an EFA or, with no name, if all are.
func isEFA(h host.Host, name string) error {
	devices, _ := h.Devices()
	devices = slices.DeleteFunc(slices.Clone(devices), func(d host.Device) bool { return name != "" && d.Name != name })
	if len(devices) == 0 || slices.ContainsFunc(devices, func(d host.Device) bool { return d.Driver != abi.DriverEfa }) {
		return nil
	}
	return explained{devices[0].Name + " is an EFA, which has no subnet to manage or query: AWS runs its network, and it carries no MADs", errors.ErrUnsupported}
}

func noPorts(h host.Host) error {
	if devices, _ := h.Devices(); len(devices) > 0 {
		return explained{"no management port on " + devices[0].Name + "; is the ib_umad module loaded?", fs.ErrNotExist}
	}
	return explained{"no management port", fs.ErrNotExist}
}

// betterThan prefers a port with a link, and then an adapter to one of its planes.
func (p *Port) betterThan(other *Port) bool {
	lead := p.chosen.rank(p.host) - other.chosen.rank(p.host)
	return lead > 0 || lead == 0 && p.chosen == p.qp1 && other.chosen != other.qp1
}

// Device returns the name of the port's adapter.
func (p *Port) Device() string { return p.chosen.device }

// Number returns the number by which a directed route leaves the adapter. That is
// the port's own number or, on a multi-plane adapter, the plane's.
func (p *Port) Number() ib.Port { return p.qp0.port }

func (p *Port) String() string { return p.chosen.String() }

// ClaimSM tells the fabric that a subnet manager runs on this port, until the
// result is closed.
func (p *Port) ClaimSM() (io.Closer, error) {
	return p.open("issm" + strings.TrimPrefix(p.qp0.name, "umad"))
}

func (p *Port) open(node string) (host.File, error) {
	file, err := p.host.Open("/dev/infiniband/" + node)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%v: %w (management usually needs root)", p, err)
	case errors.Is(err, fs.ErrNotExist):
		if _, gone := p.Status(); errors.Is(gone, ErrDeviceFailed) {
			return nil, gone
		}
		return nil, fmt.Errorf("%v: %w (in a container, pass this device node in)", p, err)
	case err != nil:
		return nil, p.explain(fmt.Errorf("%v: %w", p, err))
	}
	return file, nil
}

// Close closes the port's agents, which wakes whoever waits on them.
func (p *Port) Close() (err error) {
	p.mu.Lock()
	agents := p.agents
	p.closed, p.agents = true, nil
	p.mu.Unlock()
	for _, a := range agents {
		err = errors.Join(err, a.Close())
	}
	return err
}
