package kernel

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// NetDevice is the network interface of a port: Ethernet's, or IPoIB's.
type NetDevice struct {
	Name  string // ethN or ibN
	Index int
	Port  *fabric.Port
}

// addNetDevices names and numbers an interface for each of a new device's ports.
func (k *Kernel) addNetDevices(d *Device) {
	const firstIndex = 2 // lo has 1
	for p := range d.Ports {
		stem, count := "ib", &k.infiniBandPorts
		if p.Node.LinkLayer == ib.Ethernet {
			stem, count = "eth", &k.ethernetPorts
		}
		d.NetDevices = append(d.NetDevices, NetDevice{fmt.Sprint(stem, *count), firstIndex + k.infiniBandPorts + k.ethernetPorts, p})
		*count++
	}
}

// MTU returns the size of the largest IP packet.
func (n NetDevice) MTU() int {
	const ipoibDatagram = 2044 // in a broadcast group of 2048
	if nic := ethernet.Of(n.Port); nic != nil {
		return nic.MTU()
	}
	return ipoibDatagram
}

// address is the MAC address, or IPoIB's QP number and GID (RFC 4391, 9.1.1).
func (n NetDevice) address() net.HardwareAddr {
	if nic := ethernet.Of(n.Port); nic != nil {
		return nic.MAC[:]
	}
	gid := n.Port.GID(0)
	return slices.Concat([]byte{0, 0, 0, 0x80 + byte(n.Port.Number)}, gid[:])
}

// describe follows Linux's net/core/net-sysfs.c.
func (n NetDevice) describe(dir *Dir) {
	const etherType, infiniBandType = "1", "32" // ARPHRD_*
	p := n.Port
	ifUp := func(up, down string) func() string {
		return func() string {
			if p.State == ib.PortActive {
				return up
			}
			return down
		}
	}
	if p.Node.LinkLayer == ib.Ethernet {
		dir.Text("type", etherType)
	} else {
		dir.Text("type", infiniBandType)
		dir.Text("mode", "datagram")
		dir.Show("pkey", func() string { return p.PKeys[0].String() })
	}
	dir.Text("ifindex", strconv.Itoa(n.Index))
	dir.Text("dev_id", "0x0")
	dir.Text("dev_port", strconv.Itoa(int(p.Number)-1))
	dir.Show("address", func() string { return n.address().String() })
	dir.Show("addr_len", func() string { return strconv.Itoa(len(n.address())) })
	dir.Show("mtu", func() string { return strconv.Itoa(n.MTU()) })
	dir.Show("operstate", ifUp("up", "down"))
	dir.Show("carrier", ifUp("1", "0"))
	dir.Show("speed", func() string { return fmt.Sprintf("%.0f", 1000*p.Speed.Gbps()*float64(p.Width.Lanes())) })
}
