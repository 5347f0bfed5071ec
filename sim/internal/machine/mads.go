package machine

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/madfile"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func managementName(number int) string { return fmt.Sprint("smi", number) }

// addMADNodes gives each port a umad node, and the port of a multi-plane adapter two.
func (m *Machine) addMADNodes(device *kernel.Device) {
	smi, split := managementName(len(m.multiPlane)), false
	for port := range device.Ports {
		split = mad.Capabilities(port.Capabilities)&mad.IsSMDisabled != 0
		if split {
			madfile.Split(m.Kernel, m.ports, device.Name, smi, port)
			m.ports += 2
		} else {
			madfile.Add(m.Kernel, m.ports, device.Name, port)
			m.ports++
		}
	}
	if split {
		m.multiPlane = append(m.multiPlane, device)
	}
}

// ManagementDevices lists the second device of each multi-plane adapter in the
// slot's machine. Such a device has no uverbs node.
func ManagementDevices(s Slot) (devices []host.Device) {
	for i, parent := range s.machine.multiPlane {
		if parent.Present() {
			devices = append(devices, host.Device{Name: managementName(i), Driver: parent.Driver})
		}
	}
	return devices
}
