// Package locality says where adapters and GPUs sit in a host, and how far apart
// they are. It reads only sysfs.
package locality

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Place is where a device or some memory is.
type Place struct {
	// Path lists the host bridge, each bridge below it and then the device, as in
	// pci0000:17, 0000:17:02.0, 0000:18:00.0. It is empty for what is not on PCI.
	Path []string
	// Node is the NUMA node, or NoNode.
	Node int
}

// NoNode is the node of a place whose node is not known.
const NoNode = -1

const functions = "bus/pci/devices"

var (
	hostBridge = regexp.MustCompile(`^pci[0-9a-f]{4,}:[0-9a-f]{2}$`)
	function   = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
)

// OfAdapter returns the place of an RDMA device. A software device has none.
func OfAdapter(h host.Host, device string) Place {
	return follow(h.Sysfs(), path.Join("class/infiniband", device))
}

// OfFunction returns the place of the PCI function at an address such as
// 0000:1b:00.0. It also takes nvidia-smi's 00000000:1B:00.0, and lspci's 1b:00.0.
func OfFunction(h host.Host, address string) (Place, error) {
	full := strings.ToLower(strings.TrimSpace(address))
	if strings.Count(full, ":") == 1 {
		full = "0:" + full
	}
	var domain, bus, device, number uint
	if _, err := fmt.Sscanf(full+"\n", "%x:%x:%x.%x\n", &domain, &bus, &device, &number); err != nil {
		return Place{Node: NoNode}, fmt.Errorf("%.40q is not a PCI address such as 0000:1b:00.0", address)
	}
	full = fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, device, number)
	place := follow(h.Sysfs(), path.Join(functions, full))
	if len(place.Path) == 0 {
		return place, fmt.Errorf("PCI function %s: %w", full, fs.ErrNotExist)
	}
	return place, nil
}

// OfMemory returns the place of some of this process's memory.
func OfMemory(h host.Host, memory []byte) Place {
	if node, known := h.NodeOf(memory); known {
		return Place{Node: node}
	}
	return Place{Node: NoNode}
}

// follow reads a link to a device's real folder, which lies inside those of its bridges.
func follow(sys fs.FS, link string) Place {
	target, _ := fs.ReadLink(sys, link)
	place := Place{Node: NoNode}
	for part := range strings.SplitSeq(target, "/") {
		if hostBridge.MatchString(part) || function.MatchString(part) {
			place.Path = append(place.Path, part)
		}
	}
	if len(place.Path) == 0 {
		return place
	}
	if node, err := strconv.Atoi(read(sys, place.Address(), "numa_node")); err == nil && node >= 0 {
		place.Node = node
	}
	return place
}

func read(sys fs.FS, address, name string) string {
	text, _ := fs.ReadFile(sys, path.Join(functions, address, name))
	return strings.TrimSpace(string(text))
}

// Address returns the device's own PCI address, or nothing.
func (p Place) Address() string {
	if len(p.Path) == 0 {
		return ""
	}
	return p.Path[len(p.Path)-1]
}

// GPUs returns the places of a host's GPUs and like accelerators, in the order of their addresses.
func GPUs(h host.Host) (gpus []Place) {
	sys := h.Sysfs()
	entries, _ := fs.ReadDir(sys, functions) // a host may have no PCI
	for _, entry := range entries {
		if address := entry.Name(); isGPU(read(sys, address, "class"), read(sys, address, "vendor")) {
			gpus = append(gpus, follow(sys, path.Join(functions, address)))
		}
	}
	return gpus
}

// isGPU goes by the vendor too, since a server's management controller is also a display.
func isGPU(class, vendor string) bool {
	const display, accelerator, nvidia, amd, intel = "0x03", "0x1200", "0x10de", "0x1002", "0x8086"
	return strings.HasPrefix(class, accelerator) ||
		strings.HasPrefix(class, display) && slices.Contains([]string{nvidia, amd, intel}, vendor)
}

// Distance ranks the way between two places. Below SameHostBridge the way stays
// on PCI switches, and the number counts its steps.
type Distance uint8

// The distances of ways that leave PCI switches. A node that is not known counts as the same.
const (
	SameHostBridge Distance = 32 + iota
	SameNode
	OtherNode
)

// Distance returns how far it is to another place.
func (p Place) Distance(to Place) Distance {
	shared := 0
	for shared < min(len(p.Path), len(to.Path)) && p.Path[shared] == to.Path[shared] {
		shared++
	}
	switch {
	case shared > 1:
		return Distance(min(len(p.Path)+len(to.Path)-2*shared, int(SameHostBridge)-1))
	case p.Node != to.Node && p.Node != NoNode && to.Node != NoNode:
		return OtherNode // also under one host bridge, as in a virtual machine
	case shared == 1:
		return SameHostBridge
	}
	return SameNode
}

// Nearest returns those of some places that are at the least distance.
func (p Place) Nearest(places []Place) (nearest []Place) {
	least := OtherNode
	for _, place := range places {
		distance := p.Distance(place)
		if distance < least {
			least, nearest = distance, nil
		}
		if distance == least {
			nearest = append(nearest, place)
		}
	}
	return nearest
}
