package check

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// What a port is compared with.
const (
	sourceSA     = "sa"
	sourceExpect = "expect"
)

// view is somebody's idea of a port's tables. Nil is one that they lack.
type view struct {
	block   func(number uint8) *mad.VLArbitrationTable
	mapping func(in ib.Port) *mad.SLtoVLMappingTable
}

func (r *report) differ(p *portState, source, table, entry string, actual, wanted any) *difference {
	r.Differences = append(r.Differences, difference{
		Node: p.Node.Description, GUID: p.Node.GUID, LID: p.Addressed().LID, Port: p.Number,
		Table: table, Entry: entry, Source: source, Actual: fmt.Sprint(actual), Wanted: fmt.Sprint(wanted),
	})
	return &r.Differences[len(r.Differences)-1]
}

func (r *report) compare(p *portState, source string, other view) {
	for number, actual := range p.blocks {
		if actual == nil {
			continue
		}
		table, first, count := p.span(uint8(number))
		wanted := other.block(uint8(number))
		if wanted == nil {
			r.differ(p, source, "VLArb "+table, fmt.Sprint("block ", number), "a table", "no record")
			continue
		}
		for i, entry := range actual.Entries[:count] {
			if entry != wanted.Entries[i] {
				r.differ(p, source, "VLArb "+table, fmt.Sprint("entry ", first+i), entryText(entry), entryText(wanted.Entries[i]))
			}
		}
	}
	r.compareMappings(p, source, other)
}

func entryText(e mad.VLArbEntry) string { return fmt.Sprintf("VL%d weight %d", e.VL, e.Weight) }

// compareMappings makes one difference of all in-ports that are wrong in the same way.
func (r *report) compareMappings(p *portState, source string, other view) {
	type mismatch struct{ entry, actual, wanted string }
	index := map[mismatch]int{}
	note := func(in int, m mismatch) {
		if _, known := index[m]; !known {
			index[m] = len(r.Differences)
			r.differ(p, source, "SLtoVL", m.entry, m.actual, m.wanted)
		}
		if d := &r.Differences[index[m]]; p.Node.Type == ib.Switch {
			d.InPorts = append(d.InPorts, in)
		}
	}
	for in, actual := range p.mappings {
		wanted := other.mapping(ib.Port(in))
		if wanted == nil {
			note(in, mismatch{"table", "a table", "no record"})
			continue
		}
		for sl, vl := range actual.VLs {
			if vl != wanted.VLs[sl] {
				note(in, mismatch{fmt.Sprint("SL ", sl), fmt.Sprint("VL", vl), fmt.Sprint("VL", wanted.VLs[sl])})
			}
		}
	}
}

func (r *report) compareExpected(p *portState, config *smconf.Config) {
	if p.Node.Type != ib.Switch && p.info.LMC != config.LMC {
		r.differ(p, sourceExpect, "PortInfo", "LMC", p.info.LMC, config.LMC)
	}
	if config.MaxOpVLs != 0 && p.info.OperationalVLs > config.MaxOpVLs && p.Number != 0 {
		r.differ(p, sourceExpect, "PortInfo", "OperationalVLs", p.info.OperationalVLs, fmt.Sprint("at most ", config.MaxOpVLs))
	}
	if !config.QoS {
		return
	}
	tables := config.Tables(p.Node.Type, p.Number, &p.info)
	if p.info.VLCap.Count() > 1 && p.info.VLHighLimit != tables.HighLimit {
		r.differ(p, sourceExpect, "PortInfo", "VLHighLimit", p.info.VLHighLimit, tables.HighLimit)
	}
	r.compare(p, sourceExpect, view{
		block:   func(number uint8) *mad.VLArbitrationTable { return new(tables.Block(number)) },
		mapping: func(ib.Port) *mad.SLtoVLMappingTable { return &tables.SLToVL },
	})
}
