package firmware

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// traceLine describes a command, and its answer or why it was refused.
func traceLine(opcode uint16, in, out ifc.Struct, refusal error) string {
	c := commands[opcode]
	request, answer := commandName(opcode)+describe(c.in, in), "OK"+describe(c.out, out)
	switch {
	case refusal != nil:
		answer = refusal.Error()
	case opcode == ifc.CmdOpMadIfc:
		answer += " " + mad.Message(out.At(ifc.MadIfcOut.ResponseMadPacket)[:mad.Size]).String()
	}
	return request + " -> " + answer
}

func commandName(opcode uint16) string {
	if name, known := ifc.CommandNames[opcode]; known {
		return name
	}
	return fmt.Sprintf("command %#x", opcode)
}

// describe prints the fields that are not zero.
func describe(fields []ifc.Field, s ifc.Struct) string {
	var b strings.Builder
	for _, field := range fields {
		switch value := s.Get(field); {
		case value > 9 && !strings.HasPrefix(field.Name, "log_"):
			fmt.Fprintf(&b, " %s=%#x", field.Name, value)
		case value > 0:
			fmt.Fprintf(&b, " %s=%d", field.Name, value)
		}
	}
	return b.String()
}
