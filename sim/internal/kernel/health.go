package kernel

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// register shows a device to programs.
func (k *Kernel) register(d *Device, node Node) {
	k.AddNode(node)
	k.sysfs.Lazily(func(root *Dir) { d.describe(root, node, k.Board.slot(d.Index)) })
}

// follow keeps the kernel's side of a device in step with the adapter's health.
func (k *Kernel) follow(d *Device, node Node) {
	d.Health().Watch(func(c fabric.Condition) {
		switch c {
		case fabric.Working:
			k.register(d, node)
		case fabric.Halted:
			d.Raise(abi.EventDeviceFatal, 0) // and no more: Linux flushes only the queues of its own drivers
		case fabric.Absent:
			k.RemoveNode(node.Path)
			k.sysfs.Lazily(func(root *Dir) { d.withdraw(root, node, k.Board.slot(d.Index)) })
			d.disassociate()
		}
	})
}

// Health returns what faults have done to the card.
func (d *Device) Health() *fabric.Health { return &d.Identity.Node.Health }

// Present reports whether the adapter is in its slot.
func (d *Device) Present() bool { return d.Health().Condition != fabric.Absent }

// disassociate destroys what programs have made, and leaves their files open, like
// Linux's uverbs_destroy_ufile_hw.
func (d *Device) disassociate() {
	d.Raise(abi.EventDeviceFatal, 0)
	for _, f := range slices.Clone(d.files) {
		f.Release()
		f.orphaned = true
	}
}

// refusal returns what stops a call on the file before it is looked at, or nil.
func (f *uverbsFile) refusal() error {
	if f.orphaned {
		return syscall.EIO
	}
	return f.device.Health().Refusal()
}

// needFirmware fails a command on a halted adapter. Those that destroy go
// without it, so that a program can clean up.
func (c *Command) needFirmware() {
	c.Require(c.file.device.Health().Condition == fabric.Working, syscall.EIO)
}

func writeOutlivesFirmware(command uint64) bool {
	switch command {
	case abi.CmdDeallocPD, abi.CmdDeregMR, abi.CmdDeallocMW, abi.CmdDestroyAH, abi.CmdCloseXRCD, abi.CmdDetachMcast:
		return true
	}
	return false
}
