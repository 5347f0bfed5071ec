package inspect

import (
	"context"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A table is read in blocks of this many entries.
const (
	forwardingBlock  = len(mad.LinearForwardingTable{}.Ports)
	pkeyBlock        = len(mad.PKeyTable{}.PKeys)
	arbitrationBlock = len(mad.VLArbitrationTable{}.Entries)
)

// Blocks returns the numbers of the blocks that one of the port's tables has, or
// one of its switch's. The table is given as any attribute of its type.
func (p *Port) Blocks(table mad.Attribute) []int {
	switch table := table.(type) {
	case *mad.GUIDInfo:
		return blocks(0, int(p.Info.GUIDCap), len(table.GUIDs))
	case *mad.PKeyTable:
		return blocks(0, p.pkeys(), pkeyBlock)
	case *mad.VLArbitrationTable:
		low, high := p.arbitrationEntries()
		return append(blocks(mad.VLArbLowBlock, low, arbitrationBlock), blocks(mad.VLArbHighBlock, high, arbitrationBlock)...)
	case *mad.LinearForwardingTable:
		return blocks(0, p.Node.forwardedLIDs(), forwardingBlock)
	case *mad.MulticastForwardingTable:
		return blocks(0, int(p.Node.Switch.MulticastFDBCap), len(table.PortMasks))
	}
	return nil
}

// blocks numbers, from first on, the blocks of that size which hold the entries.
func blocks(first, entries, size int) (numbers []int) {
	for i := 0; i*size < entries; i++ {
		numbers = append(numbers, first+i)
	}
	return numbers
}

// getBlocks adds to a batch the reading of one attribute for each block number.
// It asks for a block when the last has come, so a silent node costs one timeout.
func getBlocks[T any, P interface {
	*T
	mad.Attribute
}](batch *umad.Batch, n *Node, numbers []int, modifier func(block int) uint32, done func([]T, error)) {
	tables, asked := make([]T, len(numbers)), 0
	var next func(error)
	next = func(err error) {
		switch {
		case err != nil:
			done(nil, err)
		case asked == len(numbers):
			done(tables, nil)
		default:
			batch.Get(n.Target, P(&tables[asked]), modifier(numbers[asked]), next)
			asked++
		}
	}
	next(nil)
}

// await runs one of the functions that add to a batch, and returns its result.
func await[T any](ctx context.Context, n *Node, get func(*umad.Batch, func(T, error))) (result T, err error) {
	err = n.run(ctx, func(batch *umad.Batch, done func(error)) {
		get(batch, func(got T, err error) {
			result = got
			done(err)
		})
	})
	return result, err
}

// forwardedLIDs returns how many LIDs, from 0, the switch looks up. It drops the others (14.2.5.10).
func (n *Node) forwardedLIDs() int { return int(min(n.Switch.LinearFDBTop, ib.MaxUnicastLID)) + 1 }

// ReadForwarding returns, indexed by LID, the port by which a switch sends each
// LID on, or [mad.NoPort]. LIDs past the end have no route either.
func (n *Node) ReadForwarding(ctx context.Context) ([]ib.Port, error) {
	return await(ctx, n, n.GetForwarding)
}

// GetForwarding adds [Node.ReadForwarding] to a batch.
func (n *Node) GetForwarding(batch *umad.Batch, done func([]ib.Port, error)) {
	numbers := blocks(0, n.forwardedLIDs(), forwardingBlock)
	getBlocks(batch, n, numbers, func(block int) uint32 { return uint32(block) }, func(tables []mad.LinearForwardingTable, err error) {
		ports := slices.Grow([]ib.Port(nil), len(tables)*forwardingBlock)
		for _, table := range tables {
			ports = append(ports, table.Ports[:]...)
		}
		done(ports[:min(len(ports), n.forwardedLIDs())], err)
	})
}

// pkeys returns the length of the P_Key table. A switch's outer ports have their own (14.2.5.7).
func (p *Port) pkeys() int {
	if p.Node.IsSwitch() && p.Number != 0 {
		return int(p.Node.Switch.PartitionEnforcementCap)
	}
	return int(p.Node.Info.PartitionCap)
}

// ReadPKeys returns the port's P_Key table. Empty slots are zero.
func (p *Port) ReadPKeys(ctx context.Context) ([]ib.PKey, error) {
	return await(ctx, p.Node, p.GetPKeys)
}

// GetPKeys adds [Port.ReadPKeys] to a batch.
func (p *Port) GetPKeys(batch *umad.Batch, done func([]ib.PKey, error)) {
	modifier := func(block int) uint32 { return mad.PKeyModifier(p.selector(), uint16(block)) }
	getBlocks(batch, p.Node, p.Blocks(new(mad.PKeyTable)), modifier, func(tables []mad.PKeyTable, err error) {
		var keys []ib.PKey
		for _, table := range tables {
			keys = append(keys, table.PKeys[:]...)
		}
		done(keys[:min(len(keys), p.pkeys())], err)
	})
}

// selector is the port's number in a table's modifier. An adapter answers for
// the port that the request reached.
func (p *Port) selector() ib.Port {
	if p.Node.IsSwitch() {
		return p.Number
	}
	return 0
}

// arbitrationEntries returns the lengths of the two arbitration tables, which
// have at most two blocks each. A port with one lane has neither (14.2.5.9).
func (p *Port) arbitrationEntries() (low, high int) {
	if p.Info.VLCap.Count() < 2 {
		return 0, 0
	}
	return min(int(p.Info.VLArbLowCap), 2*arbitrationBlock), min(int(p.Info.VLArbHighCap), 2*arbitrationBlock)
}

// QoS is how a port shares its link among the service levels.
type QoS struct {
	DataVLs   int // how many are operational
	HighLimit uint8
	High, Low []mad.VLArbEntry // as long as the port's tables
	// SLtoVL has a table for each in-port that was asked for. It is nil if the
	// port maps nothing, and so sends every SL on VL 0.
	SLtoVL []mad.SLtoVLMappingTable
}

// ReadQoS reads the tables for the packets that leave by p. A switch has an
// SL-to-VL table for each port that they may have come in by (14.2.5.8); with no
// in-port given, all are read, from port 0 up. An adapter has one.
func (p *Port) ReadQoS(ctx context.Context, in ...ib.Port) (*QoS, error) {
	q := &QoS{DataVLs: p.Info.OperationalVLs.Count(), HighLimit: p.Info.VLHighLimit}
	numbers := p.Blocks(new(mad.VLArbitrationTable))
	tables, err := await(ctx, p.Node, func(batch *umad.Batch, done func([]mad.VLArbitrationTable, error)) {
		getBlocks(batch, p.Node, numbers, func(block int) uint32 { return mad.VLArbModifier(p.selector(), uint8(block)) }, done)
	})
	if err != nil {
		return nil, err
	}
	for i, table := range tables {
		if numbers[i] < mad.VLArbHighBlock {
			q.Low = append(q.Low, table.Entries[:]...)
		} else {
			q.High = append(q.High, table.Entries[:]...)
		}
	}
	low, high := p.arbitrationEntries()
	q.Low, q.High = q.Low[:low], q.High[:high]
	q.SLtoVL, err = await(ctx, p.Node, func(batch *umad.Batch, done func([]mad.SLtoVLMappingTable, error)) { p.GetSLtoVL(batch, in, done) })
	if err != nil {
		return nil, err
	}
	return q, nil
}

// GetSLtoVL adds to a batch the reading of [QoS.SLtoVL] alone; see [Port.ReadQoS].
func (p *Port) GetSLtoVL(batch *umad.Batch, in []ib.Port, done func([]mad.SLtoVLMappingTable, error)) {
	if p.home().CapabilityMask&mad.HasSLMapping == 0 {
		done(nil, nil)
		return
	}
	getBlocks(batch, p.Node, p.inPorts(in), func(in int) uint32 { return mad.SLtoVLModifier(ib.Port(in), p.selector()) }, done)
}

func (p *Port) inPorts(given []ib.Port) (numbers []int) {
	switch {
	case !p.Node.IsSwitch():
		return []int{0}
	case len(given) == 0:
		return blocks(0, int(p.Node.Info.NumPorts)+1, 1)
	}
	for _, in := range given {
		numbers = append(numbers, int(in))
	}
	return numbers
}

// Obstacle is why a port sends nothing on a VL. It reads as the end of "the SL
// maps to VL 3, which …".
type Obstacle string

// The obstacles.
const (
	NoObstacle     Obstacle = ""
	Dropped        Obstacle = "drops it" // VL 15 is for subnet management alone
	NotOperational Obstacle = "is not operational"
	NoWeight       Obstacle = "has no weight"
)

// Obstacle returns why the packets that map to vl cannot leave the port, if they cannot.
func (q *QoS) Obstacle(vl ib.VL) Obstacle {
	weighted := func(e mad.VLArbEntry) bool { return e.VL == vl && e.Weight > 0 }
	switch {
	case vl == ib.ManagementVL:
		return Dropped
	case int(vl) >= q.DataVLs:
		return NotOperational
	case q.Arbitrates() && !slices.ContainsFunc(q.High, weighted) && !slices.ContainsFunc(q.Low, weighted):
		return NoWeight
	}
	return NoObstacle
}

// Arbitrates reports whether High and Low decide who sends. A single lane has the link to itself.
func (q *QoS) Arbitrates() bool { return q.DataVLs > 1 && len(q.High)+len(q.Low) > 0 }
