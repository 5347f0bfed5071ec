package sim

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// HostKind is the ways in which a host or its adapter differs from the usual
// one: a ConnectX-6 in a bare x86-64 machine. Each field is something that real
// clusters have, and any of them can be combined.
type HostKind struct {
	// PageSize is 4096 if zero. Many arm64 servers have 65536. With pages that
	// large the kernel refuses a CQ whose ring starts inside a page, as Linux
	// did until late 2023.
	PageSize int
	// Container puts the program in a network namespace that shares a RoCE
	// device with its node. The GID table starts with the node's addresses,
	// from which the other hosts cannot be reached.
	Container bool
	// VirtualFunction makes the adapter an SR-IOV function. On InfiniBand it
	// refuses an address without a GID, and drops a packet without one. On RoCE
	// its node GUID is zero.
	VirtualFunction bool
	// MultiPlane makes the adapter a multi-plane ConnectX-8, whose subnet
	// management packets go through a separate device that has no verbs.
	MultiPlane bool
	// NoAtomics makes an adapter that offers no atomic operations.
	NoAtomics bool
	// TimeoutFloor makes the adapter retry as a ConnectX-6 on RoCE does: a few
	// times early, and then at most every 537 ms, even with zero retries.
	TimeoutFloor bool
	// HighUARs numbers the adapter's doorbell pages from 65536, as on a host
	// where other programs hold all the lower numbers.
	HighUARs bool
	// LateOverrun makes a QP outlive the overrun of its CQ until the QP next
	// has a completion to report. By default all QPs of the CQ fail at once.
	LateOverrun bool
}

// kinds returns the kind of each computer.
func (f *Fabric) kinds() (map[*computer]HostKind, error) {
	kinds := map[*computer]HostKind{}
	for _, c := range f.computers {
		kinds[c] = f.config.Kind
	}
	for _, i := range slices.Sorted(maps.Keys(f.config.KindOf)) {
		if i < 0 || i >= len(f.numbered) {
			return nil, fmt.Errorf("KindOf names host %d, in a fabric of %d hosts", i, len(f.numbered))
		}
		kinds[f.numbered[i].computer] = f.config.KindOf[i]
	}
	for _, c := range f.computers {
		if size := kinds[c].PageSize; !slices.Contains([]int{0, 4 << 10, 16 << 10, 64 << 10}, size) {
			return nil, fmt.Errorf("HostKind.PageSize is %d; it must be 4096, 16384 or 65536", size)
		}
	}
	return kinds, nil
}

// PageSize returns the size of the host's memory pages.
func (h *Host) PageSize() int { return h.adapter.PageSize }

// Addrs returns the IP addresses of the host's RoCE interfaces. In a
// [HostKind.Container], those of the node are not among them.
func (h *Host) Addrs() ([]netip.Addr, error) {
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	var addrs []netip.Addr
	for _, each := range h.adapters {
		for _, port := range each.adapter.Ports {
			if port.Ethernet == nil {
				continue
			}
			for _, prefix := range port.Ethernet.Addresses() {
				addrs = append(addrs, prefix.Addr())
			}
		}
	}
	return addrs, nil
}
