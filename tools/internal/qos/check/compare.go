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

// view is somebody's idea of a port's tables. A nil table is one that they lack,
// and a nil function a kind of table that they could not be asked for.
type view struct {
	block   func(number uint8) *mad.VLArbitrationTable
	mapping func(in ib.Port) *mad.SLtoVLMappingTable
}

func (r *report) differ(p *portState, source, table, entry string, actual, wanted any) *difference {
	r.Differences = append(r.Differences, difference{
		Node: p.Node.Name(), GUID: p.Node.GUID, LID: p.Addressed().LID, Port: p.Number,
		Table: table, Entry: entry, Source: source, Actual: fmt.Sprint(actual), Wanted: fmt.Sprint(wanted),
	})
	return &r.Differences[len(r.Differences)-1]
}

func (r *report) compare(p *portState, source string, other view) {
	r.compareArbitration(p, source, other, "VLArb low", mad.VLArbLowBlock, p.Low)
	r.compareArbitration(p, source, other, "VLArb high", mad.VLArbHighBlock, p.High)
	r.compareMappings(p, source, other)
}

func (r *report) compareArbitration(p *portState, source string, other view, table string, firstBlock uint8, entries []mad.VLArbEntry) {
	if other.block == nil {
		return
	}
	for i, entry := range entries {
		number, slot := firstBlock+uint8(i/blockEntries), i%blockEntries
		switch wanted := other.block(number); {
		case wanted == nil && slot == 0:
			r.differ(p, source, table, fmt.Sprint("block ", number), "a table", "no record")
		case wanted != nil && entry != wanted.Entries[slot]:
			r.differ(p, source, table, fmt.Sprint("entry ", i), entryText(entry), entryText(wanted.Entries[slot]))
		}
	}
}

func entryText(e mad.VLArbEntry) string { return fmt.Sprintf("VL%d weight %d", e.VL, e.Weight) }

// compareMappings makes one difference of all in-ports that are wrong in the same way.
func (r *report) compareMappings(p *portState, source string, other view) {
	if other.mapping == nil {
		return
	}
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
	for in, actual := range p.SLtoVL {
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
