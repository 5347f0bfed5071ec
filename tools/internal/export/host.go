package export

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

var (
	devicesUp  = gauge("up", "Whether the host's RDMA devices could be listed.")
	deviceInfo = gauge("device_info", "An RDMA device. The value is always 1.", "device", "node_guid", "firmware", "board")
	resources  = gauge("device_resources", "Objects that exist on the device.", "device", "kind")

	portInfo      = gauge("port_info", "A port. The value is always 1.", "device", "port", "link_layer")
	portState     = gauge("port_state", "The logical state: 1 down, 2 init, 3 armed, 4 active.", "device", "port")
	physicalState = gauge("port_physical_state", "The physical state: 2 polling, 3 disabled, 4 training, 5 link up, 6 recovering.", "device", "port")
	driverEvents  = counter("port_driver_events", "The driver's own counters, by its names.", "device", "port", "counter")
	hostPort      = newPortMetrics("port_", "device", "port")
)

func collectHost(h host.Host, out sink) {
	state, err := hoststate.Read(h, "", 0)
	out.put(devicesUp, oneIf(err == nil))
	if err != nil {
		return
	}
	for _, d := range state.Devices {
		var guid string
		if d.GUID != 0 {
			guid = d.GUID.String()
		}
		out.put(deviceInfo, 1, d.Name, guid, d.Firmware, d.Board)
		counts, _ := h.Resources(d.Name)
		for kind, count := range counts {
			out.put(resources, float64(count), d.Name, kind)
		}
	}
	for d, p := range state.Ports() {
		collectPort(p, out, d.Name, fmt.Sprint(p.Number))
	}
}

func collectPort(p *hoststate.Port, out sink, device, port string) {
	now := &p.Latest
	out.put(portInfo, 1, device, port, p.Layer)
	out.putKnown(portState, float64(now.State), device, port)
	out.putKnown(physicalState, float64(now.Phys), device, port)
	out.putKnown(hostPort.rate, bytesPerSecond(now.Gbps), device, port)
	hostPort.putCounters(out, new(now.Reading()), device, port)
	for name, value := range now.Driver {
		out.put(driverEvents, float64(value), device, port, name)
	}
}
