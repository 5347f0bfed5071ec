package mlx

import "fmt"

// CQE views a completion queue entry: all of a 64-byte one, or the second half
// of a 128-byte one.
type CQE [64]byte

// Opcode returns the kind of entry.
func (c *CQE) Opcode() CQEOpcode { return CQEOpcode(c[cqeOwner] >> 4) }

// Failed reports whether c is an error CQE. Only those have a syndrome.
func (c *CQE) Failed() bool {
	return c.Opcode() == CQERequesterError || c.Opcode() == CQEResponderError
}

// IsSend reports whether c ends a WQE of a send queue.
func (c *CQE) IsSend() bool { return c.Opcode() == CQERequester || c.Opcode() == CQERequesterError }

// Syndrome returns the cause of a failure.
func (c *CQE) Syndrome() Syndrome { return Syndrome(c[cqeSyndrome]) }

// Vendor returns the vendor's own code for a failure, whose meaning is not public.
func (c *CQE) Vendor() uint8 { return c[cqeVendor] }

// wqeOpcode returns the operation that a send queue's entry ends.
func (c *CQE) wqeOpcode() Opcode { return Opcode(c[cqeQPNWord]) }

// QPN returns the number of the queue pair.
func (c *CQE) QPN() uint32 { return be.Uint32(c[cqeQPNWord:]) & mask24 }

// Counter returns the index of the WQE.
func (c *CQE) Counter() uint16 { return be.Uint16(c[cqeLastWord:]) }

const compressedFormat = 3

// format says whether the entry holds data, or is a block of compressed entries.
func (c *CQE) format() uint8 { return c[cqeOwner] >> 2 & 3 }

// scattered returns how many bytes of the message may lie in the entry itself.
func (c *CQE) scattered() int { return [4]int{0, 32, 64, 0}[c.format()] }

func (c *CQE) compressed() bool { return c.format() == compressedFormat }

var (
	indexSpec     = fieldSpec{"UserIndex", 33, 0, 24, inDecimal} // or the SRQ's number
	lengthSpec    = fieldSpec{"ByteCount", 44, 0, 32, inDecimal}
	timestampSpec = fieldSpec{"Timestamp", 48, 0, 64, inDecimal}
	wqeOpcodeSpec = fieldSpec{"WQEOpcode", 56, 0, 8, named[Opcode]}

	cqeFailure = []fieldSpec{
		indexSpec,
		// The next four are mlx5_ifc_cqe_error_syndrome_bits in Linux's mlx5_ifc.h.
		{"HardwareSyndrome", 52, 0, 8, asByte},
		{"HardwareSyndromeType", 53, 0, 4, inDecimal},
		{"VendorSyndrome", 54, 0, 8, asByte},
		{"Syndrome", 55, 0, 8, func(v uint64) string { return fmt.Sprintf("0x%02x %v", v, Syndrome(v).Status()) }},
	}
	cqeSender = []fieldSpec{
		{"PathBits", 17, 1, 7, inDecimal},
		{"SLID", 22, 0, 16, inDecimal},
		{"GRH", 24, 2, 2, inDecimal},
		{"SL", 24, 4, 4, inDecimal},
		{"SourceQPN", 25, 0, 24, asQPN},
	}
	cqeCarried = map[CQEOpcode]fieldSpec{
		CQERecv:         {"PKeyIndex", 38, 0, 16, inDecimal},
		CQERecvImm:      {"Immediate", 36, 0, 32, asKey},
		CQERecvWriteImm: {"Immediate", 36, 0, 32, asKey},
		CQERecvInv:      {"InvalidatedKey", 36, 0, 32, asKey},
	}
	cqeLastByte = []fieldSpec{
		{"Opcode", 63, 0, 4, named[CQEOpcode]},
		{"Format", 63, 4, 2, func(v uint64) string {
			return [4]string{"plain", "32 bytes of data inside", "64 bytes of data before", "compressed"}[v]
		}},
		{"Solicited", 63, 6, 1, inDecimal},
		{"Owner", 63, 7, 1, inDecimal},
	}
)

// Segments returns the fields that this kind of entry defines.
func (c *CQE) Segments() []Segment {
	var specs []fieldSpec
	carried, received := cqeCarried[c.Opcode()]
	switch {
	case c.compressed() || !c.Failed() && !c.IsSend() && !received:
		return []Segment{readSegment("CQE", c[:], 0, cqeLastByte...)}
	case c.Failed():
		specs = append(specs, cqeFailure...)
	case c.scattered() == 32:
		specs = append(specs, rawBytes("Data", 0, int(min(be.Uint32(c[cqeLen:]), 32))))
	case received:
		specs = append(specs, cqeSender...)
	}
	if received {
		specs = append(specs, indexSpec, carried, lengthSpec, timestampSpec)
	} else if !c.Failed() {
		specs = append(specs, indexSpec, lengthSpec, timestampSpec)
	}
	if c.IsSend() {
		specs = append(specs, wqeOpcodeSpec)
	}
	specs = append(specs,
		fieldSpec{"QPN", 57, 0, 24, asQPN},
		fieldSpec{"WQECounter", 60, 0, 16, inDecimal},
		fieldSpec{"Signature", 62, 0, 8, asByte})
	return []Segment{readSegment("CQE", c[:], 0, append(specs, cqeLastByte...)...)}
}

// String sums the entry up in one line.
func (c *CQE) String() string {
	text := c.Opcode().String()
	carried, received := cqeCarried[c.Opcode()]
	switch {
	case c.compressed():
		return "a block of compressed CQEs"
	case c.IsSend():
		text += ", " + c.wqeOpcode().String()
	case !received && !c.Failed():
		return text
	}
	text += fmt.Sprintf(", QPN 0x%06x, counter %d", c.QPN(), c.Counter())
	switch status := c.Syndrome().Status(); {
	case c.Failed():
		text += fmt.Sprintf(": %v (%d), vendor 0x%02x", status, uint8(status), c.Vendor())
	case received:
		text += fmt.Sprintf(", %d bytes", be.Uint32(c[cqeLen:]))
		if c.Opcode() != CQERecv {
			text += fmt.Sprintf(", carrying 0x%08x", be.Uint32(c[carried.byte:]))
		}
	}
	return text
}
