package hca

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Kind is how an adapter and its machine differ from the usual ones. The
// fields are those of sim.HostKind, which explains them.
type Kind struct {
	PageSize        int
	Container       bool
	VirtualFunction bool
	MultiPlane      bool
	NoAtomics       bool
	TimeoutFloor    bool
	HighUARs        bool
	LateOverrun     bool
}

// applyKind sets up what a new adapter's kind decides.
func (a *Adapter) applyKind(rank int) {
	k := &a.Profile.Kind
	k.PageSize = cmp.Or(k.PageSize, memory.PageSize)
	if k.HighUARs {
		a.uars = newTable[UAR](1<<16, 0, MaxUARs)
	}
	a.uars.limit /= a.UARsPerPage()
	for _, p := range a.Ports {
		switch {
		case p.Ethernet == nil:
			p.NeedsGRH = k.VirtualFunction
			if k.MultiPlane { // its QP 0 is on a second device
				p.Capabilities |= uint32(mad.IsSMDisabled)
			}
		case k.Container:
			p.Ethernet.EnterContainer(rank)
		}
	}
}

// NodeGUID returns the GUID that the adapter reports to its own host. A virtual
// function on RoCE has none until an administrator gives it one.
func (a *Adapter) NodeGUID() ib.GUID {
	if a.Profile.VirtualFunction && a.Node.LinkLayer == ib.Ethernet {
		return 0
	}
	return a.Node.GUID
}
