package smconf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// What most ports have, and so what warnings assume.
const (
	commonVLs             = 8
	commonVLCode  mad.VLs = 4
	commonEntries         = 8
)

// review warns of what shows only once the whole file is known.
func (p *parser) review() {
	p.reviewUnknown()
	port := mad.PortInfo{OperationalVLs: commonVLCode, VLArbHighCap: commonEntries, VLArbLowCap: commonEntries}
	if limit := p.config.MaxOpVLs; limit != 0 {
		port.OperationalVLs = min(commonVLCode, limit)
	}
	for _, option := range slices.SortedFunc(maps.Keys(p.lines), func(a, b string) int { return p.lines[a] - p.lines[b] }) {
		parts := qosOption.FindStringSubmatch(option)
		if parts == nil {
			continue
		}
		p.option, p.line = option, p.lines[option]
		switch o := p.options(parts[1]); parts[2] {
		case "vlarb_high":
			p.reviewArbitration(o.High, port.OperationalVLs)
		case "vlarb_low":
			p.reviewArbitration(o.Low, port.OperationalVLs)
		case "sl2vl":
			p.reviewVLs(o.SLToVL, port.OperationalVLs)
		}
	}
	if p.config.QoS {
		p.reviewWeights("ca", p.config.Tables(ib.CA, 1, &port))
		p.reviewWeights("swe", p.config.Tables(ib.Switch, 1, &port))
	} else if p.blameFirstOptionSet() {
		p.warnf("no qos_ option has any effect without the line \"qos TRUE\"")
	}
}

func (p *parser) blameFirstOptionSet() (found bool) {
	for option, line := range p.lines {
		parts := qosOption.FindStringSubmatch(option)
		if parts == nil || found && line > p.line {
			continue
		}
		o := p.options(parts[1])
		if map[string]bool{"high_limit": o.HighLimit != nil, "vlarb_high": o.High != nil, "vlarb_low": o.Low != nil, "sl2vl": o.SLToVL != nil}[parts[2]] {
			p.option, p.line, found = option, line, true
		}
	}
	return found
}

func hasWeight(e mad.VLArbEntry) bool { return e.Weight != 0 }

func (p *parser) reviewArbitration(entries []mad.VLArbEntry, operational mad.VLs) {
	if len(entries) > commonEntries && slices.ContainsFunc(entries[commonEntries:], hasWeight) {
		p.warnf("has %d entries; a port whose table holds %d loses the rest", len(entries), commonEntries)
	}
	var vls []ib.VL
	for _, e := range entries[:min(len(entries), commonEntries)] {
		if hasWeight(e) {
			vls = append(vls, e.VL)
		}
	}
	p.reviewVLs(vls, operational)
}

func (p *parser) reviewVLs(vls []ib.VL, operational mad.VLs) {
	var moves []string
	for vl := range ib.ManagementVL {
		if masked := vl & vlMask(operational); masked != vl && slices.Contains(vls, vl) {
			moves = append(moves, fmt.Sprintf("VL%d becomes VL%d", vl, masked))
		}
	}
	if moves != nil {
		p.warnf("on a link with %v, %s", operational, strings.Join(moves, ", "))
	}
}

// reviewWeights warns of VLs that carry an SL and can never send.
func (p *parser) reviewWeights(portType string, t Tables) {
	var starved []string
	entries := slices.Concat(t.High, t.Low)
	for vl := range ib.ManagementVL {
		served := slices.ContainsFunc(entries, func(e mad.VLArbEntry) bool { return e.VL == vl && hasWeight(e) })
		if sl := slices.Index(t.SLToVL.VLs[:], vl); sl >= 0 && !served {
			starved = append(starved, fmt.Sprintf("VL%d (SL %d)", vl, sl))
		}
	}
	if starved == nil {
		return
	}
	for _, option := range []string{"qos_" + portType + "_vlarb_low", "qos_vlarb_low", "qos_" + portType + "_vlarb_high", "qos_vlarb_high"} {
		if line, ok := p.lines[option]; ok {
			p.option, p.line = option, line
			p.warnf("no weight in either table, so nothing is sent on %s", strings.Join(starved, ", "))
			break
		}
	}
	p.warnings = slices.Compact(p.warnings) // adapters and switches may share the line
}
