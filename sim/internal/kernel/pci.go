package kernel

import (
	"encoding/binary"
	"fmt"
	"path"
	"strconv"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// Board is what a machine has round its adapters.
type Board struct {
	// PCIDomain is the first part of the first adapters' PCI addresses.
	PCIDomain uint16
	// NUMA is the machine's nodes. None means two sockets of 32 cores.
	NUMA []NUMANode
}

// NUMANode is a socket, with its processors in sysfs's two notations.
type NUMANode struct {
	Number          int
	CPUList, CPUMap string
}

var twoSockets = []NUMANode{{0, "0-31", "00000000,ffffffff"}, {1, "32-63", "ffffffff,00000000"}}

func (b Board) nodes() []NUMANode {
	if len(b.NUMA) == 0 {
		return twoSockets
	}
	return b.NUMA
}

func (b Board) describe(root *Dir) {
	for _, node := range b.nodes() {
		dir := root.Dir(fmt.Sprint("devices/system/node/node", node.Number))
		dir.Text("cpulist", node.CPUList)
		dir.Text("cpumap", node.CPUMap)
	}
}

// rootBuses has a host bridge for each slot of a board. The sockets share them
// evenly. A machine with more adapters than slots takes further PCI domains.
var rootBuses = [...]uint8{0x17, 0x3a, 0x4d, 0x5d, 0x97, 0xba, 0xcd, 0xdb}

// pciSlot is a root port, and the adapter on the next bus.
type pciSlot struct {
	domain  uint16
	rootBus uint8
	node    NUMANode
}

func (b Board) slot(index int) pciSlot {
	nodes, place := b.nodes(), index%len(rootBuses)
	return pciSlot{b.PCIDomain + uint16(index/len(rootBuses)), rootBuses[place], nodes[place*len(nodes)/len(rootBuses)]}
}

func (s pciSlot) bridgePath() string {
	return fmt.Sprintf("devices/pci%04x:%02x/%04[1]x:%02[2]x:02.0", s.domain, s.rootBus)
}

func (s pciSlot) adapterPath() string {
	return fmt.Sprintf("%s/%04x:%02x:00.0", s.bridgePath(), s.domain, s.rootBus+1)
}

// pciFunction is what tells one function's configuration space from another's.
type pciFunction struct {
	vendor, device uint16
	class          uint32
	driver         string
}

// Class codes, from Linux's include/linux/pci_ids.h and pci.ids.
const (
	classEthernet   = 0x020000
	classInfiniBand = 0x020700
	classBridge     = 0x060400
)

const subsystem = 7 // the ID that every function gives its board

var rootPort = pciFunction{vendor: 0x8086, device: 0x347a, class: classBridge, driver: "pcieport"}

// linkSpeeds is by generation, as Linux's pci_speed_string writes them.
var linkSpeeds = map[int]string{1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0", 6: "64.0"}

// describe adds a function of the slot to sysfs, as Linux's pci-sysfs.c does.
func (s pciSlot) describe(root *Dir, at string, f pciFunction, link *fabric.PCILink) {
	dir, address, driver := root.Dir(at), path.Base(at), "bus/pci/drivers/"+f.driver
	alias := fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00", f.vendor, f.device, f.vendor, subsystem, f.class>>16, byte(f.class>>8))
	for name, text := range map[string]string{
		"vendor": fmt.Sprintf("0x%04x", f.vendor), "subsystem_vendor": fmt.Sprintf("0x%04x", f.vendor),
		"device": fmt.Sprintf("0x%04x", f.device), "subsystem_device": fmt.Sprintf("0x%04x", subsystem),
		"class": fmt.Sprintf("0x%06x", f.class), "revision": "0x00", "modalias": alias,
		// libpci, and perftest with it, exits if it cannot read these two.
		"irq": "0", "resource": "0x0000000000000000 0x0000000000000000 0x0000000000000000",
		"numa_node": strconv.Itoa(s.node.Number), "local_cpulist": s.node.CPUList, "local_cpus": s.node.CPUMap,
		"uevent": fmt.Sprintf("DRIVER=%s\nPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s\nMODALIAS=%s", f.driver, f.class, f.vendor, f.device, address, alias),
	} {
		dir.Text(name, text)
	}
	if link != nil {
		for prefix, mode := range map[string]*fabric.PCIMode{"max": &link.Max, "current": &link.Current} {
			dir.Show(prefix+"_link_speed", func() string { return linkSpeeds[mode.Generation] + " GT/s PCIe" })
			dir.Show(prefix+"_link_width", func() string { return strconv.Itoa(mode.Lanes) })
		}
	}
	dir.Binary("config", s.configHeader(f))
	dir.Link("driver", driver)
	dir.Link("subsystem", "bus/pci")
	root.Dir(driver).Link(address, at)
	root.Dir("bus/pci/devices").Link(address, at)
}

// configHeader returns as much of a function's configuration space as Linux
// shows without CAP_SYS_ADMIN. The offsets are those of linux/pci_regs.h.
func (s pciSlot) configHeader(f pciFunction) []byte {
	const (
		vendorAt, deviceAt, commandAt, classAt, typeAt, busesAt, subsystemAt = 0x00, 0x02, 0x04, 0x08, 0x0e, 0x18, 0x2c

		memoryAndMaster, bridgeType = 0x6, 1
	)
	header, le := make([]byte, 64), binary.LittleEndian
	le.PutUint16(header[vendorAt:], f.vendor)
	le.PutUint16(header[deviceAt:], f.device)
	le.PutUint16(header[commandAt:], memoryAndMaster)
	le.PutUint32(header[classAt:], f.class<<8)
	if f.class == classBridge {
		header[typeAt] = bridgeType
		copy(header[busesAt:], []byte{s.rootBus, s.rootBus + 1, s.rootBus + 1}) // primary, secondary, subordinate
	} else {
		le.PutUint32(header[subsystemAt:], subsystem<<16|uint32(f.vendor))
	}
	return header
}
