package machine

import (
	"net"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
)

// Interface is the network interface of a port.
type Interface struct {
	hostnet.Interface
	Port *fabric.Port
}

// Fabric returns the network that the machine's adapters are in.
func (m *Machine) Fabric() *fabric.Fabric { return m.Kernel.Devices[0].Identity.Node.Fabric }

// Interfaces lists the interfaces in the order of their indexes. It needs the clock's lock.
func (m *Machine) Interfaces() (all []Interface) {
	for _, device := range m.Kernel.Devices {
		for _, n := range device.NetDevices {
			i := hostnet.Interface{Name: n.Name, MTU: n.MTU(), Addresses: m.network.Addresses(n.Port)}
			if nic := ethernet.Of(n.Port); nic != nil {
				i.MAC = net.HardwareAddr(nic.MAC[:])
			} else { // a veth stands in for IPoIB, and needs a MAC address
				node := n.Port.Node.Index
				i.MAC = net.HardwareAddr{0x02, 0x1b, byte(n.Port.Number), byte(node >> 16), byte(node >> 8), byte(node)}
			}
			all = append(all, Interface{i, n.Port})
		}
	}
	return all
}

// FabricAddresses returns the IP addresses of all hosts' ports in the fabric. It needs the clock's lock.
func (m *Machine) FabricAddresses() (all []netip.Addr) {
	for _, n := range m.Fabric().Nodes {
		for p := range n.AllPorts {
			if n.Switch != nil {
				break
			}
			for _, address := range m.network.Addresses(p) {
				all = append(all, address.Addr())
			}
		}
	}
	return all
}

// AttachLoopback makes lo an interface of the first adapter, for a machine
// that has the adapters of other hosts and none of their interfaces.
func (m *Machine) AttachLoopback() {
	if first := m.Kernel.Devices[0]; !first.Identity.OwnProtocol {
		m.cm.AttachLoopback(first)
	}
	for _, d := range m.Kernel.Devices {
		d.Borrowed = true
	}
}
