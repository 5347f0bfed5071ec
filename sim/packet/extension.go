package packet

import (
	"github.com/google/gopacket"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// XRCETH is the XRC Extended Transport Header, which names the receiving SRQ.
type XRCETH struct {
	base
	SRQ uint32
}

// LayerType returns [LayerTypeXRCETH].
func (*XRCETH) LayerType() gopacket.LayerType { return LayerTypeXRCETH }

// SerializeTo puts the header before what b holds.
func (h *XRCETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*XRCETH) size() int { return 4 }

func (h *XRCETH) walk(c *codec) {
	c.reserved(8)
	number(c, "SRQ", 24, asQPN, &h.SRQ)
}

// DETH is the Datagram Extended Transport Header (9.3.2).
type DETH struct {
	base
	QKey  ib.QKey
	SrcQP ib.QPN
}

// LayerType returns [LayerTypeDETH].
func (*DETH) LayerType() gopacket.LayerType { return LayerTypeDETH }

// SerializeTo puts the header before what b holds.
func (h *DETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*DETH) size() int { return 8 }

func (h *DETH) walk(c *codec) {
	number(c, "QKey", 32, asKey, &h.QKey)
	c.reserved(8)
	number(c, "SrcQP", 24, asQPN, &h.SrcQP)
}

// RETH is the RDMA Extended Transport Header (9.3.3).
type RETH struct {
	base
	Address uint64
	RKey    uint32
	Length  uint32
}

// LayerType returns [LayerTypeRETH].
func (*RETH) LayerType() gopacket.LayerType { return LayerTypeRETH }

// SerializeTo puts the header before what b holds.
func (h *RETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*RETH) size() int { return 16 }

func (h *RETH) walk(c *codec) {
	number(c, "Address", 64, inHex, &h.Address)
	number(c, "RKey", 32, asKey, &h.RKey)
	number(c, "Length", 32, inDecimal, &h.Length)
}

// AtomicETH is the Atomic Extended Transport Header (9.3.4).
type AtomicETH struct {
	base
	Address          uint64
	RKey             uint32
	SwapAdd, Compare uint64
}

// LayerType returns [LayerTypeAtomicETH].
func (*AtomicETH) LayerType() gopacket.LayerType { return LayerTypeAtomicETH }

// SerializeTo puts the header before what b holds.
func (h *AtomicETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*AtomicETH) size() int { return 28 }

func (h *AtomicETH) walk(c *codec) {
	number(c, "Address", 64, inHex, &h.Address)
	number(c, "RKey", 32, asKey, &h.RKey)
	number(c, "SwapAdd", 64, inHex, &h.SwapAdd)
	number(c, "Compare", 64, inHex, &h.Compare)
}

// AETH is the ACK Extended Transport Header (9.3.5).
type AETH struct {
	base
	Syndrome Syndrome
	MSN      uint32
}

// LayerType returns [LayerTypeAETH].
func (*AETH) LayerType() gopacket.LayerType { return LayerTypeAETH }

// SerializeTo puts the header before what b holds.
func (h *AETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*AETH) size() int { return 4 }

func (h *AETH) walk(c *codec) {
	number(c, "Syndrome", 8, byName, &h.Syndrome)
	number(c, "MSN", 24, inDecimal, &h.MSN)
}

// AtomicAckETH is the value that an atomic operation found.
type AtomicAckETH struct {
	base
	Original uint64
}

// LayerType returns [LayerTypeAtomicAckETH].
func (*AtomicAckETH) LayerType() gopacket.LayerType { return LayerTypeAtomicAckETH }

// SerializeTo puts the header before what b holds.
func (h *AtomicAckETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*AtomicAckETH) size() int { return 8 }

func (h *AtomicAckETH) walk(c *codec) { number(c, "Original", 64, inHex, &h.Original) }

// ImmDt is immediate data (9.3.6).
type ImmDt struct {
	base
	Data uint32
}

// LayerType returns [LayerTypeImmDt].
func (*ImmDt) LayerType() gopacket.LayerType { return LayerTypeImmDt }

// SerializeTo puts the header before what b holds.
func (h *ImmDt) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*ImmDt) size() int { return 4 }

func (h *ImmDt) walk(c *codec) { number(c, "Data", 32, asKey, &h.Data) }

// IETH is the Invalidate Extended Transport Header (9.3.7).
type IETH struct {
	base
	RKey uint32
}

// LayerType returns [LayerTypeIETH].
func (*IETH) LayerType() gopacket.LayerType { return LayerTypeIETH }

// SerializeTo puts the header before what b holds.
func (h *IETH) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (*IETH) size() int { return 4 }

func (h *IETH) walk(c *codec) { number(c, "RKey", 32, asKey, &h.RKey) }
