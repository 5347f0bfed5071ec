// Package command encodes the commands of the uverbs core. Every one is an
// ioctl: a native method where the kernel has one, else INVOKE_WRITE.
package command

import (
	"encoding/binary"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Conn is an open uverbs node.
type Conn struct {
	File     host.File
	Driver   host.Driver
	PageSize int
	// Events is the file that takes the asynchronous events of new objects.
	Events host.File
}

// Handle is the kernel's name for an object, within one Conn.
type Handle uint32

// Private is the driver's own part of a command.
type Private struct {
	In, Out []byte
	Lent    [][]byte    // memory that In gives the address of
	More    func(*Call) // unless nil, adds the driver's own attributes
}

// Call is one ioctl: a header, then attributes. Whatever it takes the address
// of escapes to the heap, where it cannot move, because Run lends it to the File.
type Call struct {
	conn   *Conn
	header abi.IoctlHdr
	attrs  []byte
	lent   [][]byte
}

var (
	headerSize = abi.Size[abi.IoctlHdr]()
	attrSize   = abi.Size[abi.Attr]()
)

// Method begins a call.
func (c *Conn) Method(object, method uint16) *Call {
	return &Call{
		conn:   c,
		header: abi.IoctlHdr{ObjectID: object, MethodID: method, DriverID: uint32(c.Driver)},
		attrs:  make([]byte, headerSize, headerSize+6*attrSize),
	}
}

func (c *Call) add(id uint16, length int, data uint64) *Call {
	c.attrs = append(c.attrs, abi.Bytes(&abi.Attr{AttrID: id, Len: uint16(length), Flags: abi.AttrFMandatory, Data: data})...)
	return c
}

func (c *Call) attr(i int) abi.Attr { return abi.Decode[abi.Attr](c.attrs[headerSize+i*attrSize:]) }

// Optional lets a kernel that does not know the last attribute ignore it.
func (c *Call) Optional() *Call {
	last := c.attrs[len(c.attrs)-attrSize:]
	attr := abi.Decode[abi.Attr](last)
	attr.Flags = 0
	copy(last, abi.Bytes(&attr))
	return c
}

// In adds an input. One of up to eight bytes sits in the attribute itself.
func (c *Call) In(id uint16, b []byte) *Call {
	if len(b) <= 8 {
		return c.add(id, len(b), abi.Decode[uint64](b))
	}
	return c.Out(id, b)
}

// Out adds a buffer for the kernel to fill.
func (c *Call) Out(id uint16, b []byte) *Call {
	c.lent = append(c.lent, b)
	return c.add(id, len(b), abi.Address(b))
}

// In32 adds a 32-bit input or set of flags.
func (c *Call) In32(id uint16, v uint32) *Call {
	return c.In(id, binary.NativeEndian.AppendUint32(nil, v))
}

// In64 adds a 64-bit input or a constant.
func (c *Call) In64(id uint16, v uint64) *Call { return c.add(id, 8, v) }

// Object adds an existing object.
func (c *Call) Object(id uint16, h Handle) *Call { return c.add(id, 0, uint64(h)) }

// File adds an existing file.
func (c *Call) File(id uint16, f host.File) *Call { return c.add(id, 0, uint64(f.FD())) }

// New adds the object or file that the call creates. It comes first.
func (c *Call) New(id uint16) *Call { return c.add(id, 0, 0) }

// Private adds the driver's part.
func (c *Call) Private(p Private) *Call {
	if len(p.In) > 0 {
		c.In(abi.AttrUHWIn, p.In)
	}
	if len(p.Out) > 0 {
		c.Out(abi.AttrUHWOut, p.Out)
	}
	if p.More != nil {
		p.More(c)
	}
	c.lent = slices.Concat(c.lent, p.Lent)
	return c
}

// Run makes the ioctl. A call may be run again, and then allocates nothing.
func (c *Call) Run() error {
	c.header.Length, c.header.NumAttrs = uint16(len(c.attrs)), uint16((len(c.attrs)-headerSize)/attrSize)
	copy(c.attrs, abi.Bytes(&c.header))
	return c.conn.File.Ioctl(abi.VerbsIoctl, c.attrs, c.lent...)
}

// Create runs the call and returns what New stood for.
func (c *Call) Create() (Handle, error) {
	if err := c.Run(); err != nil {
		return 0, err
	}
	return Handle(c.attr(0).Data), nil
}

// Write begins one of the commands that were once written to the node.
func (c *Conn) Write(command uint32, request, response []byte) *Call {
	call := c.Method(abi.ObjectDevice, abi.MethodInvokeWrite).In64(abi.AttrWriteCmd, uint64(command))
	call.In(abi.AttrCoreIn, request)
	if len(response) > 0 {
		call.Out(abi.AttrCoreOut, response)
	}
	return call
}

// invoke runs a write command that has a response.
func invoke[Response, Request any](c *Conn, command uint32, request Request, p Private) (Response, error) {
	var response Response
	err := c.Write(command, abi.Bytes(&request), abi.Bytes(&response)).Private(p).Run()
	return response, err
}
