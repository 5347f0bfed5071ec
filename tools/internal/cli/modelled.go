package cli

import (
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Modelled reports whether a tool's figures come from simulated adapters. Unlike
// Simulated, it also holds under "doorbell sim run", and in a guest of "doorbell sim pci".
func (e *Env) Modelled() bool {
	if e.Simulated() {
		return true
	}
	devices, _ := e.Host.Devices() // without any, there are no figures
	return slices.ContainsFunc(devices, func(d host.Device) bool { return SimulatorPlays(e.Host, d.Name) })
}

// SimulatorPlays reports whether a device is the simulator's.
func SimulatorPlays(h host.Host, device string) bool {
	board, _ := fs.ReadFile(h.Sysfs(), "class/infiniband/"+device+"/board_id")
	_, outsideSimRun := os.Stat("/dev/.doorbell") // an EFA has no board's name
	return strings.TrimSpace(string(board)) == "DOORBELL_SIM" || outsideSimRun == nil
}
