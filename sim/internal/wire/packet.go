// Package wire is a packet as the simulator carries it: header fields in a
// struct, and the payload. Only a tap turns it into bytes.
package wire

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

// Framing is what surrounds a packet's transport headers.
type Framing uint8

// The framings.
const (
	InfiniBand Framing = iota // LRH, and a GRH if Global
	RoCEv1                    // Ethernet and GRH
	RoCEv2                    // Ethernet, IP and UDP; the GIDs are the IP addresses
	PFC                       // Ethernet and a pause, with no transport headers; only taps see one
)

// LongestPause is the time in a PFC frame, in units of 512 bit times.
const LongestPause = 0xffff

// MAC is an Ethernet address.
type MAC [6]byte

// Packet holds every header field. Framing, Global and Opcode say which of
// them are on the wire. What an InfiniBand switch reads comes first, up to SrcQP.
type Packet struct {
	// Payload is without padding. It comes from Resize, or from a [Loan] and is then only to be read.
	Payload []byte
	Framing Framing
	// Corrupt marks a packet whose CRCs no longer match.
	Corrupt bool

	// Local route header. On Ethernet, SL is the priority in a VLAN tag.
	VL         ib.VL
	SL         ib.SL
	DLID, SLID ib.LID

	// Base transport header.
	Opcode    Opcode
	Solicited bool
	MigReq    bool
	AckReq    bool
	PKey      ib.PKey
	DestQP    ib.QPN
	PSN       ib.PSN

	// DETH. Senders always set SrcQP, for filters and diagnoses; a receiver
	// may look at it only in a datagram.
	QKey  ib.QKey
	SrcQP ib.QPN

	// Ethernet and UDP.
	DstMAC, SrcMAC MAC
	VLAN           uint16 // zero if untagged
	SrcPort        uint16
	// A PFC frame names priorities, one bit each. It pauses some and resumes the rest.
	PauseNamed, Paused uint8

	// Global route header, or IP header.
	Global       bool
	TrafficClass uint8
	HopLimit     uint8
	FlowLabel    uint32
	SGID, DGID   ib.GID

	SRQ uint32 // XRCETH

	// RETH and AtomicETH.
	VA               uint64
	RKey             uint32
	DMALength        uint32
	SwapAdd, Compare uint64

	// AETH and AtomicAckETH.
	Syndrome uint8
	MSN      uint32
	Original uint64

	Immediate     uint32 // ImmDt, read as a big-endian number
	InvalidateKey uint32 // IETH

	// Requester is not on the wire. Only a diagnosis reads it.
	Requester Requester

	buffer   []byte
	borrowed **Packet // its place in a Loan, or nil
}

// Requester is the queue pair whose request a packet carries or answers.
type Requester struct {
	Node uint32 // its index, plus one
	QPN  ib.QPN
}

// Sizes of the parts of a packet, in bytes.
const (
	lrhSize      = 8
	grhSize      = 40
	bthSize      = 12
	icrcSize     = 4
	vcrcSize     = 2
	ethernetSize = 14 + 4 // with the frame check sequence
	vlanSize     = 4
	ipv4Size     = 20
	udpSize      = 8

	// MaxPayload is the largest MTU.
	MaxPayload = 4096
	// MaxSize is at least the Size of any packet.
	MaxSize = MaxPayload + 128
)

// Pad returns how many bytes follow the payload to fill its last word.
func (p *Packet) Pad() int { return -len(p.Payload) & 3 }

// Size returns the packet's length on the wire, with all its CRCs.
func (p *Packet) Size() int {
	n := bthSize + p.Opcode.ExtensionSize() + len(p.Payload) + p.Pad() + icrcSize
	if p.Framing == InfiniBand {
		if p.Global {
			n += grhSize
		}
		return n + lrhSize + vcrcSize
	}
	if n += ethernetSize; p.VLAN != 0 {
		n += vlanSize
	}
	switch {
	case p.Framing == RoCEv1:
		return n + grhSize
	case p.DGID.Addr().Is4():
		return n + ipv4Size + udpSize
	}
	return n + grhSize + udpSize
}

// IsMulticast reports whether the packet is addressed to a group.
func (p *Packet) IsMulticast() bool {
	if p.Framing == InfiniBand {
		return p.DLID.IsMulticast()
	}
	return p.DGID.IsMulticast()
}
