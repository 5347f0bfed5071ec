// Package host is the seam between the driver and whatever plays the kernel.
//
// Above it, uverbs and umad build the bytes of ioctls and write rings in
// memory. Below it is Linux ([Local]) or the simulator, and nothing above asks
// which. Most programs only pass a [Host] along.
//
// A failed call returns a [syscall.Errno], perhaps wrapped. Compare it by name:
// only the numbers inside ABI bytes are Linux's on every system.
package host

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"os"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Host is one machine with RDMA devices, as a process on it sees it. Its
// methods are safe for concurrent use. It may gain methods, so an
// implementation embeds [Base], or the Host that it wraps.
type Host interface {
	// Name returns the host's name.
	Name() string

	// Devices lists every RDMA device, whatever its driver. None is no error.
	Devices() ([]Device, error)
	// Sysfs returns /sys, so that paths begin "class/infiniband".
	Sysfs() fs.FS
	// Open opens a device node such as /dev/infiniband/uverbs0.
	Open(path string) (File, error)

	// Counters returns the driver's counters for one port, by name.
	Counters(device string, port ib.Port) (map[string]uint64, error)
	// Resources returns how many objects of each kind ("qp", "mr", …) exist
	// on a device.
	Resources(device string) (map[string]uint64, error)
	// Limits returns what this process may pin and map.
	Limits() Limits
	// PageSize returns the size of a page of memory, in bytes.
	PageSize() int
	// NodeOf returns the NUMA node that holds some of this process's memory. It
	// is not known for memory that is spread over nodes, or was never touched.
	NodeOf(memory []byte) (node int, known bool)

	// Addrs returns the IP addresses of this process's network namespace.
	Addrs() ([]netip.Addr, error)
	// LookupIP resolves a host name or an address literal.
	LookupIP(ctx context.Context, name string) ([]netip.Addr, error)
	// Dial opens a TCP connection to host:port, for use as a side channel.
	Dial(ctx context.Context, address string) (net.Conn, error)
	// Listen accepts TCP connections on host:port.
	Listen(ctx context.Context, address string) (net.Listener, error)

	// Seed returns a number from which to draw starting PSNs and the like. It
	// is random on Linux and repeats from run to run on the simulator.
	Seed() uint64
	// Secret returns new bytes for a key. They come from crypto/rand, except on
	// the simulator, where they repeat from run to run so that captures do.
	Secret() [32]byte

	host()
}

// Driver is the kernel's number for a device driver (enum rdma_driver_id).
type Driver uint32

// Device is an RDMA device, as the kernel lists it.
type Device struct {
	Name      string // such as mlx5_0; also its folder in class/infiniband
	Node      string // such as /dev/infiniband/uverbs0; empty if it has none
	Driver    Driver // zero if unknown
	DriverABI int    // version of the driver's private commands
}

// Unlimited is the value of a limit that does not apply.
const Unlimited = math.MaxUint64

// Limits is what a process may use, and has used, of the resources that RDMA
// objects consume outside the adapter.
type Limits struct {
	Memlock     uint64 // RLIMIT_MEMLOCK in bytes; Unlimited with CAP_IPC_LOCK
	Pinned      uint64 // bytes counted against Memlock
	MaxMappings uint64 // vm.max_map_count
	Mappings    uint64 // mappings that exist
}

// Base is a [Host] that has nothing. Embed it and override what you have.
type Base struct{}

var _ Host = Base{}

func (Base) host() {}

// Name returns no name.
func (Base) Name() string { return "" }

// Devices lists no devices.
func (Base) Devices() ([]Device, error) { return nil, nil }

// Sysfs returns an empty file system.
func (Base) Sysfs() fs.FS { return emptyFS{} }

// Open finds no node.
func (Base) Open(path string) (File, error) { return nil, notExist(path) }

// Counters is unsupported.
func (Base) Counters(string, ib.Port) (map[string]uint64, error) { return nil, errors.ErrUnsupported }

// Resources is unsupported.
func (Base) Resources(string) (map[string]uint64, error) { return nil, errors.ErrUnsupported }

// Limits sets none.
func (Base) Limits() Limits { return Limits{Memlock: Unlimited, MaxMappings: Unlimited} }

// PageSize returns that of the machine that this process runs on.
func (Base) PageSize() int { return os.Getpagesize() }

// NodeOf knows no node.
func (Base) NodeOf([]byte) (int, bool) { return 0, false }

// Addrs lists no addresses.
func (Base) Addrs() ([]netip.Addr, error) { return nil, nil }

// LookupIP is unsupported.
func (Base) LookupIP(context.Context, string) ([]netip.Addr, error) {
	return nil, errors.ErrUnsupported
}

// Dial is unsupported.
func (Base) Dial(context.Context, string) (net.Conn, error) { return nil, errors.ErrUnsupported }

// Listen is unsupported.
func (Base) Listen(context.Context, string) (net.Listener, error) {
	return nil, errors.ErrUnsupported
}

// Seed returns zero.
func (Base) Seed() uint64 { return 0 }

// Secret returns bytes from crypto/rand.
func (Base) Secret() (secret [32]byte) {
	rand.Read(secret[:])
	return secret
}

type emptyFS struct{}

func (emptyFS) Open(name string) (fs.File, error) { return nil, notExist(name) }

func notExist(path string) error { return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist} }
