package sim

import (
	"cmp"
	"fmt"
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
)

// SlowSlot has the PCIe link of a host's selected adapter run with fewer lanes, or
// at an older generation, as that of a badly seated card does. Zero leaves either
// at its best. The fault shows in sysfs, and slows no traffic.
func SlowSlot(h *Host, lanes, generation int) Fault {
	return newFault("slow slot", func(f *Fabric) (fault.Effect, error) {
		if err := f.owns(h); err != nil {
			return nil, err
		}
		link := h.adapter.PCI
		if lanes > link.Max.Lanes || generation > link.Max.Generation {
			return nil, fmt.Errorf("the slot of %v has %d lanes of generation %d, and cannot be made wider or faster", h, link.Max.Lanes, link.Max.Generation)
		}
		slow := fabric.PCIMode{Generation: cmp.Or(generation, link.Max.Generation), Lanes: cmp.Or(lanes, link.Max.Lanes)}
		return fault.Hold(h.adapter.Node, func() *fabric.PCIMode { return &link.Current }, slow, func() {}), nil
	}).require(lanes != 0 || generation != 0, "give the lanes or the generation").
		require(bits.OnesCount(uint(lanes)) <= 1 && lanes >= 0, "a slot has 1, 2, 4, 8 or 16 lanes, not %d", lanes).
		require(generation >= 0, "%d is no generation of PCIe", generation)
}
