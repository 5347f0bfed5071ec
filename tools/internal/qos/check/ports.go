package check

import (
	"context"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	blockEntries = len(mad.VLArbitrationTable{}.Entries)
	lastBlock    = mad.VLArbHighBlock + 1
)

// portState is what one out-port itself holds.
type portState struct {
	*topo.Port
	info     mad.PortInfo
	blocks   [lastBlock + 1]*mad.VLArbitrationTable // by number; nil if the port has no such block
	mappings []mad.SLtoVLMappingTable               // by in-port; an adapter has one
}

// outPort is the port's number in an SLtoVL record or modifier.
func (p *portState) outPort() ib.Port {
	if p.Node.Type == ib.Switch {
		return p.Number
	}
	return 0
}

// span says which table a block belongs to, and which of that table's entries
// the port has in it.
func (p *portState) span(block uint8) (table string, first, count int) {
	table, size, first := "low", int(p.info.VLArbLowCap), int(block-mad.VLArbLowBlock)*blockEntries
	if block >= mad.VLArbHighBlock {
		table, size, first = "high", int(p.info.VLArbHighCap), int(block-mad.VLArbHighBlock)*blockEntries
	}
	if p.info.VLCap.Count() < 2 { // one lane needs no arbitration
		size = 0
	}
	return table, first, min(max(size-first, 0), blockEntries)
}

// readPorts asks the node behind end for the tables of its ports that are up.
// It gives up on the node at its first failure.
func readPorts(ctx context.Context, local *umad.Port, end *topo.Port) (ports []*portState, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batch, target := umad.Batch{Port: local}, umad.Target{LID: end.LID}
	stopOnError := func(err error) {
		if err != nil {
			stop(err)
		}
	}

	own := &portState{Port: end}
	batch.Get(target, &own.info, uint32(end.Number), stopOnError)
	if end.Node.Type != ib.Switch || end.Node.EnhancedPort0 {
		ports = append(ports, own)
	}
	inPorts := 1
	if end.Node.Type == ib.Switch {
		inPorts = len(end.Node.Ports)
		for p := range end.Node.Linked() {
			ports = append(ports, &portState{Port: p})
			batch.Get(target, &ports[len(ports)-1].info, uint32(p.Number), stopOnError)
		}
	}
	if err := batch.Run(ctx); err != nil {
		return nil, err
	}

	for _, p := range ports {
		for block := uint8(mad.VLArbLowBlock); block <= lastBlock; block++ {
			if _, _, count := p.span(block); count > 0 {
				p.blocks[block] = new(mad.VLArbitrationTable)
				batch.Get(target, p.blocks[block], mad.VLArbModifier(p.outPort(), block), stopOnError)
			}
		}
		if own.info.CapabilityMask&mad.HasSLMapping != 0 {
			p.mappings = make([]mad.SLtoVLMappingTable, inPorts)
		}
		for in := range p.mappings {
			batch.Get(target, &p.mappings[in], mad.SLtoVLModifier(ib.Port(in), p.outPort()), stopOnError)
		}
		if err := batch.Run(ctx); err != nil {
			return nil, err
		}
	}
	return ports, nil
}
