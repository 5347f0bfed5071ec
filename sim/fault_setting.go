package sim

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The faults of this file give a node a wrong setting, which no sweep mends. Where
// they take a port, any linked port of a switch stands for the switch.

// DuplicateLID gives a port the LID that another has.
func DuplicateLID(port, of *topo.Port) Fault {
	return newFault("duplicate LID", func(f *Fabric) (fault.Effect, error) {
		p, original, err := f.twoPorts(port, of)
		switch {
		case err != nil:
			return nil, err
		case original.LID == 0 || p.Address == original.Address:
			return nil, fmt.Errorf("%v has no LID, or is on the same switch", of)
		}
		return fault.Hold(p.Node, func() *ib.LID { return &p.LID }, original.LID, func() { p.Changed(fabric.LIDChanged) }), nil
	})
}

// DuplicateGUID gives a port and its node the GUIDs of another, as burning one
// firmware image into two boards does. A sweep then leaves one of the two out.
func DuplicateGUID(port, of *topo.Port) Fault {
	return newFault("duplicate GUID", func(f *Fabric) (fault.Effect, error) {
		p, original, err := f.twoPorts(port, of)
		switch {
		case err != nil:
			return nil, err
		case p.Node == original.Node:
			return nil, fmt.Errorf("both ports are on %v", port.Node)
		}
		return fault.Sweeping(fault.Both(
			fault.Hold(p.Node, func() *ib.GUID { return &p.Node.GUID }, original.Node.GUID, func() {}),
			fault.Hold(p.Node, func() *ib.GUID { return &p.GUIDs[0] }, original.GUID(), func() { p.Changed(fabric.GIDsChanged) }),
		)), nil
	})
}

// WrongPKey puts key in place of the first P_Key of a port, which is usually that
// of the default partition.
func WrongPKey(port *topo.Port, key ib.PKey) Fault {
	return newFault("wrong P_Key", func(f *Fabric) (fault.Effect, error) {
		p, err := f.managedPort(port)
		if err != nil {
			return nil, err
		}
		return fault.Hold(p.Node, func() *ib.PKey { return &p.PKeys[0] }, key, func() { p.Changed(fabric.PKeysChanged) }), nil
	})
}

// Misroute has a switch send the packets for a port's first LID out by another of
// its ports. With 255 it has no route for them.
func Misroute(node *topo.Node, to *topo.Port, out ib.Port) Fault {
	return newFault("misroute", func(f *Fabric) (fault.Effect, error) {
		n, err := f.simulatedNode(node)
		if err != nil {
			return nil, err
		}
		p, err := f.managedPort(to)
		switch {
		case err != nil:
			return nil, err
		case n.Switch == nil || n.LinkLayer != ib.InfiniBand:
			return nil, fmt.Errorf("%v is not an InfiniBand switch", node)
		case p.LID == 0:
			return nil, fmt.Errorf("%v has no LID", to)
		case out != fabric.NoRoute && n.Port(out) == nil:
			return nil, fmt.Errorf("%v has no port %d", node, out)
		}
		return fault.Misroute(n, p.LID, out), nil
	})
}

// StrayMaster has a port say that it runs the master subnet manager, as one with
// another SM_Key does beside the true master. It configures nothing.
func StrayMaster(port *topo.Port) Fault {
	return newFault("stray master", func(f *Fabric) (fault.Effect, error) {
		p, err := f.managedPort(port)
		switch {
		case err != nil:
			return nil, err
		case p.Capabilities&fabric.IsSM != 0:
			return nil, fmt.Errorf("%v has a subnet manager already", port)
		}
		return fault.StrayMaster(p.Node.Port(port.Addressed().Number)), nil
	})
}

// OldFirmware has a node report an earlier firmware than the others.
func OldFirmware(node *topo.Node) Fault {
	return newFault("old firmware", func(f *Fabric) (fault.Effect, error) {
		n, err := f.simulatedNode(node)
		if err != nil {
			return nil, err
		}
		return fault.Hold(n, func() *fabric.Version { return &n.Firmware }, fabric.Version{Major: 20, Minor: 31, Patch: 1014}, func() {}), nil
	})
}

// managedPort is cabledPort for a fault that exists only on InfiniBand.
func (f *Fabric) managedPort(port *topo.Port) (*fabric.Port, error) {
	p, err := f.cabledPort(port)
	if err == nil && p.Node.LinkLayer != ib.InfiniBand {
		return nil, fmt.Errorf("%v is not an InfiniBand port", port)
	}
	return p, err
}

// twoPorts is managedPort for two ports of one subnet.
func (f *Fabric) twoPorts(one, other *topo.Port) (a, b *fabric.Port, err error) {
	if a, err = f.managedPort(one); err != nil {
		return nil, nil, err
	}
	if b, err = f.managedPort(other); err != nil {
		return nil, nil, err
	}
	if a.Subnet != b.Subnet {
		return nil, nil, fmt.Errorf("%v and %v are in different subnets", one, other)
	}
	return a, b, nil
}
