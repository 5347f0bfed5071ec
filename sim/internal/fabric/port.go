package fabric

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// What every simulated port is capable of.
const (
	DataVLs      = 8
	MaxMTU       = ib.MTU4096
	GUIDCap      = 8
	AdapterPKeys = 128
	SwitchPKeys  = 8
)

// Adapter is the card behind a port. The port never calls it from within Ready,
// Send or Drop.
type Adapter interface {
	// Pull gives up the next packet of one SL, which the link will take at
	// once. If more is to follow, it calls Ready. A [Carrier] asks until it gets nil.
	Pull(sl ib.SL) *wire.Packet
	// Receive lends a packet for a QP other than 0 and 1.
	Receive(p *wire.Packet)
	// PortChanged says that the port's attributes have changed.
	PortChanged(Change)
}

// Manager is the management side of an end port.
type Manager interface {
	// ReceiveMAD hands over a packet for QP 0 or 1. On a switch, in is the
	// port by which it came.
	ReceiveMAD(in *Port, p *wire.Packet)
	// PortChanged says that a port's attributes have changed. On a switch,
	// that may be any of its ports.
	PortChanged(*Port, Change)
}

// Change is a set of things that have happened to a port.
type Change uint16

// The changes. A state change is also one of the first four if it fits.
const (
	BecameActive Change = 1 << iota
	LeftActive
	LinkCameUp
	LinkWentDown
	StateChanged
	LIDChanged
	SMChanged
	PKeysChanged
	GIDsChanged
	CapabilitiesChanged
	Reregister
)

// Address is what only an end port has: an adapter's port, or port 0 of a
// switch, whose other ports share it. What every packet needs comes first, up to NeedsGRH.
type Address struct {
	Adapter    Adapter
	PKeys      []ib.PKey
	LID, SMLID ib.LID
	LMC        uint8
	// NeedsGRH marks a virtual function, which shares its LID and is found by GID.
	NeedsGRH bool

	FormerLID     ib.LID // before the node was last reset, for a diagnosis
	SMSL          ib.SL
	SubnetTimeout ib.Timeout
	GIDPrefix     uint64
	GUIDs         [GUIDCap]ib.GUID
	Capabilities  uint32 // PortInfo's CapabilityMask
	// Subnet is the same for ports that cables and switches join, and 0 without a
	// cable. LIDs repeat from one subnet to the next.
	Subnet int32

	PKeyViolations, QKeyViolations uint16

	Manager Manager
}

// Port is one port of a node. Whoever changes an attribute calls Changed.
//
// The fields are in the order of the processor's 64-byte cache lines, and prefetch.go fetches ranges
// of them. A port fills 12 lines. Returning credits takes the first, and receiving the first two.
type Port struct {
	*Address
	Node   *Node
	fabric *Fabric
	epoch  uint32 // counts the link's trainings; a packet of an earlier one is lost

	Number         ib.Port
	State          ib.PortState // set with SetState
	HeadOfQueue    uint8        // lifetime on a switch: 4.096 µs × 2^n; above 19 for ever
	Width          ib.Width
	Speed          ib.Speed
	MTU            ib.MTU         // the neighbour's, and so the active one
	OperationalVLs uint8          // how many, not PortInfo's code
	relays         bool           // it is a switch's
	tapped         bool           // a tap hears what it sends
	stalled        bool           // there is data, and none of it can go
	spent          [DataVLs]int32 // credits that the peer has not returned

	Traffic  Traffic
	Counters Counters

	Peer    *Port
	Carrier Carrier   // nil on InfiniBand
	late    *lateLine // nil until a packet is held up
	slToVL  SLToVL
	Arbiter Arbiter
	cable
	output

	Link *Link // nil without a cable
	Phys ib.PhysState
	// FrameLimit is the size of the largest frame that an Ethernet port takes.
	FrameLimit int
	// BeforeRead holds what faults do to the counters before each reading.
	BeforeRead []*func()
	// ArmingFaults counts the faults that make the port refuse to leave Init.
	ArmingFaults int

	slToVLByInput []SLToVL     // nil while all inputs have one table
	expiry        *clock.Event // nil until a packet waits long
}

// Traffic is the bytes that have crossed a port's link, less management datagrams. Nothing resets it.
type Traffic struct{ Sent, Received uint64 }

// Counters are a port's performance counters. They do not saturate; whoever
// reports them does that.
type Counters struct {
	XmitBytes, XmitPackets uint64 // bytes are from LRH to ICRC
	XmitWait               uint64 // ticks with data to send but no credit or no weight
	RcvBytes, RcvPackets   uint64

	XmitDiscards         uint64
	RcvErrors            uint64
	RcvSwitchRelayErrors uint64
	VL15Dropped          uint64
	SymbolErrors         uint64
	LinkDowned           uint64

	XmitMulticast, RcvMulticast uint64
}

// Bits of Capabilities that the fabric's own parts use.
const (
	IsSM                uint32 = 1 << 1
	defaultCapabilities uint32 = 1<<3 | 1<<6 | 1<<11 | 3<<14 // traps, SL mapping, system image GUID, extended speeds, second mask
	adapterCapabilities uint32 = 1<<16 | 1<<22 | 1<<25       // CM, capability mask notice, client reregistration

	forever = 31
)

func (p *Port) init(n *Node, number ib.Port) {
	*p = Port{
		Node: n, fabric: n.Fabric, Number: number, relays: n.Switch != nil,
		State: ib.PortDown, Phys: ib.PhysPolling, Width: defaultWidth, Speed: defaultSpeed, MTU: MaxMTU,
		OperationalVLs: DataVLs, HeadOfQueue: forever, Arbiter: defaultArbiter,
	}
	p.sender.Fire, p.sender.Owner = p.transmit, (*sender)(p)
	if !p.IsEndPort() {
		p.Address = n.ports[0].Address
		return
	}
	p.Address = &Address{GIDPrefix: ib.DefaultPrefix, Capabilities: defaultCapabilities}
	p.GUIDs[0] = n.GUID + ib.GUID(number)
	if n.Switch != nil {
		p.PKeys = make([]ib.PKey, SwitchPKeys)
		p.State, p.Phys = ib.PortInit, ib.PhysLinkUp
		if !n.EnhancedPort0 {
			p.State = ib.PortActive
		}
	} else {
		p.PKeys = make([]ib.PKey, AdapterPKeys)
		p.Capabilities |= adapterCapabilities
	}
	p.PKeys[0] = ib.DefaultPKey
}

func (p *Port) String() string { return fmt.Sprintf("%v port %d", p.Node, p.Number) }

// IsEndPort reports whether the port has an address of its own.
func (p *Port) IsEndPort() bool { return !p.relays || p.Number == 0 }

// GUID returns the port's permanent GUID.
func (a *Address) GUID() ib.GUID { return a.GUIDs[0] }

// GID returns the GID at an index, which is zero if there is none.
func (a *Address) GID(index int) ib.GID {
	if index < 0 || index >= len(a.GUIDs) || a.GUIDs[index] == 0 {
		return ib.GID{}
	}
	return ib.MakeGID(a.GIDPrefix, a.GUIDs[index])
}

// Owns reports whether lid is one of the port's LIDs.
func (a *Address) Owns(lid ib.LID) bool { return a.LID != 0 && lid>>a.LMC == a.LID>>a.LMC }

// SetState changes the logical state.
func (p *Port) SetState(state ib.PortState) {
	change := StateChanged
	switch {
	case p.State == state:
		return
	case state == ib.PortActive:
		change |= BecameActive
	case p.State == ib.PortActive:
		change |= LeftActive
	}
	switch {
	case state == ib.PortDown:
		change |= LinkWentDown
	case p.State == ib.PortDown:
		change |= LinkCameUp
	}
	p.State = state
	p.Changed(change)
}

// Changed tells the port's adapter and manager of a change, and has the port
// look again at what it can send. The change may be none.
func (p *Port) Changed(change Change) {
	if p.ready|p.queued != 0 {
		p.wake()
	}
	if change == 0 {
		return
	}
	if p.Adapter != nil {
		p.Adapter.PortChanged(change)
	}
	if p.Manager != nil {
		p.Manager.PortChanged(p, change)
	}
}

// SLToVL gives the VL of each SL.
type SLToVL [ib.MaxSL + 1]ib.VL

// SLToVL returns the table for packets that came by in and leave by p. On an
// adapter in is 0. Until one is set, SLs are dealt out over the operational VLs.
func (p *Port) SLToVL(in ib.Port) (table SLToVL) {
	for sl := range table {
		table[sl] = p.vl(in, ib.SL(sl))
	}
	return table
}

// mapping is where a port finds its table.
type mapping uint8

const (
	dealtOut mapping = iota
	oneTable
	tableByInput
)

// SetSLToVL replaces the table that SLToVL returns.
func (p *Port) SetSLToVL(in ib.Port, table SLToVL) {
	if !p.relays {
		p.SetEverySLToVL(table)
		return
	}
	if p.mapping != tableByInput {
		p.slToVLByInput = slices.Repeat([]SLToVL{p.SLToVL(0)}, p.Node.Ports+1)
	}
	p.mapping, p.slToVLByInput[in] = tableByInput, table
}

// SetEverySLToVL gives one table to packets from every input.
func (p *Port) SetEverySLToVL(table SLToVL) {
	p.mapping, p.slToVL, p.slToVLByInput = oneTable, table, nil
	p.Changed(0)
}

func (p *Port) vl(in ib.Port, sl ib.SL) ib.VL {
	switch p.mapping {
	case dealtOut:
		return ib.VL(uint8(sl) % p.OperationalVLs)
	case oneTable:
		return p.slToVL[sl&ib.MaxSL]
	}
	return p.slToVLByInput[in][sl&ib.MaxSL]
}
