package kernel

import (
	"path"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

// register shows a device to programs.
func (k *Kernel) register(d *Device, node Node) {
	k.AddNode(node)
	k.sysfs.Lazily(func(root *Dir) { d.describe(root, node) })
}

// follow keeps the kernel's side of a device in step with the adapter's health.
func (k *Kernel) follow(d *Device, node Node) {
	d.Adapter.Node.Health.Watch(func(c fabric.Condition) {
		switch c {
		case fabric.Working:
			k.register(d, node)
		case fabric.Halted:
			d.halt()
		case fabric.Absent:
			k.RemoveNode(node.Path)
			k.sysfs.expand()
			k.sysfs.Dir("class/infiniband_verbs").Remove(path.Base(node.Path))
			k.sysfs.Dir("class/infiniband").Remove(d.Name)
			d.disassociate()
		}
	})
}

// Present reports whether the adapter is in its slot.
func (d *Device) Present() bool { return d.Adapter.Node.Health.Condition != fabric.Absent }

// halt is an internal error of the firmware. The card writes no more CQEs, and
// Linux flushes only the queues of its own drivers.
func (d *Device) halt() {
	for _, f := range d.files {
		for _, o := range f.objects {
			if qp, ok := o.(*queuePair); ok {
				qp.Modify(transport.Reset, transport.Attributes{})
			}
		}
	}
	d.Raise(abi.EventDeviceFatal, 0)
}

// disassociate destroys what programs have made, and leaves their files open.
func (d *Device) disassociate() {
	d.Raise(abi.EventDeviceFatal, 0)
	for _, f := range slices.Clone(d.files) {
		f.Release()
		f.context, f.orphaned = nil, true
	}
}

// refusal returns what stops a call on the file before it is looked at, or nil.
func (f *uverbsFile) refusal() error {
	if f.orphaned {
		return syscall.EIO
	}
	return f.device.Adapter.Node.Health.Refusal()
}

// needFirmware fails a command on a halted adapter. Those that destroy go
// without it, so that a program can clean up.
func (c *command) needFirmware() {
	c.require(c.file.device.Adapter.Node.Health.Condition == fabric.Working, syscall.EIO)
}

func outlivesFirmware(id methodID) bool {
	switch id {
	case methodID{abi.ObjectDevice, abi.MethodInvokeWrite}, // which is judged by what it wraps
		methodID{abi.ObjectPD, abi.MethodPDDestroy}, methodID{abi.ObjectMR, abi.MethodMRDestroy},
		methodID{abi.ObjectMW, abi.MethodMWDestroy}, methodID{abi.ObjectAH, abi.MethodAHDestroy},
		methodID{abi.ObjectCQ, abi.MethodCQDestroy}, methodID{abi.ObjectQP, abi.MethodQPDestroy},
		methodID{abi.ObjectSRQ, abi.MethodSRQDestroy}, methodID{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjDestroy}:
		return true
	}
	return false
}

func writeOutlivesFirmware(command uint64) bool {
	switch command {
	case abi.CmdDeallocPD, abi.CmdDeregMR, abi.CmdDeallocMW, abi.CmdDestroyAH, abi.CmdDetachMcast:
		return true
	}
	return false
}
