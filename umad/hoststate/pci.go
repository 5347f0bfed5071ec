package hoststate

import (
	"fmt"
	"path"
	"regexp"
)

// Function is a PCI function: an adapter, or a port of a bridge.
type Function struct {
	Address string `json:"address"` // such as 0000:3b:00.0
	Current Link   `json:"current"`
	Max     Link   `json:"max"`
}

// Link is the width and speed of a PCIe link. A virtual function has neither.
type Link struct {
	Lanes int     `json:"lanes"`
	GTps  float64 `json:"gtps"` // transfers on each lane, in billions a second
}

// Gbps returns what the link carries after its line code, as Linux's
// PCIE_SPEED2MBS_ENC works it out.
func (l Link) Gbps() float64 {
	raw := float64(l.Lanes) * l.GTps
	switch {
	case l.GTps <= 5:
		return raw * 8 / 10
	case l.GTps <= 32:
		return raw * 128 / 130
	}
	return raw
}

func (l Link) String() string {
	return fmt.Sprintf("x%d at %g GT/s (%.0f Gb/s)", l.Lanes, l.GTps, l.Gbps())
}

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// readPCI goes up from a device's real folder, which lies inside that of its
// function, as that lies inside those of its bridges.
func readPCI(device folder) (functions []Function) {
	for dir := device.resolve(); dir.path != path.Dir(dir.path); dir.path = path.Dir(dir.path) {
		if address := path.Base(dir.path); pciAddress.MatchString(address) {
			functions = append(functions, Function{address, readLink(dir, "current"), readLink(dir, "max")})
		}
	}
	return functions
}

// readLink reads the files of Linux's pci-sysfs.c, such as "16" and "8.0 GT/s PCIe".
func readLink(function folder, which string) Link {
	return Link{int(function.number(which + "_link_width")), function.number(which + "_link_speed")}
}
