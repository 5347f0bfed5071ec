package export

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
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

// folder is a folder of sysfs. Drivers differ in which files they have, and in
// what those hold, so a file that cannot be read is only a value that is absent.
type folder struct {
	sys  fs.FS
	path string
}

func (f folder) text(name string) string {
	text, _ := fs.ReadFile(f.sys, path.Join(f.path, name))
	return strings.TrimSpace(string(text))
}

// number reads the start of "4: ACTIVE" or "2.5 Gb/sec (1X SDR)".
func (f folder) number(name string) (float64, bool) {
	digits, _, _ := strings.Cut(f.text(name), " ")
	n, err := strconv.ParseFloat(strings.TrimSuffix(digits, ":"), 64)
	return n, err == nil
}

func collectHost(h host.Host, out sink) {
	devices, err := h.Devices()
	out.put(devicesUp, oneIf(err == nil))
	for _, device := range devices {
		name := device.Name
		dir := folder{h.Sysfs(), path.Join("class/infiniband", name)}
		var guid string
		if parsed, err := ib.ParseGUID(dir.text("node_guid")); err == nil {
			guid = parsed.String()
		}
		out.put(deviceInfo, 1, name, guid, dir.text("fw_ver"), dir.text("board_id"))

		counts, _ := h.Resources(name)
		for kind, count := range counts {
			out.put(resources, float64(count), name, kind)
		}
		ports, _ := fs.ReadDir(dir.sys, path.Join(dir.path, "ports"))
		for _, port := range ports {
			if number, err := strconv.ParseUint(port.Name(), 10, 8); err == nil {
				counters, _ := h.Counters(name, ib.Port(number))
				collectPort(folder{dir.sys, path.Join(dir.path, "ports", port.Name())}, counters, out, name, port.Name())
			}
		}
	}
}

func collectPort(dir folder, driverCounters map[string]uint64, out sink, device, port string) {
	out.put(portInfo, 1, device, port, dir.text("link_layer"))
	if state, ok := dir.number("state"); ok {
		out.put(portState, state, device, port)
	}
	if state, ok := dir.number("phys_state"); ok {
		out.put(physicalState, state, device, port)
	}
	if gbps, ok := dir.number("rate"); ok {
		hostPort.putRate(out, gbps, device, port)
	}
	hostPort.putCounters(out, func(c portCounter) (uint64, bool) {
		value, err := strconv.ParseUint(dir.text("counters/"+c.file), 10, 64)
		return value, err == nil
	}, device, port)
	for name, value := range driverCounters {
		out.put(driverEvents, float64(value), device, port, name)
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
