package kernel

import (
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// describe adds the device to sysfs, in Linux's formats.
func (d *Device) describe(root *Dir, node Node, slot pciSlot) {
	function := pciFunction{d.Identity.PCIVendor, d.Identity.PCIDevice, classInfiniBand, d.Identity.PCIDriver}
	if d.Identity.Node.LinkLayer == ib.Ethernet {
		function.class = classEthernet
	}
	slot.describe(root, slot.bridgePath(), rootPort, d.Identity.PCILink)
	slot.describe(root, slot.adapterPath(), function, d.Identity.PCILink)
	// A class's device lies below its PCI function, and the class links to it.
	member := func(class, name string) *Dir {
		at := path.Join(slot.adapterPath(), class, name)
		root.Dir("class/"+class).Link(name, at)
		dir := root.Dir(at)
		dir.Link("device", slot.adapterPath())
		dir.Link("subsystem", "class/"+class)
		return dir
	}
	for _, n := range d.NetDevices {
		switch apart := "devices/ethernet/net/" + n.Name; {
		case d.Borrowed:
		case d.Identity.OwnProtocol:
			root.Dir("class/net").Link(n.Name, apart)
			root.Dir(apart).Lazily(n.describe)
		default:
			member("net", n.Name).Lazily(n.describe)
		}
	}
	if d.Interface != "" {
		root.Dir(slot.adapterPath()).Dir("net").Dir(d.Interface).Text("dev_port", "0")
	}

	root.Dir("class/infiniband_verbs").Text("abi_version", strconv.Itoa(abi.ABIVersion))
	char := member("infiniband_verbs", path.Base(node.Path))
	char.Text("ibdev", d.Name)
	char.Text("abi_version", strconv.Itoa(d.DriverABI))
	char.Text("dev", fmt.Sprintf("%d:%d", node.Major, node.Minor))

	n := d.Identity.Node
	dir := member("infiniband", d.Name)
	dir.Text("node_type", d.Identity.NodeType)
	dir.Text("node_guid", d.Identity.NodeGUID.Grouped())
	dir.Text("sys_image_guid", n.SystemGUID.Grouped())
	dir.Show("node_desc", func() string { return n.Description })
	for p := range d.Ports {
		d.describePort(dir.Dir("ports").Dir(fmt.Sprint(p.Number)), p)
	}
	d.Ops.Describe(dir)
}

// withdraw takes the device out of sysfs. Its slot's bridge stays.
func (d *Device) withdraw(root *Dir, node Node, slot pciSlot) {
	address := path.Base(slot.adapterPath())
	for _, parent := range []string{slot.bridgePath(), "bus/pci/devices", "bus/pci/drivers/" + d.Identity.PCIDriver} {
		root.Dir(parent).Remove(address)
	}
	root.Dir("class/infiniband_verbs").Remove(path.Base(node.Path))
	root.Dir("class/infiniband").Remove(d.Name)
	for _, n := range d.NetDevices {
		root.Dir("class/net").Remove(n.Name)
	}
}

var linkLayers = map[ib.LinkLayer]string{ib.LinkUnspecified: "Unknown", ib.InfiniBand: "InfiniBand", ib.Ethernet: "Ethernet"}

// describePort follows the port attributes of Linux's core/sysfs.c.
func (d *Device) describePort(dir *Dir, p *fabric.Port) {
	for name, show := range map[string]func(PortAttributes) string{
		"lid":            func(a PortAttributes) string { return fmt.Sprintf("0x%x", a.LID) },
		"lid_mask_count": func(a PortAttributes) string { return fmt.Sprint(a.LMC) },
		"sm_lid":         func(a PortAttributes) string { return fmt.Sprintf("0x%x", a.SMLID) },
		"sm_sl":          func(a PortAttributes) string { return fmt.Sprint(a.SMSL) },
		"cap_mask":       func(a PortAttributes) string { return fmt.Sprintf("0x%08x", a.PortCapFlags) },
		"link_layer":     func(a PortAttributes) string { return linkLayers[ib.LinkLayer(a.LinkLayer)] },
		"phys_state":     func(a PortAttributes) string { return fmt.Sprintf("%d: %v", a.PhysState, ib.PhysState(a.PhysState)) },
		"state": func(a PortAttributes) string {
			return fmt.Sprintf("%d: %s", a.State, strings.ToUpper(ib.PortState(a.State).String()))
		},
		"rate": func(a PortAttributes) string {
			speed, lanes := ib.Speed(a.Speed), ib.Width(a.ActiveWidth).Lanes()
			return fmt.Sprintf("%g Gb/sec (%dX %v)", speed.Gbps()*float64(lanes), lanes, speed)
		},
	} {
		dir.Show(name, func() string { return show(d.Ops.QueryPort(p)) })
	}
	dir.Dir("pkeys").Lazily(func(dir *Dir) {
		dir.Table(int(d.Ops.QueryPort(p).PKeyTblLen), func(i int) (string, error) { return p.PKeys[i].String(), nil })
	})
	d.describeGIDs(dir, p)
	if !d.Identity.OwnProtocol { // Linux reads these with MADs
		dir.Dir("counters").Lazily(func(dir *Dir) { describeCounters(dir, p) })
	}
}

// describeGIDs lists every slot. An empty one reads as zeros, and reading its
// attributes fails.
func (d *Device) describeGIDs(dir *Dir, p *fabric.Port) {
	length := d.gidTableLength(p)
	dir.Dir("gids").Table(length, func(i int) (string, error) {
		gid := d.gidAt(p, i).gid
		return ib.GUID(gid.Prefix()).Grouped() + ":" + gid.GUID().Grouped(), nil
	})
	dir.Dir("gid_attrs/types").Table(length, func(i int) (string, error) {
		switch entry := d.gidAt(p, i); {
		case entry.gid.IsZero():
			return "", syscall.EINVAL
		case entry.kind == ib.GIDRoCEv2:
			return "RoCE v2", nil
		}
		return "IB/RoCE v1", nil
	})
	dir.Dir("gid_attrs/ndevs").Table(length, func(i int) (string, error) {
		nic := d.roce(p)
		if nic == nil || d.gidAt(p, i).gid.IsZero() {
			return "", syscall.EINVAL
		}
		return nic.NameAt(i), nil
	})
}

// describeCounters shows what the port's performance agent would answer, so
// the error counters stop at the top of their fields.
func describeCounters(dir *Dir, p *fabric.Port) {
	const wordSize = 4
	c := &p.Counters
	never := func() uint64 { return 0 }
	for name, value := range map[string]func() uint64{
		"port_xmit_data":         func() uint64 { return c.XmitBytes / wordSize },
		"port_rcv_data":          func() uint64 { return c.RcvBytes / wordSize },
		"port_xmit_packets":      func() uint64 { return c.XmitPackets },
		"port_rcv_packets":       func() uint64 { return c.RcvPackets },
		"unicast_xmit_packets":   func() uint64 { return c.XmitPackets - c.XmitMulticast },
		"unicast_rcv_packets":    func() uint64 { return c.RcvPackets - c.RcvMulticast },
		"multicast_xmit_packets": func() uint64 { return c.XmitMulticast },
		"multicast_rcv_packets":  func() uint64 { return c.RcvMulticast },

		"port_xmit_wait":               func() uint64 { return min(p.ReadCounters().XmitWait, math.MaxUint32) },
		"port_xmit_discards":           func() uint64 { return min(p.ReadCounters().XmitDiscards, math.MaxUint16) },
		"port_rcv_errors":              func() uint64 { return min(p.ReadCounters().RcvErrors, math.MaxUint16) },
		"port_rcv_switch_relay_errors": func() uint64 { return min(p.ReadCounters().RcvSwitchRelayErrors, math.MaxUint16) },
		"VL15_dropped":                 func() uint64 { return min(p.ReadCounters().VL15Dropped, math.MaxUint16) },
		"symbol_error":                 func() uint64 { return min(p.ReadCounters().SymbolErrors, math.MaxUint16) },
		"link_downed":                  func() uint64 { return min(p.ReadCounters().LinkDowned, math.MaxUint8) },

		"link_error_recovery": never, "local_link_integrity_errors": never, "excessive_buffer_overrun_errors": never,
		"port_rcv_remote_physical_errors": never, "port_rcv_constraint_errors": never, "port_xmit_constraint_errors": never,
	} {
		dir.Show(name, func() string { return fmt.Sprint(value()) })
	}
}
