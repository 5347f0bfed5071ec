// Package machine puts a simulated computer together: one kernel, with the
// verbs, MAD and rdma_cm device nodes of any number of adapters.
package machine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
)

// Machine is a kernel and its adapters.
type Machine struct {
	Clock  *clock.Clock
	Kernel *kernel.Kernel
	// Owners has, for each of Kernel.Devices, the name of the host that it belongs to.
	Owners []string

	network    *rdmacm.Network
	cm         *rdmacm.Stack
	ports      int              // how many have a umad node
	multiPlane []*kernel.Device // the parents of smi0, smi1 and so on
}

// New returns a machine that has no adapter yet. It needs the clock's lock, as Add does.
func New(c *clock.Clock, network *rdmacm.Network) *Machine {
	m := &Machine{Clock: c, Kernel: new(kernel.Kernel), network: network}
	m.cm = network.Install(m.Kernel, c)
	return m
}

// Add plugs in an adapter of the host called owner, as the named device.
func (m *Machine) Add(driver kernel.Driver, owner, name string) {
	device := m.Kernel.AddDevice(driver)
	device.Name = name
	if !device.Identity.OwnProtocol {
		m.addMADNodes(device)
		m.cm.AddDevice(device, len(m.Owners))
	}
	m.Owners = append(m.Owners, owner)
}

// Slot is one adapter's place in a machine. A sim.Host embeds one, which lets
// [Join] reach the host's insides while package sim exports none of them.
type Slot struct {
	machine *Machine
	index   int
}

// Slot returns the place of the adapter at that index.
func (m *Machine) Slot(index int) Slot { return Slot{m, index} }

func (s Slot) slot() Slot { return s }

// Of returns the machine that a host's Go programs use.
func Of(host interface{ slot() Slot }) *Machine { return host.slot().machine }

// DriverOf returns the driver of a host's selected adapter.
func DriverOf(host interface{ slot() Slot }) kernel.Driver {
	return Of(host).Kernel.Devices[host.slot().index].Ops
}

// Check returns an error unless the hosts are of one fabric, and select different adapters.
func Check[H interface{ slot() Slot }](hosts []H) error {
	seen := map[Slot]bool{}
	for _, h := range hosts {
		s := h.slot()
		switch {
		case s.machine.network != Of(hosts[0]).network:
			return errors.New("the hosts belong to different fabrics")
		case seen[s]:
			return fmt.Errorf("%s is named twice", s.machine.Owners[s.index])
		}
		seen[s] = true
	}
	return nil
}

// Join makes a machine on which outside programs run. It has all the
// adapters of one or more hosts, which stay usable.
//
// With one host, the devices keep their names. With several they are numbered
// from mlx5_0: first the adapters that select the hosts, and then their others.
func Join[H interface{ slot() Slot }](hosts []H) (*Machine, error) {
	if err := Check(hosts); err != nil {
		return nil, err
	}
	first := Of(hosts[0])
	var slots []Slot
	for _, h := range hosts {
		slots = append(slots, h.slot())
	}
	for _, h := range hosts {
		owner := h.slot().machine
		for i := range owner.Owners {
			if s := owner.Slot(i); !slices.Contains(slots, s) {
				slots = append(slots, s)
			}
		}
	}

	first.Clock.Lock()
	defer first.Clock.Unlock()
	m := New(first.Clock, first.network)
	for i, s := range slots {
		device := s.machine.Kernel.Devices[s.index]
		name := fmt.Sprint(device.Identity.Name, "_", i)
		if len(hosts) == 1 {
			name = device.Name
		}
		m.Add(device.Ops, s.machine.Owners[s.index], name)
	}
	return m, nil
}
