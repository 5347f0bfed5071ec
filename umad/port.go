// Package umad sends and receives management datagrams through Linux's umad
// devices, or the simulator's.
//
// [Open] picks a port. [Port.Get] and [Port.Set] read and write an attribute of
// any node, by LID or by directed route, and a [Batch] keeps many of them in
// flight. Below those, an [Agent] speaks one management class, as a client or
// as a server. The kernel does the retries and RMPP.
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
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// ErrNoSubnetManager says that a port has a link, but nobody has configured it.
// Directed routes still work.
var ErrNoSubnetManager = errors.New("no subnet manager")

// Config picks a port and says how to ask through it. The zero value is the
// first linked InfiniBand port of the first adapter that has one.
type Config struct {
	Device string  // such as mlx5_0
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
	host   host.Host
	config Config // with everything filled in
	node   string // such as umad0

	mu      sync.Mutex
	closed  bool
	agents  []*Agent
	clients map[mad.Class]*Agent
	origin  *Address // what requests by LID share, once the port is active
}

// Open finds a port. Its device node is opened once for each [Agent].
func Open(h host.Host, config Config) (*Port, error) {
	config.Timeout, config.Tries = cmp.Or(config.Timeout, time.Second), cmp.Or(config.Tries, 3)
	if config.Timeout < 0 || config.Tries < 0 || config.Timeout > MaxTimeout || config.Tries > MaxTries {
		return nil, fmt.Errorf("umad: timeout %v and tries %d must not be negative, or above %v and %d", config.Timeout, config.Tries, MaxTimeout, MaxTries)
	}
	all := listPorts(h, config)
	var best *Port
	for _, p := range all {
		wanted := cmp.Or(config.Device, p.Device()) == p.Device() && cmp.Or(config.Port, p.Number()) == p.Number()
		if wanted && (best == nil || p.rank() > best.rank()) {
			best = p
		}
	}
	if best != nil {
		return best, nil
	}
	if len(all) == 0 {
		return nil, noPorts(h)
	}
	wanted := cmp.Or(config.Device, "any device")
	if config.Port != 0 {
		wanted += fmt.Sprint(" port ", config.Port)
	}
	return nil, explained{fmt.Sprintf("no management port on %s; there are %v", wanted, all), fs.ErrNotExist}
}

func noPorts(h host.Host) error {
	if devices, _ := h.Devices(); len(devices) > 0 {
		return explained{"no management port on " + devices[0].Name + "; is the ib_umad module loaded?", fs.ErrNotExist}
	}
	return explained{"no management port", fs.ErrNotExist}
}

func listPorts(h host.Host, config Config) (ports []*Port) {
	const class = "class/infiniband_mad"
	entries, _ := fs.ReadDir(h.Sysfs(), class) // absent until ib_umad is loaded
	for _, entry := range entries {
		dir := sysfsDir{fs: h.Sysfs(), path: class + "/" + entry.Name()}
		config.Device, config.Port = dir.text("ibdev"), ib.Port(dir.number("port"))
		if strings.HasPrefix(entry.Name(), "umad") && dir.err == nil {
			ports = append(ports, &Port{host: h, config: config, node: entry.Name(), clients: map[mad.Class]*Agent{}})
		}
	}
	slices.SortFunc(ports, func(a, b *Port) int { // mlx5_2 comes before mlx5_10
		return cmp.Or(len(a.Device())-len(b.Device()), cmp.Compare(a.Device(), b.Device()), cmp.Compare(a.Number(), b.Number()))
	})
	return ports
}

// rank says how good a default p is.
func (p *Port) rank() int {
	switch status, err := p.Status(); {
	case err != nil:
		return 0
	case status.Layer == ib.Ethernet:
		return 1
	case status.State == ib.PortDown:
		return 2
	}
	return 3
}

// Device returns the name of the port's adapter.
func (p *Port) Device() string { return p.config.Device }

// Number returns the port's number on its adapter.
func (p *Port) Number() ib.Port { return p.config.Port }

func (p *Port) String() string { return fmt.Sprintf("%s port %d", p.Device(), p.Number()) }

// Status is a local port's link and addresses.
type Status struct {
	Layer ib.LinkLayer
	State ib.PortState
	GID   ib.GID // the first
	LID   ib.LID
	LMC   uint8
	SMLID ib.LID
	SMSL  ib.SL
}

func (p *Port) sysfs() *sysfsDir {
	return &sysfsDir{fs: p.host.Sysfs(), path: fmt.Sprintf("class/infiniband/%s/ports/%d", p.Device(), p.Number())}
}

// Status reads the port's present status. It sends nothing.
func (p *Port) Status() (Status, error) {
	dir := p.sysfs()
	s := Status{Layer: ib.InfiniBand, State: ib.PortState(dir.number("state"))}
	if dir.text("link_layer") == "Ethernet" {
		s.Layer = ib.Ethernet
	}
	if dir.err != nil {
		return Status{}, fmt.Errorf("%v: %w", p, dir.err)
	}
	// Some drivers lack these, and then they stay zero.
	s.GID, _ = ib.ParseGID(dir.text("gids/0"))
	s.LID, s.LMC = ib.LID(dir.number("lid")), uint8(dir.number("lid_mask_count"))
	s.SMLID, s.SMSL = ib.LID(dir.number("sm_lid")), ib.SL(dir.number("sm_sl"))
	return s, nil
}

// Active returns the status of a port that can send by LID, or else says why it
// cannot. The error may match [ErrNoSubnetManager].
func (p *Port) Active() (Status, error) {
	s, err := p.Status()
	switch {
	case err != nil:
	case s.Layer == ib.Ethernet:
		err = p.errEthernet()
	case s.State == ib.PortDown:
		err = fmt.Errorf("%v is Down: it has no link", p)
	case s.State < ib.PortActive:
		err = fmt.Errorf("%v is in %v: %w has configured it (directed routes work without one)", p, s.State, ErrNoSubnetManager)
	}
	return s, err
}

func (p *Port) errEthernet() error {
	return fmt.Errorf("%v has the link layer Ethernet, and subnet management exists only on InfiniBand: %w", p, errors.ErrUnsupported)
}

// defaultPKeyIndex finds the default partition, which management agents
// listen on. It need not be at index 0.
func (p *Port) defaultPKeyIndex() (found uint16) {
	for dir, index := p.sysfs(), uint16(0); dir.err == nil && index < 1<<15; index++ {
		switch ib.PKey(dir.number(fmt.Sprint("pkeys/", index))) {
		case ib.DefaultPKey:
			return index
		case ib.DefaultPKey.Partition():
			found = index
		}
	}
	return found
}

// ClaimSM tells the fabric that a subnet manager runs on this port, until the
// result is closed.
func (p *Port) ClaimSM() (io.Closer, error) {
	return p.open("issm" + strings.TrimPrefix(p.node, "umad"))
}

func (p *Port) open(node string) (host.File, error) {
	file, err := p.host.Open("/dev/infiniband/" + node)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%v: %w (management usually needs root)", p, err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%v: %w (in a container, pass this device node in)", p, err)
	case err != nil:
		return nil, fmt.Errorf("%v: %w", p, err)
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

// sysfsDir reads the files of one folder, and keeps the first error.
type sysfsDir struct {
	fs   fs.FS
	path string
	err  error
}

func (d *sysfsDir) text(name string) string {
	content, err := fs.ReadFile(d.fs, d.path+"/"+name)
	d.err = cmp.Or(d.err, err)
	return strings.TrimSpace(string(content))
}

// number reads 12, 0xc, or the 4 of "4: ACTIVE".
func (d *sysfsDir) number(name string) uint64 {
	digits, _, _ := strings.Cut(d.text(name), ":")
	n, err := strconv.ParseUint(digits, 0, 32)
	d.err = cmp.Or(d.err, err)
	return n
}
