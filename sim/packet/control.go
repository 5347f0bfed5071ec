package packet

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/gopacket"
)

// MACControl is a frame by which an Ethernet port controls the port at the other
// end of its cable (IEEE 802.3, annexes 31B and 31D).
type MACControl struct {
	base
	Opcode  ControlOpcode
	Enabled uint8 // in a PFC frame, a bit for each priority whose time counts
	// Quanta is how long to pause each priority, in units of 512 bit times. Zero
	// resumes it. A plain pause has one time, the first, for all traffic.
	Quanta [8]uint16
}

// ControlOpcode is the kind of a [MACControl] frame.
type ControlOpcode uint16

// The frames that make Ethernet lossless.
const (
	Pause ControlOpcode = 0x0001
	PFC   ControlOpcode = 0x0101
)

var controlNames = map[ControlOpcode]string{
	Pause: "pause", PFC: "PFC", 2: "MPCP gate", 3: "MPCP report", 4: "MPCP register request",
	5: "MPCP register", 6: "MPCP register acknowledgement", 0xfffe: "MAC control extension",
}

func (o ControlOpcode) String() string {
	if name, ok := controlNames[o]; ok {
		return name
	}
	return fmt.Sprintf("MAC control opcode 0x%04x", uint16(o))
}

// LayerType returns [LayerTypeMACControl].
func (*MACControl) LayerType() gopacket.LayerType { return LayerTypeMACControl }

// SerializeTo puts the header before what b holds.
func (h *MACControl) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(h, b)
}

func (h *MACControl) size() int {
	switch h.Opcode {
	case Pause:
		return 4
	case PFC:
		return 20
	}
	return 2
}

func (h *MACControl) walk(c *codec) {
	number(c, "Opcode", 16, byName, &h.Opcode)
	switch h.Opcode {
	case Pause:
		number(c, "Quanta", 16, inDecimal, &h.Quanta[0])
	case PFC:
		c.reserved(8)
		number(c, "Enabled", 8, "0x%02x", &h.Enabled)
		for priority := range h.Quanta {
			number(c, fmt.Sprint("Quanta", priority), 16, inDecimal, &h.Quanta[priority])
		}
	}
}

func (h *MACControl) String() string {
	effect := func(quanta uint16) string {
		if quanta == 0 {
			return "resumed"
		}
		return fmt.Sprintf("paused for %d quanta", quanta)
	}
	parts := []string{h.Opcode.String()}
	if h.Opcode == Pause {
		parts = append(parts, "all traffic "+effect(h.Quanta[0]))
	}
	for priority, quanta := range h.Quanta {
		if h.Enabled>>priority&1 != 0 {
			parts = append(parts, fmt.Sprintf("priority %d %s", priority, effect(quanta)))
		}
	}
	return strings.Join(parts, ", ")
}

// parseMACControl returns nil if data ends too soon.
func parseMACControl(data []byte) *MACControl {
	h := &MACControl{}
	if len(data) >= h.size() {
		h.Opcode = ControlOpcode(be.Uint16(data))
	}
	if len(data) < h.size() {
		return nil
	}
	h.walk(&codec{mode: reading, bytes: data})
	h.place(data[:h.size()], nil) // the rest is padding
	return h
}

func decodeMACControl(data []byte, p gopacket.PacketBuilder) error {
	h := parseMACControl(data)
	if h == nil {
		p.SetTruncated()
		return errors.New("the frame ends inside its MAC control header")
	}
	p.AddLayer(h)
	return nil
}
