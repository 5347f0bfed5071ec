package firmware

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/mlx/fwcmd"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// traceLine describes a command, and its answer or why it was refused.
func traceLine(in, out ifc.Struct, refusal error) string {
	request, answer := fwcmd.Name(opcodeOf(in))+describe(fwcmd.Input(in)), "OK"+describe(fwcmd.Output(in, out))
	switch {
	case refusal != nil:
		answer = refusal.Error()
	case opcodeOf(in) == ifc.CmdOpMadIfc:
		answer += " " + mad.Message(out.At(ifc.MadIfcOut.ResponseMadPacket)[:mad.Size]).String()
	}
	return request + " -> " + answer
}

func describe(fields []fwcmd.Field) string {
	var b strings.Builder
	for _, field := range fields {
		fmt.Fprintf(&b, " %s=%s", field.Name, field.Text)
	}
	return b.String()
}
