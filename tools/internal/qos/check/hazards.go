package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hazard is a way in which an SL's traffic cannot leave a port.
type hazard struct {
	sl    ib.SL
	vl    ib.VL
	cause inspect.Obstacle
}

// hazards gathers the ports of each hazard, so that it is told only once.
type hazards struct {
	ports map[hazard][]*topo.Port
}

func (h *hazards) add(p *portState) {
	if h.ports == nil {
		h.ports = map[hazard][]*topo.Port{}
	}
	var seen [ib.MaxSL + 1][ib.ManagementVL + 1]bool // most in-ports map alike
	for _, mapping := range p.SLtoVL {
		for sl, vl := range mapping.VLs {
			if seen[sl][vl] {
				continue
			}
			seen[sl][vl] = true
			if found := (hazard{ib.SL(sl), vl, p.Obstacle(vl)}); found.cause != inspect.NoObstacle {
				h.ports[found] = append(h.ports[found], p.Port)
			}
		}
	}
}

func (h hazard) String() string {
	if h.cause == inspect.Dropped {
		return fmt.Sprintf("SL %d is dropped: it maps to VL15", h.sl)
	}
	return fmt.Sprintf("SL %d maps to VL%d, which %s", h.sl, h.vl, h.cause)
}

func (h *hazards) warnings() (warnings []string) {
	bySL := func(a, b hazard) int {
		return cmp.Or(cmp.Compare(a.sl, b.sl), cmp.Compare(a.vl, b.vl), cmp.Compare(a.cause, b.cause))
	}
	for _, found := range slices.SortedFunc(maps.Keys(h.ports), bySL) {
		ports := h.ports[found]
		text := fmt.Sprintf("%v on %v", found, ports[0])
		if len(ports) > 1 {
			text += fmt.Sprintf(" and %d more", len(ports)-1)
		}
		warnings = append(warnings, text)
	}
	return warnings
}
