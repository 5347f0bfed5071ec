package sim

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Host is a simulated machine, as one process on it sees it. Pass it wherever a
// [host.Host] is wanted.
//
// A machine may have several adapters, and a Host has one of them selected:
// the one that a program gets if it names no device, and that [Host.Node],
// [Host.Addr] and [Host.Interface] speak of. [Host.Adapters] selects the others.
type Host struct {
	base // it makes this a host.Host, without an exported field
	slot
	*computer
	fabric *Fabric
	seeds  rand.PCG

	// The selected adapter.
	number        int
	device        string
	node          *topo.Node
	adapter       *adapter
	address       netip.Addr
	portAddresses []netip.Addr // port 1 first
}

type (
	base = host.Base
	slot = machine.Slot
)

var _ host.Host = (*Host)(nil)

// Name returns the host's name: the first word of its adapters' descriptions,
// or host<i> if that is not a name or is taken.
func (h *Host) Name() string { return h.name }

// Devices lists the host's adapters, the selected one first.
func (h *Host) Devices() ([]host.Device, error) {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	var devices []host.Device
	for _, d := range h.kernel.Devices {
		switch {
		case !d.Present():
		case d.Name == h.device:
			devices = slices.Insert(devices, 0, d.Device)
		default:
			devices = append(devices, d.Device)
		}
	}
	return append(devices, machine.ManagementDevices(h.slot)...), nil
}

// Sysfs returns the host's /sys.
func (h *Host) Sysfs() fs.FS { return h.kernel.Sysfs().FS(h.fabric.clock) }

// Open opens a device node.
func (h *Host) Open(path string) (host.File, error) {
	origin := callers()
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	if h.fabric.clock.Closed() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrClosed}
	}
	opened, err := h.kernel.Open(&h.process.Process, path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f := h.process.install(opened)
	f.path, f.origin = path, origin
	return f, nil
}

func (h *Host) findDevice(name string) (*kernel.Device, error) {
	for _, d := range h.kernel.Devices {
		if d.Name == name && d.Present() {
			return d, nil
		}
	}
	return nil, fmt.Errorf("%s has no device %q: %w", h.name, name, syscall.ENODEV)
}

// Counters returns the transport counters of one port, under its kernel driver's names.
func (h *Host) Counters(device string, port ib.Port) (map[string]uint64, error) {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	d, err := h.findDevice(device)
	if err != nil {
		return nil, err
	}
	if d.Identity.Node.Port(port) == nil {
		return nil, fmt.Errorf("%s has no port %d: %w", device, port, syscall.EINVAL)
	}
	return d.Ops.Counters(port), nil
}

// Resources counts the objects that exist on a device.
func (h *Host) Resources(device string) (map[string]uint64, error) {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	d, err := h.findDevice(device)
	if err != nil {
		return nil, err
	}
	return d.Resources(), nil
}

// Limits returns the memlock limit and what counts against it. Mappings are
// counted, but have no limit.
func (h *Host) Limits() host.Limits {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	p := &h.process
	return host.Limits{Memlock: p.Memlock, Pinned: p.Pinned(), MaxMappings: host.Unlimited, Mappings: p.mappings}
}

// Seed returns the next of a series of numbers that [Config.Seed] decides.
func (h *Host) Seed() uint64 {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	return h.seeds.Uint64()
}

// Secret returns the next four numbers of [Host.Seed]'s series, so it keeps nothing secret.
func (h *Host) Secret() (secret [32]byte) {
	for i := 0; i < len(secret); i += 8 {
		binary.BigEndian.PutUint64(secret[i:], h.Seed())
	}
	return secret
}
