package packet

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Opcode is a BTH opcode: a transport or-ed with an operation, as in RC|SendOnly.
type Opcode uint8

// The transports.
const (
	RC  = Opcode(wire.RC)
	UC  = Opcode(wire.UC)
	UD  = Opcode(wire.UD)
	XRC = Opcode(wire.XRC)
	// SRD is the simulator's own invention, since AWS does not publish EFA's packets.
	SRD = Opcode(wire.SRD)
)

// CNP is RoCE v2's congestion notification, which is an opcode by itself.
const CNP = Opcode(wire.CNP)

const infiniBandCNP Opcode = 0x80 // IB_OPCODE_CNP in Linux

// The operations.
const (
	SendFirst          = Opcode(wire.SendFirst)
	SendMiddle         = Opcode(wire.SendMiddle)
	SendLast           = Opcode(wire.SendLast)
	SendLastImmediate  = Opcode(wire.SendLastImmediate)
	SendOnly           = Opcode(wire.SendOnly)
	SendOnlyImmediate  = Opcode(wire.SendOnlyImmediate)
	WriteFirst         = Opcode(wire.WriteFirst)
	WriteMiddle        = Opcode(wire.WriteMiddle)
	WriteLast          = Opcode(wire.WriteLast)
	WriteLastImmediate = Opcode(wire.WriteLastImmediate)
	WriteOnly          = Opcode(wire.WriteOnly)
	WriteOnlyImmediate = Opcode(wire.WriteOnlyImmediate)
	ReadRequest        = Opcode(wire.ReadRequest)
	ReadResponseFirst  = Opcode(wire.ReadResponseFirst)
	ReadResponseMiddle = Opcode(wire.ReadResponseMiddle)
	ReadResponseLast   = Opcode(wire.ReadResponseLast)
	ReadResponseOnly   = Opcode(wire.ReadResponseOnly)
	Acknowledge        = Opcode(wire.Acknowledge)
	AtomicAcknowledge  = Opcode(wire.AtomicAcknowledge)
	CompareSwap        = Opcode(wire.CompareSwap)
	FetchAdd           = Opcode(wire.FetchAdd)
	SendLastInvalidate = Opcode(wire.SendLastInvalidate)
	SendOnlyInvalidate = Opcode(wire.SendOnlyInvalidate)
)

var transportNames = [256]string{RC: "RC", UC: "UC", UD: "UD", XRC: "XRC", SRD: "simulated SRD"}

var operationNames = [256]string{
	SendFirst: "SEND First", SendMiddle: "SEND Middle", SendLast: "SEND Last", SendOnly: "SEND Only",
	SendLastImmediate: "SEND Last with Immediate", SendOnlyImmediate: "SEND Only with Immediate",
	SendLastInvalidate: "SEND Last with Invalidate", SendOnlyInvalidate: "SEND Only with Invalidate",
	WriteFirst: "WRITE First", WriteMiddle: "WRITE Middle", WriteLast: "WRITE Last", WriteOnly: "WRITE Only",
	WriteLastImmediate: "WRITE Last with Immediate", WriteOnlyImmediate: "WRITE Only with Immediate",
	ReadRequest: "READ Request", ReadResponseFirst: "READ Response First", ReadResponseMiddle: "READ Response Middle",
	ReadResponseLast: "READ Response Last", ReadResponseOnly: "READ Response Only",
	Acknowledge: "Acknowledge", AtomicAcknowledge: "Atomic Acknowledge",
	CompareSwap: "Compare and Swap", FetchAdd: "Fetch and Add",
}

// Transport returns o without its operation.
func (o Opcode) Transport() Opcode { return Opcode(wire.Opcode(o).Transport()) }

// Operation returns o without its transport.
func (o Opcode) Operation() Opcode { return Opcode(wire.Opcode(o).Operation()) }

// Known reports whether o is one of the operations above, of one of the transports.
func (o Opcode) Known() bool {
	return transportNames[o.Transport()] != "" && operationNames[o.Operation()] != ""
}

func (o Opcode) String() string {
	switch {
	case o.IsCNP():
		return "CNP"
	case !o.Known():
		return fmt.Sprintf("opcode 0x%02x", uint8(o))
	}
	return transportNames[o.Transport()] + " " + operationNames[o.Operation()]
}

// IsResponse reports whether o goes from the responder to the requester.
func (o Opcode) IsResponse() bool { return o.Known() && wire.Opcode(o).Has(wire.Response) }

// IsCNP reports whether o is a congestion notification, of RoCE v2 or of InfiniBand.
func (o Opcode) IsCNP() bool { return o == CNP || o == infiniBandCNP }

// extensionSize returns the bytes of extension headers that follow the BTH.
func (o Opcode) extensionSize() int {
	if !o.Known() {
		return 0
	}
	return wire.Opcode(o).ExtensionSize()
}

// payloadSize returns the payload of a packet with this many bytes from its BTH through its ICRC.
func (o Opcode) payloadSize(length int, pad uint8) int {
	return length - bthSize - o.extensionSize() - int(pad) - icrcSize
}

// extensions returns the empty headers that follow a BTH with this opcode.
func (o Opcode) extensions() []header {
	if !o.Known() {
		return nil
	}
	var all []header
	for _, extension := range extensionOrder {
		if wire.Opcode(o).Has(extension.trait) {
			all = append(all, extension.make())
		}
	}
	return all
}

var extensionOrder = []struct {
	trait wire.Trait
	make  func() header
}{
	{wire.XRCETH, func() header { return new(XRCETH) }},
	{wire.DETH, func() header { return new(DETH) }},
	{wire.RETH, func() header { return new(RETH) }},
	{wire.AtomicETH, func() header { return new(AtomicETH) }},
	{wire.AETH, func() header { return new(AETH) }},
	{wire.AtomicAckETH, func() header { return new(AtomicAckETH) }},
	{wire.ImmDt, func() header { return new(ImmDt) }},
	{wire.IETH, func() header { return new(IETH) }},
}
