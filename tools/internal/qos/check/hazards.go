package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hazard is a way in which an SL's traffic cannot leave a port.
type hazard struct {
	sl    ib.SL
	vl    ib.VL
	cause string
}

// hazards gathers the ports of each hazard, so that it is told only once.
type hazards struct {
	ports map[hazard][]*topo.Port
}

func (h *hazards) inspect(p *portState) {
	var (
		weighted   [ib.ManagementVL + 1]bool
		arbitrates bool
		used       [ib.MaxSL + 1][ib.ManagementVL + 1]bool
	)
	for number, block := range p.blocks {
		if block == nil {
			continue
		}
		arbitrates = p.info.OperationalVLs.Count() > 1
		_, _, count := p.span(uint8(number))
		for _, entry := range block.Entries[:count] {
			weighted[entry.VL] = weighted[entry.VL] || entry.Weight > 0
		}
	}
	for _, mapping := range p.mappings {
		for sl, vl := range mapping.VLs {
			found := hazard{sl: ib.SL(sl), vl: vl}
			switch {
			case used[sl][vl]:
			case vl == ib.ManagementVL:
				found.cause = "is dropped: it maps to VL15"
			case int(vl) >= p.info.OperationalVLs.Count():
				found.cause = fmt.Sprintf("maps to VL%d, which is not operational", vl)
			case arbitrates && !weighted[vl]:
				found.cause = fmt.Sprintf("maps to VL%d, which has no weight", vl)
			}
			if used[sl][vl] = true; found.cause != "" {
				h.add(found, p.Port)
			}
		}
	}
}

func (h *hazards) add(found hazard, p *topo.Port) {
	if h.ports == nil {
		h.ports = map[hazard][]*topo.Port{}
	}
	h.ports[found] = append(h.ports[found], p)
}

func (h *hazards) warnings() (warnings []string) {
	bySL := func(a, b hazard) int {
		return cmp.Or(cmp.Compare(a.sl, b.sl), cmp.Compare(a.vl, b.vl), cmp.Compare(a.cause, b.cause))
	}
	for _, found := range slices.SortedFunc(maps.Keys(h.ports), bySL) {
		ports := h.ports[found]
		text := fmt.Sprintf("SL %d %s on %v", found.sl, found.cause, ports[0])
		if len(ports) > 1 {
			text += fmt.Sprintf(" and %d more", len(ports)-1)
		}
		warnings = append(warnings, text)
	}
	return warnings
}
