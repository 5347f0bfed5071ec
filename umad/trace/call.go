package trace

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Memory returns up to size bytes at an address that a command holds, or nil if
// the command's caller has nothing there.
type Memory func(address uint64, size int) []byte

func (m Memory) at(address uint64, size int) ([]byte, bool) {
	if m == nil {
		return nil, false
	}
	b := m(address, size)
	return b, b != nil
}

// lentMemory is the memory of a command that this process makes.
func lentMemory(lent ...[]byte) Memory {
	return func(address uint64, size int) []byte {
		for _, b := range lent {
			if start := address - abi.Address(b); start < uint64(len(b)) {
				return b[start:min(int(start)+size, len(b))]
			}
		}
		return nil
	}
}

func commandName(number uint32) string {
	name := cmp.Or(commands[number&^abi.CmdFlagExtended].name, fmt.Sprintf("COMMAND_%d", number&^abi.CmdFlagExtended))
	if number&abi.CmdFlagExtended != 0 {
		return "EX_" + name
	}
	return name
}

// ParseIoctl describes an ioctl on an RDMA device that has ended with err. With
// no Memory, only what lies in arg itself is shown.
func ParseIoctl(request uint32, arg []byte, lent Memory, err error) Call {
	switch request {
	case abi.VerbsIoctl:
		return describeMethod(arg, lent, err)
	case abi.MADRegisterAgent2:
		return Call{Name: "REGISTER_AGENT2", In: fields[abi.MADRegReq2](arg), Err: err}
	case abi.MADRegisterAgent:
		return Call{Name: "REGISTER_AGENT", In: fields[abi.MADRegReq](arg), Err: err}
	case abi.MADEnablePKey:
		return Call{Name: "ENABLE_PKEY", Err: err}
	case abi.MADUnregisterAgent:
		return Call{Name: "UNREGISTER_AGENT", In: plain(arg), Err: err}
	}
	return Call{Name: fmt.Sprintf("ioctl %#x", request), In: plain(arg), Err: err}
}

func describeMethod(arg []byte, lent Memory, err error) Call {
	header := abi.Decode[abi.IoctlHdr](arg)
	id := methodID{header.ObjectID, header.MethodID}
	call := Call{Name: cmp.Or(methods[id].name, fmt.Sprintf("METHOD_%d.%d", id.object, id.method)), Err: err}
	known := methods[id].attributes

	var attributes []abi.Attr
	for at := abi.Size[abi.IoctlHdr](); at+abi.Size[abi.Attr]() <= len(arg) && len(attributes) < int(header.NumAttrs); at += abi.Size[abi.Attr]() {
		a := abi.Decode[abi.Attr](arg[at:])
		if id == invokeWrite && a.AttrID == abi.AttrWriteCmd {
			c := commands[uint32(a.Data)]
			call.Name = commandName(uint32(a.Data))
			known = map[uint16]attribute{abi.AttrCoreIn: {show: c.in}, abi.AttrCoreOut: {show: c.out}}
			continue
		}
		attributes = append(attributes, a)
	}

	var in, out []string
	for _, a := range attributes {
		how, ok := known[a.AttrID]
		if !ok {
			how = otherAttribute(a.AttrID)
		}
		// A short input lies in the attribute. An output is always an address.
		value, isAddress := lent.at(a.Data, int(a.Len))
		if a.Len == 0 {
			value = abi.Bytes(&a.Data)
		} else if !isAddress {
			value = abi.Bytes(&a.Data)[:min(a.Len, 8)]
		}
		switch text := how.describe(value); {
		case text == "":
		case a.Flags&abi.AttrFValidOutput != 0 || how.created && err == nil:
			out = append(out, text)
		case !how.created && (!isAddress || a.Len > 8):
			in = append(in, text)
		}
	}
	call.In, call.Out = strings.Join(in, " "), strings.Join(out, " ")
	return call
}

func otherAttribute(id uint16) attribute {
	if id == abi.AttrUHWIn || id == abi.AttrUHWOut {
		return attribute{name: "Driver"}
	}
	return attribute{name: fmt.Sprintf("Attr%d", id)}
}

func (a attribute) describe(value []byte) string {
	if a.show != nil {
		return a.show(value)
	}
	text := plain(value)
	if a.name == "" || text == "" || text == "0" && !strings.HasSuffix(a.name, "Handle") {
		return ""
	}
	return a.name + "=" + text
}

// ParseWrite is [ParseIoctl] for a command that was written to the node rdma_cm,
// or to a uverbs node.
func ParseWrite(node string, p []byte, lent Memory, err error) Call {
	if node == "rdma_cm" {
		return describeCM(p, lent, err)
	}
	header := abi.Decode[abi.CmdHdr](p)
	call := Call{Name: commandName(header.Command), Err: err}
	if header.Command&abi.CmdFlagExtended == 0 {
		body := p[min(len(p), abi.Size[abi.CmdHdr]()):]
		commands[header.Command].describe(&call, body, int(header.OutWords)*4, lent)
	}
	return call
}

func describeCM(p []byte, lent Memory, err error) Call {
	header := abi.Decode[abi.CMCmdHdr](p)
	c := cmCommands[header.Cmd]
	call := Call{Name: cmp.Or(c.name, fmt.Sprintf("COMMAND_%d", header.Cmd)), Err: err}
	c.describe(&call, p[min(len(p), abi.Size[abi.CMCmdHdr]()):], int(header.Out), lent)
	return call
}

// describe fills in a call from a request that holds the address of its response.
func (c command) describe(call *Call, request []byte, responseSize int, lent Memory) {
	if c.in != nil {
		call.In = c.in(request)
	}
	if c.out != nil && len(request) >= c.responseAt+8 {
		response, _ := lent.at(native.Uint64(request[c.responseAt:]), responseSize)
		call.Out = c.out(response)
	}
}
