// Package madfile plays Linux's ib_umad module: the umad and issm device nodes
// of each adapter port, in version 5 of their ABI.
package madfile

import (
	"fmt"
	"strconv"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	class       = "class/infiniband_mad"
	deviceClass = "class/infiniband"
	major       = 231
	// The first ports have fixed minor numbers: umad's, and then issm's.
	fixedMinors  = 64
	dynamicMajor = 235
)

// Device is the nodes of one adapter port.
type Device struct {
	kernel *kernel.Kernel
	port   *mads.Port
	index  int
	name   string // of the RDMA device
	parent string // the adapter, if this is its management device
	hasQP  [2]bool

	files map[*file]struct{}
}

// Add gives a kernel umadN and issmN, with N the index, for a port of the named
// adapter. An Ethernet port has no issm.
func Add(k *kernel.Kernel, index int, adapter string, port *fabric.Port) *Device {
	return add(&Device{kernel: k, index: index, name: adapter, hasQP: [2]bool{port.Node.LinkLayer == ib.InfiniBand, true}}, port)
}

func add(d *Device, port *fabric.Port) *Device {
	d.port = mads.Of(port)
	d.register()
	port.Node.Health.Watch(func(c fabric.Condition) {
		switch c {
		case fabric.Working:
			d.register()
		case fabric.Absent:
			d.Remove()
		}
	})
	return d
}

func (d *Device) register() {
	for i := range d.names() {
		d.kernel.AddNode(d.node(i))
	}
	d.kernel.Sysfs().Lazily(d.describe)
}

// node returns the device node with that index in names.
func (d *Device) node(i int) kernel.Node {
	node := kernel.Node{Path: "/dev/infiniband/" + d.names()[i], Major: major, Minor: uint32(i*fixedMinors + d.index), Open: d.openMAD}
	if d.index >= fixedMinors {
		node.Major, node.Minor = dynamicMajor, uint32(2*(d.index-fixedMinors)+i)
	}
	if i > 0 {
		node.Open = d.openSM
	}
	return node
}

func (d *Device) describe(root *kernel.Dir) {
	root.Dir(class).Text("abi_version", strconv.Itoa(abi.MADABIVersion))
	for i, name := range d.names() {
		dir, node := root.Dir(class).Dir(name), d.node(i)
		dir.Text("ibdev", d.name)
		dir.Text("port", strconv.Itoa(int(d.port.End.Number)))
		dir.Text("dev", fmt.Sprintf("%d:%d", node.Major, node.Minor))
	}
	if d.parent != "" {
		d.describePlane(root)
	}
}

func (d *Device) refusal() error { return d.port.End.Node.Health.Refusal() }

func (d *Device) names() []string {
	names := []string{fmt.Sprint("umad", d.index)}
	if d.hasQP[0] {
		names = append(names, fmt.Sprint("issm", d.index))
	}
	return names
}

// Remove takes the nodes away, as when the adapter is unplugged. Open files
// lose their agents, and reading them gives EIO.
func (d *Device) Remove() {
	for _, name := range d.names() {
		d.kernel.RemoveNode("/dev/infiniband/" + name)
		d.kernel.Sysfs().Lazily(func(root *kernel.Dir) { root.Dir(class).Remove(name) })
	}
	if d.parent != "" {
		d.kernel.Sysfs().Lazily(func(root *kernel.Dir) { root.Dir(deviceClass).Remove(d.name) })
	}
	for f := range d.files {
		f.Release()
		f.orphaned = true
		f.Readiness().Set(true)
	}
}

func (d *Device) openMAD(*kernel.Process) (kernel.File, error) {
	if err := d.refusal(); err != nil {
		return nil, err
	}
	if d.files == nil {
		d.files = map[*file]struct{}{}
	}
	f := &file{device: d}
	f.Readiness().Latency = wakeLatency
	d.files[f] = struct{}{}
	return f, nil
}

// smFile marks its port as a subnet manager's while it is open.
type smFile struct {
	kernel.BaseFile
	port *mads.Port
}

func (d *Device) openSM(*kernel.Process) (kernel.File, error) {
	if err := d.refusal(); err != nil {
		return nil, err
	}
	if d.port.End.Capabilities&fabric.IsSM != 0 {
		return nil, syscall.EAGAIN
	}
	d.port.SetSM(true)
	return &smFile{port: d.port}, nil
}

func (f *smFile) Release() { f.port.SetSM(false) }
