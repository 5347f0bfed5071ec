package fabric

// PCIMode is the speed and width of a PCI Express link.
type PCIMode struct{ Generation, Lanes int }

// PCILink joins an adapter to its host. It shows in sysfs, and slows nothing.
type PCILink struct {
	// Max is what the adapter and its slot can do, and Current what they agreed on.
	Max, Current PCIMode
}

// Slot returns a link that keeps up with the adapter's fastest port.
func (n *Node) Slot() PCILink {
	const newest, gbpsOfFourth = 6, 250
	mode := PCIMode{Generation: 4, Lanes: 16}
	for p := range n.AllPorts {
		for mode.Generation < newest && p.Speed.Gbps()*float64(p.Width.Lanes()) > float64(int(gbpsOfFourth)<<(mode.Generation-4)) {
			mode.Generation++
		}
	}
	return PCILink{Max: mode, Current: mode}
}
