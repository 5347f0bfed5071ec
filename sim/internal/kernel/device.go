package kernel

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const uverbsMajor, firstUverbsMinor = 231, 192

// Device is an adapter as the kernel has registered it.
type Device struct {
	host.Device
	Adapter *hca.Adapter
	// Interface, unless empty, is the network interface that sysfs gives the device.
	Interface string

	files   []*uverbsFile
	objects map[uint16]int // how many of each kind exist
}

// AddDevice registers an adapter as the next mlx5_N, with its uverbs node and
// its part of sysfs.
func (k *Kernel) AddDevice(adapter *hca.Adapter) *Device {
	n := len(k.Devices)
	d := &Device{
		Device: host.Device{
			Name: fmt.Sprint("mlx5_", n), Node: fmt.Sprint("/dev/infiniband/uverbs", n),
			Driver: abi.DriverMLX5, DriverABI: mlx5abi.UverbsABIVersion,
		},
		Adapter: adapter,
		objects: map[uint16]int{},
	}
	k.Devices = append(k.Devices, d)
	node := Node{Path: d.Node, Major: uverbsMajor, Minor: firstUverbsMinor + uint32(n), Open: d.open}
	k.register(d, node)
	k.follow(d, node)
	adapter.PortWatchers = append(adapter.PortWatchers, d.portChanged)
	return d
}

func (d *Device) open(p *Process) (File, error) {
	if err := d.Adapter.Node.Health.Refusal(); err != nil {
		return nil, err
	}
	f := &uverbsFile{device: d, opener: p, recordPages: map[memory.Address]*recordPage{}}
	d.files = append(d.files, f)
	return f, nil
}

// DeviceOf returns the device of an open uverbs node, or nil for any other file.
func DeviceOf(f File) *Device {
	if uverbs, ok := f.(*uverbsFile); ok {
		return uverbs.device
	}
	return nil
}

var portEvents = [...]struct {
	change fabric.Change
	event  uint32
}{
	{fabric.LeftActive, abi.EventPortErr},
	{fabric.LIDChanged, abi.EventLIDChange},
	{fabric.PKeysChanged, abi.EventPKeyChange},
	{fabric.GIDsChanged, abi.EventGIDChange},
	{fabric.Reregister, abi.EventClientReregister},
	{fabric.BecameActive, abi.EventPortActive},
}

func (d *Device) portChanged(port *hca.Port, change fabric.Change) {
	for _, e := range portEvents {
		if change&e.change != 0 {
			d.Raise(e.event, uint8(port.Number))
		}
	}
}

// Resources counts the device's objects under the names that netlink uses.
func (d *Device) Resources() map[string]uint64 {
	counts := map[string]uint64{"ctx": 0}
	for name, kind := range map[string]uint16{
		"pd": abi.ObjectPD, "cq": abi.ObjectCQ, "qp": abi.ObjectQP, "mr": abi.ObjectMR, "srq": abi.ObjectSRQ,
	} {
		counts[name] = uint64(d.objects[kind])
	}
	for _, f := range d.files {
		if f.context != nil {
			counts["ctx"]++
		}
	}
	return counts
}

// DriverCounters returns a port's transport counters under mlx5_ib's names.
func DriverCounters(port *hca.Port) map[string]uint64 {
	counters := make(map[string]uint64, len(port.Transport))
	for c, value := range port.Transport {
		counters[transport.Counter(c).String()] = value
	}
	return counters
}
