package mad

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// NoPort in a forwarding table means that a LID has no route.
	NoPort ib.Port = 255
	// AllPorts selects the sum of a switch's counters, if it has [PerfAllPorts].
	AllPorts ib.Port = 255
)

// The blocks of a port's arbitration tables. Each table's second block, with
// entries 32 to 63, is numbered one higher.
const (
	VLArbLowBlock  = 1
	VLArbHighBlock = 3
)

// The bits of a performance agent's [ClassPortInfo.CapabilityMask] (IB_PM_… in
// rdma-core's iba_types.h).
const (
	PerfAllPorts        = 1 << 8
	PerfExtended        = 1 << 9  // PortCountersExtended, up to the multicast counters
	PerfExtendedTraffic = 1 << 10 // only its first four counters
	PerfXmitWait        = 1 << 12
	PerfQP1Dropped      = 1 << 15
)

// PerfExtendedErrors is the bit of [ClassPortInfo.CapabilityMask2] by which an
// agent says that PortCountersExtended holds the error counters too.
const PerfExtendedErrors = 1 << 1

// SLtoVLModifier selects a switch's table for a pair of ports. An adapter has
// one table for each port, and ignores it.
func SLtoVLModifier(in, out ib.Port) uint32 { return uint32(in)<<8 | uint32(out) }

// VLArbModifier selects one of blocks 1 to 4 of a port.
func VLArbModifier(port ib.Port, block uint8) uint32 { return uint32(block)<<16 | uint32(port) }

// PKeyModifier selects a block of 32 keys. An adapter ignores the port.
func PKeyModifier(port ib.Port, block uint16) uint32 { return uint32(port)<<16 | uint32(block) }

// MFTPorts is how many ports one position of a [MulticastForwardingTable] covers.
const MFTPorts = 16

// MFTModifier selects the ports from 16×position on, for the multicast LIDs
// from 0xc000 + 32×block on.
func MFTModifier(position uint8, block uint16) uint32 { return uint32(position)<<28 | uint32(block) }

// Capabilities is a port's capability mask. A switch keeps it in port 0.
type Capabilities uint32

// The capabilities that this project uses (IB_PORT_CAP_… in iba_types.h).
const (
	IsSM                Capabilities = 1 << 1
	HasSLMapping        Capabilities = 1 << 6
	IsSMDisabled        Capabilities = 1 << 10
	HasExtendedSpeeds   Capabilities = 1 << 14
	HasCapabilityMask2  Capabilities = 1 << 15
	HasCM               Capabilities = 1 << 16
	HasClientReregister Capabilities = 1 << 25
)

func (c Capabilities) String() string {
	return fmt.Sprintf("0x%08x ", uint32(c)) + flagNames(c, " ", "", "IsSM", "Notice", "Trap", "OptionalIPD",
		"AutomaticMigration", "SLMapping", "MKeyNVRAM", "PKeyNVRAM", "LEDInfo", "SMDisabled", "SystemImageGUID",
		"PKeySwitchExternalPortTrap", "CableInfo", "ExtendedSpeeds", "CapabilityMask2", "CommunicationManagement",
		"SNMPTunneling", "Reinit", "DeviceManagement", "VendorClass", "DRNotice", "CapabilityMaskNotice",
		"BootManagement", "LinkRoundTripLatency", "ClientReregistration", "OtherLocalChangesNotice",
		"LinkSpeedWidthPairsTable", "VendorSpecificMADsTable", "MulticastPKeyTrapSuppression", "MulticastFDBTop",
		"HierarchyInfo")
}

// Capabilities2 continues [Capabilities], if that has [HasCapabilityMask2].
type Capabilities2 uint16

// The further capabilities that this project uses.
const (
	HasWidth2x         Capabilities2 = 1 << 4
	HasHDR             Capabilities2 = 1 << 5
	HasNDR             Capabilities2 = 1 << 10
	HasExtendedSpeeds2 Capabilities2 = 1 << 11
	HasXDR             Capabilities2 = 1 << 12
)

func (c Capabilities2) String() string {
	return fmt.Sprintf("0x%04x ", uint16(c)) + flagNames(c, " ", "SetNodeDescription", "PortInfoExtended",
		"Virtualization", "SwitchPortStateTable", "LinkWidth2x", "LinkSpeedHDR", "", "", "", "", "LinkSpeedNDR",
		"ExtendedSpeeds2", "LinkSpeedXDR")
}

// Widths is a set of [ib.Width] bits.
type Widths uint8

func (w Widths) String() string { return flagNames(w, " or ", "1x", "4x", "8x", "12x", "2x") }

// Speeds is a set of SDR, DDR and QDR, from bit 0 up.
type Speeds uint8

func (s Speeds) String() string { return flagNames(s, " or ", "SDR", "DDR", "QDR") }

// ExtSpeeds is a set of FDR, EDR, HDR and NDR, from bit 0 up.
type ExtSpeeds uint8

func (s ExtSpeeds) String() string { return flagNames(s, " or ", "FDR", "EDR", "HDR", "NDR") }

// VLs is the code for a number of data lanes: 1 to 5 for 1, 2, 4, 8 and 15.
type VLs uint8

// Count returns the number of data lanes, or 0 if v is no code.
func (v VLs) Count() int {
	if v < 1 || v > 5 {
		return 0
	}
	return min(1<<(v-1), 15)
}

var vlsNames = []string{"", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"}

func (v VLs) String() string { return nameAt(v, vlsNames...) }

// MarshalText implements [encoding.TextMarshaler].
func (v VLs) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It also reads the code.
func (v *VLs) UnmarshalText(text []byte) error { return parseName(v, text, 4, vlsNames) }

// Speed returns the link's speed, from whichever field holds it. FDR10 reads
// as QDR, and a field counts even if the port lacks the capability for it, so
// ask package inspect for the speed of a real link.
func (p *PortInfo) Speed() ib.Speed {
	switch {
	case p.LinkSpeedExtActive2 != 0:
		return ib.XDR
	case p.LinkSpeedExtActive != 0:
		return ib.Speed(p.LinkSpeedExtActive) * ib.FDR
	}
	return ib.Speed(p.LinkSpeedActive)
}

// VendorMellanox is the [NodeInfo.VendorID] of nodes that may have a [MellanoxPortInfo].
const VendorMellanox = 0x2c9

// IsFDR10 reports whether a link that PortInfo calls QDR runs at FDR10.
func (p *MellanoxPortInfo) IsFDR10() bool { return p.LinkSpeedActive&1 != 0 }

// SetSpeed makes speed the active one, and all up to it supported and enabled.
// It leaves the capability masks alone.
func (p *PortInfo) SetSpeed(speed ib.Speed) {
	p.LinkSpeedActive = Speeds(min(speed, ib.QDR))
	p.LinkSpeedExtActive = ExtSpeeds(min(speed, ib.NDR) / ib.FDR)
	p.LinkSpeedExtActive2 = bit(speed == ib.XDR)
	p.LinkSpeedSupported = upTo(p.LinkSpeedActive)
	p.LinkSpeedExtSupported = upTo(p.LinkSpeedExtActive)
	p.LinkSpeedExtSupported2 = p.LinkSpeedExtActive2
	p.LinkSpeedEnabled, p.LinkSpeedExtEnabled, p.LinkSpeedExtEnabled2 = p.LinkSpeedSupported, p.LinkSpeedExtSupported, p.LinkSpeedExtSupported2
}

func upTo[T ~uint8](flag T) T { return flag | (max(flag, 1) - 1) }

// Unchanged returns what to Set to leave a port as p describes it. Setting p
// itself would ask for a change of state, and fail.
func (p *PortInfo) Unchanged() PortInfo {
	set := *p
	set.State, set.PhysState, set.LinkDownDefaultState = 0, 0, 0
	set.LinkWidthEnabled, set.LinkSpeedEnabled, set.LinkSpeedExtEnabled, set.LinkSpeedExtEnabled2 = 0, 0, 0, 0
	set.ClientReregister = false
	return set
}

// String returns the entry as opensm.conf writes it: VL:weight.
func (e VLArbEntry) String() string { return fmt.Sprintf("%d:%d", e.VL, e.Weight) }
