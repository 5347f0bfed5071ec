package kernel

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const uverbsMajor, firstUverbsMinor = 231, 192

// Device is a card as the kernel has registered it: struct ib_device.
type Device struct {
	host.Device
	Ops      Driver
	Identity Identity
	// Index is the device's place in Kernel.Devices.
	Index int
	// NetDevices has an interface for each port, port 1 first.
	NetDevices []NetDevice
	// Borrowed says that those interfaces are on another machine, and do not show here.
	Borrowed bool
	// Interface, unless empty, is a further network interface that sysfs gives the device.
	Interface string

	files         []*uverbsFile
	objects       map[uint16]int    // how many of each kind exist
	lastIDs       map[uint16]uint32 // for the resource tracker
	sharedDomains []*xrcDomain
	portWatchers  []func(*fabric.Port, fabric.Change)
}

// AddDevice registers a driver's card, with its uverbs node and its part of sysfs.
func (k *Kernel) AddDevice(driver Driver) *Device {
	d := &Device{Ops: driver, Index: len(k.Devices), objects: map[uint16]int{}, lastIDs: map[uint16]uint32{}}
	d.Identity = driver.Probe(d)
	namesakes := 0
	for _, other := range k.Devices {
		if other.Identity.Name == d.Identity.Name {
			namesakes++
		}
	}
	d.Device = host.Device{
		Name: fmt.Sprint(d.Identity.Name, "_", namesakes), Node: fmt.Sprint("/dev/infiniband/uverbs", len(k.Devices)),
		Driver: d.Identity.Driver, DriverABI: d.Identity.DriverABI,
	}
	node := Node{Path: d.Node, Major: uverbsMajor, Minor: firstUverbsMinor + uint32(len(k.Devices)), Open: d.open}
	k.Devices = append(k.Devices, d)
	k.addNetDevices(d)
	if d.Index == 0 {
		k.sysfs.Lazily(func(root *Dir) { k.Board.describe(root) })
	}
	k.register(d, node)
	k.follow(d, node)
	return d
}

func (d *Device) open(p *Process) (File, error) {
	if err := d.Health().Refusal(); err != nil {
		return nil, err
	}
	f := &uverbsFile{device: d, opener: p}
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

// Ports yields the device's ports, port 1 first.
func (d *Device) Ports(yield func(*fabric.Port) bool) { d.Identity.Node.AllPorts(yield) }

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

// WatchPorts has changed hear of what happens to the device's ports, like
// Linux's ib_register_event_handler.
func (d *Device) WatchPorts(changed func(*fabric.Port, fabric.Change)) {
	d.portWatchers = append(d.portWatchers, changed)
}

// PortChanged passes a driver's news on to programs and watchers, like Linux's
// ib_dispatch_event.
func (d *Device) PortChanged(port *fabric.Port, change fabric.Change) {
	for _, e := range portEvents {
		if change&e.change != 0 {
			d.Raise(e.event, uint8(port.Number))
		}
	}
	for _, changed := range d.portWatchers {
		changed(port, change)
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
