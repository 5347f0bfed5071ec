package fabric

// PCIMode is the speed and width of a PCI Express link.
type PCIMode struct{ Generation, Lanes int }

// PCILink joins an adapter to its host. It shows in sysfs, and slows nothing.
type PCILink struct {
	// Max is what the adapter and its slot can do, and Current what they agreed on.
	Max, Current PCIMode
}
