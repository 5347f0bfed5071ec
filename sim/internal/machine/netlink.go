package machine

import "github.com/doorbell-rdma/doorbell/sim/internal/nldev"

// OpenNetlink returns a new NETLINK_RDMA socket. port is its address.
func (m *Machine) OpenNetlink(port uint32) *nldev.Socket {
	devices := make([]nldev.Device, 0, len(m.Kernel.Devices)+len(m.multiPlane))
	for _, d := range m.Kernel.Devices {
		devices = append(devices, nldev.Device{Device: d})
	}
	for i, parent := range m.multiPlane {
		devices = append(devices, nldev.Device{Device: parent, Management: managementName(i)})
	}
	return nldev.Open(m.Kernel, m.cm, devices, port)
}
