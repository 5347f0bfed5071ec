package sim

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Kill cuts the power of a switch, a router or a host, and so ends a subnet
// manager that runs there. Its links go down. When the fault stops, it starts
// again with nothing configured and its counters at zero.
//
// An adapter stands for its whole host, whose goroutines live on. They find every
// device removed and their [Host.Dial] connections broken, while the other ends
// hear only silence.
func Kill(node *topo.Node) Fault {
	return newFault("kill", func(f *Fabric) (fault.Effect, error) {
		n, err := f.simulatedNode(node)
		if err != nil {
			return nil, err
		}
		h := f.hostOf[node]
		if h == nil {
			return fault.Impair(fabric.Absent, n), nil
		}
		return func(in *fault.Injection) (end func()) {
			mend := fault.Impair(fabric.Absent, h.nodes()...)(in)
			reboot := f.side.Crash(h.first.address)
			return func() { reboot(); mend() }
		}, nil
	})
}

// nodes returns all the adapters of the host.
func (h *Host) nodes() (nodes []*fabric.Node) {
	for _, each := range h.adapters {
		nodes = append(nodes, each.adapter.Node)
	}
	return nodes
}

// RemoveDevice unplugs a host's selected adapter. As on Linux, programs get a fatal
// event and rdma_cm's removal event, calls on open files give EIO, and the device is
// gone from sysfs. When the fault stops it can be opened again.
func RemoveDevice(h *Host) Fault { return h.impairment("remove device", fabric.Absent) }

// FatalEvent halts a host's selected adapter, as an error in its firmware does. Its links
// go down, programs get a fatal event, nothing completes any more, and each verb
// that does not destroy something gives EIO. When the fault stops the driver
// recovers, which removes the device and adds it again.
func FatalEvent(h *Host) Fault { return h.impairment("fatal event", fabric.Halted) }

func (h *Host) impairment(name string, c fabric.Condition) Fault {
	return newFault(name, func(f *Fabric) (fault.Effect, error) {
		if err := f.owns(h); err != nil {
			return nil, err
		}
		return fault.Impair(c, h.adapter.Node), nil
	})
}

func (f *Fabric) owns(h *Host) error {
	switch {
	case h == nil:
		return errors.New("the host is nil")
	case h.fabric != f:
		return fmt.Errorf("%v belongs to another fabric", h)
	}
	return nil
}

// KillSubnetManager ends each subnet's manager and SA. Active ports stay active, but
// nobody routes around a dead link or activates a new one. When the fault stops
// it starts again, unless [Fabric.SetSubnetManager] has replaced it.
func KillSubnetManager() Fault {
	return newFault("kill the subnet manager", func(f *Fabric) (fault.Effect, error) {
		if !f.managers.Any() {
			return nil, errors.New("the fabric has none")
		}
		return func(*fault.Injection) func() { return f.managers.Kill() }, nil
	})
}

// FailCalls makes a host's kernel calls fail with errno, and do nothing else.
// It counts each open, ioctl, write and mmap of the verbs, MAD and rdma_cm
// nodes, except waiting for an event:
//
//	sim.FailCalls(host, syscall.ENOMEM).Nth(7)
func FailCalls(h *Host, errno syscall.Errno) Fault {
	return repeatingFault("fail calls", func(f *Fabric) (fault.Effect, error) {
		if err := f.owns(h); err != nil {
			return nil, err
		}
		return fault.FailCalls(errno, h.nodes()...), nil
	}).require(errno != 0, "errno 0 is no error")
}
