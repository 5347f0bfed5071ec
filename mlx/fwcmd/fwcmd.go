// Package fwcmd names the fields of the commands that a driver sends to a
// ConnectX's firmware, and of their answers. It knows every command of Linux
// 6.12's include/linux/mlx5/mlx5_ifc.h.
package fwcmd

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// Field is one value in a command or an answer.
type Field struct {
	// Struct is the path of the inner struct that has the field, such as "qpc.primary_address_path", or empty.
	Struct, Name string
	// Offset counts bits from the top of the first byte.
	Offset, Bits int
	Text         string
}

// Opcode returns the opcode of a command, or zero if it is too short to have one.
func Opcode(in []byte) uint16 {
	if len(in) < 2 {
		return 0
	}
	return binary.BigEndian.Uint16(in)
}

// Name returns the name of an opcode, such as CREATE_QP.
func Name(opcode uint16) string {
	if c, known := layouts().commands[opcode]; known {
		return c.name
	}
	return fmt.Sprintf("command %#x", opcode)
}

// Input returns the fields of a command that are not zero, but for its opcode.
// Lists, unions and fields of more than 128 bits are left out.
func Input(in []byte) []Field {
	fields := dissect(Opcode(in), "_in", in, in)
	if len(fields) > 0 && fields[0].Offset == 0 {
		return fields[1:]
	}
	return fields
}

// Output does the same for the answer to a command, of which the first 8 bytes are enough.
func Output(in, out []byte) []Field { return dissect(Opcode(in), "_out", in, out) }

func dissect(opcode uint16, direction string, in, b []byte) []Field {
	const (
		queryCapabilities, setCapabilities = 0x100, 0x109
		capabilitiesAt                     = 128
	)
	t := layouts()
	name := t.commands[opcode].stem + direction
	if _, known := t.structs[name]; !known {
		name = "mbox" + direction
	}
	fields := t.appendFields(nil, name, "", 0, b)
	general := len(in) >= 8 && binary.BigEndian.Uint16(in[6:])>>1 == 0 // op_mod
	if general && (opcode == queryCapabilities && direction == "_out" || opcode == setCapabilities && direction == "_in") {
		fields = t.appendFields(fields, "cmd_hca_cap", "capability", capabilitiesAt, b)
	}
	return fields
}

func (t *table) appendFields(fields []Field, name, path string, start int, b []byte) []Field {
	for _, m := range t.structs[name] {
		offset := start + m.offset
		switch {
		case m.inner != "":
			fields = t.appendFields(fields, m.inner, strings.TrimPrefix(path+"."+m.name, "."), offset, b)
		case offset+m.bits <= 8*len(b):
			if text := m.format(b, offset); text != "" {
				fields = append(fields, Field{path, m.name, offset, m.bits, text})
			}
		}
	}
	return fields
}

// format returns the value at an offset as text, which is empty for zero.
func (m member) format(b []byte, offset int) string {
	var high, low uint64
	for bit := offset; bit < offset+m.bits; bit++ {
		high, low = high<<1|low>>63, low<<1|uint64(b[bit/8]>>(7-bit%8)&1)
	}
	switch {
	case high != 0:
		return fmt.Sprintf("%#x%016x", high, low)
	case low == 0:
		return ""
	case low <= 9, strings.HasPrefix(m.name, "log_"):
		return fmt.Sprint(low)
	}
	return fmt.Sprintf("%#x", low)
}

// Status is the first byte of an answer.
type Status uint8

// The statuses are MLX5_CMD_STAT_* in Linux's include/linux/mlx5/device.h.
var statuses = map[Status]string{
	0x00: "OK", 0x01: "internal error", 0x02: "bad operation", 0x03: "bad parameter", 0x04: "bad system state",
	0x05: "bad resource", 0x06: "resource busy", 0x07: "not ready", 0x08: "limits exceeded", 0x09: "bad resource state",
	0x0a: "bad index", 0x0f: "no resources", 0x10: "bad QP state", 0x30: "bad packet", 0x40: "too many outstanding CQEs",
	0x50: "bad input length", 0x51: "bad output length",
}

func (s Status) String() string {
	if name, known := statuses[s]; known {
		return name
	}
	return fmt.Sprintf("status %#x", uint8(s))
}
