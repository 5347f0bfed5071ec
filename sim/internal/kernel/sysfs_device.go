package kernel

import (
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// describe adds the device to sysfs, in Linux's formats.
func (d *Device) describe(root *Dir, node Node) {
	verbs := root.Dir("class/infiniband_verbs")
	verbs.Text("abi_version", strconv.Itoa(abi.ABIVersion))
	char := verbs.Dir(path.Base(node.Path))
	char.Text("ibdev", d.Name)
	char.Text("abi_version", strconv.Itoa(d.DriverABI))
	char.Text("dev", fmt.Sprintf("%d:%d", node.Major, node.Minor))
	describePCI(char.Dir("device"))

	n := d.Adapter.Node
	dir := root.Dir("class/infiniband").Dir(d.Name)
	describePCI(dir.Dir("device"))
	dir.Dir("device").Text("uevent", fmt.Sprintf("DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:%02x:00.0", byte(node.Minor)))
	if d.Interface != "" {
		dir.Dir("device/net").Dir(d.Interface).Text("dev_port", "0")
	}
	dir.Text("node_type", "1: CA")
	dir.Text("node_guid", d.Adapter.NodeGUID().Grouped())
	dir.Text("sys_image_guid", n.SystemGUID.Grouped())
	dir.Show("node_desc", func() string { return n.Description })
	dir.Text("fw_ver", fmt.Sprintf("%d.%d.%04d", firmwareMajor, firmwareMinor, firmwarePatch))
	dir.Text("hw_rev", "0x0")
	dir.Text("hca_type", fmt.Sprint("MT", partID))
	dir.Text("board_id", "DOORBELL_SIM")
	for _, p := range d.Adapter.Ports {
		describePort(dir.Dir("ports").Dir(fmt.Sprint(p.Number)), p)
	}
}

// describePCI gives the identity by which libibverbs picks libmlx5.
func describePCI(dir *Dir) {
	const vendor = 0x15b3
	dir.Text("modalias", fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd00000007bc02sc07i00", vendor, partID, vendor))
	dir.Text("vendor", fmt.Sprintf("%#x", vendor))
	dir.Text("device", fmt.Sprintf("%#x", partID))
	dir.Text("numa_node", "-1")
}

func describePort(dir *Dir, p *hca.Port) {
	dir.Show("lid", func() string { return fmt.Sprintf("0x%x", uint16(p.LID)) })
	dir.Show("lid_mask_count", func() string { return fmt.Sprint(p.LMC) })
	dir.Show("sm_lid", func() string { return fmt.Sprintf("0x%x", uint16(p.SMLID)) })
	dir.Show("sm_sl", func() string { return fmt.Sprint(uint8(p.SMSL)) })
	dir.Show("state", func() string { return fmt.Sprintf("%d: %s", uint8(p.State), strings.ToUpper(p.State.String())) })
	dir.Show("phys_state", func() string { return fmt.Sprintf("%d: %v", uint8(physState(p)), physState(p)) })
	dir.Show("cap_mask", func() string { return fmt.Sprintf("0x%08x", p.Capabilities) })
	dir.Show("rate", func() string {
		return fmt.Sprintf("%g Gb/sec (%dX %v)", p.Speed.Gbps()*float64(p.Width.Lanes()), p.Width.Lanes(), p.Speed)
	})
	dir.Text("link_layer", p.LinkLayer().String())

	dir.Dir("pkeys").Lazily(func(dir *Dir) {
		for i := range p.PKeys {
			dir.Show(strconv.Itoa(i), func() string { return p.PKeys[i].String() })
		}
	})
	describeGIDs(dir, p)
	dir.Dir("counters").Lazily(func(dir *Dir) { describeCounters(dir, p) })
	dir.Dir("hw_counters").Lazily(func(dir *Dir) {
		for c := range p.Transport {
			dir.Show(transport.Counter(c).String(), func() string { return fmt.Sprint(p.Transport[c]) })
		}
	})
}

// describeGIDs lists every slot. An empty one reads as zeros, and reading its
// attributes fails.
func describeGIDs(dir *Dir, p *hca.Port) {
	for i := range gidTableLength(p) {
		name := strconv.Itoa(i)
		dir.Dir("gids").Show(name, func() string {
			gid := gidAt(p, i).gid
			return ib.GUID(gid.Prefix()).Grouped() + ":" + gid.GUID().Grouped()
		})
		dir.Dir("gid_attrs/types").Try(name, func() (string, error) {
			switch entry := gidAt(p, i); {
			case entry.gid.IsZero():
				return "", syscall.EINVAL
			case entry.kind == ib.GIDRoCEv2:
				return "RoCE v2", nil
			}
			return "IB/RoCE v1", nil
		})
		dir.Dir("gid_attrs/ndevs").Try(name, func() (string, error) {
			if p.Ethernet == nil || gidAt(p, i).gid.IsZero() {
				return "", syscall.EINVAL
			}
			return p.Ethernet.NameAt(i), nil
		})
	}
}

// describeCounters shows what the port's performance agent would answer, so
// the error counters stop at the top of their fields.
func describeCounters(dir *Dir, p *hca.Port) {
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
		"port_xmit_discards":           func() uint64 { return min(c.XmitDiscards, math.MaxUint16) },
		"port_rcv_errors":              func() uint64 { return min(c.RcvErrors, math.MaxUint16) },
		"port_rcv_switch_relay_errors": func() uint64 { return min(c.RcvSwitchRelayErrors, math.MaxUint16) },
		"VL15_dropped":                 func() uint64 { return min(c.VL15Dropped, math.MaxUint16) },
		"symbol_error":                 func() uint64 { return min(c.SymbolErrors, math.MaxUint16) },
		"link_downed":                  func() uint64 { return min(c.LinkDowned, math.MaxUint8) },

		"link_error_recovery": never, "local_link_integrity_errors": never, "excessive_buffer_overrun_errors": never,
		"port_rcv_remote_physical_errors": never, "port_rcv_constraint_errors": never, "port_xmit_constraint_errors": never,
	} {
		dir.Show(name, func() string { return fmt.Sprint(value()) })
	}
}
