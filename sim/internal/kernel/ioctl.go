package kernel

import (
	"math"
	"slices"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// method is one ioctl method: the attributes that it takes, and its handler.
type method struct {
	run   func(*command)
	attrs []attrSpec
}

type methodID struct{ object, method uint16 }

type attrKind uint8

const (
	kindInput attrKind = iota
	kindOutput
	kindHandle    // of an existing object
	kindNewHandle // filled in by the kernel
	kindFD
	kindNewFD
)

type attrSpec struct {
	id       uint16
	kind     attrKind
	object   uint16 // what a handle or descriptor refers to
	min, max int    // length; if extensible, bytes past max must be zero
	// extensible lets a newer program pass a longer struct.
	extensible bool
	optional   bool
}

// attribute is an attribute that the caller passed, and that passed its spec.
type attribute struct {
	abi.Attr
	at     memory.Address // of the Attr itself
	buffer buffer
	object object
	events *eventFile
}

const (
	attrFlagsOffset = memory.Address(unsafe.Offsetof(abi.Attr{}.Flags))
	attrDataOffset  = memory.Address(unsafe.Offsetof(abi.Attr{}.Data))
	maxInlineInput  = 8
)

// Ioctl runs one method.
func (f *uverbsFile) Ioctl(call Call, request uint32, arg memory.Address) error {
	if err := f.refusal(); err != nil {
		return err
	}
	if request != abi.VerbsIoctl {
		return syscall.ENOTTY
	}
	c := &command{Call: call, file: f}
	headerSize, attrSize := abi.Size[abi.IoctlHdr](), abi.Size[abi.Attr]()
	header := read[abi.IoctlHdr](c, buffer{arg, headerSize})
	c.require(header.Length <= memory.PageSize && int(header.Length) == headerSize+attrSize*int(header.NumAttrs), syscall.EINVAL)
	c.require(header.Reserved1 == 0 && header.Reserved2 == 0, syscall.EPROTONOSUPPORT)
	c.require(header.DriverID == abi.DriverMLX5, syscall.EINVAL)
	m, known := methods[methodID{header.ObjectID, header.MethodID}]
	c.require(known, syscall.EPROTONOSUPPORT)
	if !outlivesFirmware(methodID{header.ObjectID, header.MethodID}) {
		c.needFirmware()
	}
	if c.failed() {
		return c.err
	}

	first := arg + memory.Address(headerSize)
	raw := make([]byte, attrSize*int(header.NumAttrs))
	c.fail(c.Memory.Read(first, raw))
	c.attrs = make([]attribute, 0, header.NumAttrs)
	for offset := 0; offset < len(raw) && !c.failed(); offset += attrSize {
		c.accept(m, attribute{Attr: abi.Decode[abi.Attr](raw[offset:]), at: first + memory.Address(offset)})
	}
	for _, spec := range m.attrs {
		c.require(spec.optional || c.has(spec.id), syscall.EINVAL)
	}
	if c.failed() {
		return c.err
	}

	takesDriverData := slices.Contains(m.attrs, driverOutput)
	if takesDriverData {
		c.driverIn, c.driverOut = c.attr(abi.AttrUHWIn).buffer, c.attr(abi.AttrUHWOut).buffer
	}
	m.run(c)
	if takesDriverData {
		c.markWritten(abi.AttrUHWOut)
	}
	return c.finish()
}

// accept checks one attribute against the method's specs and keeps it.
func (c *command) accept(m method, a attribute) {
	i := slices.IndexFunc(m.attrs, func(spec attrSpec) bool { return spec.id == a.AttrID })
	if i < 0 {
		c.require(a.Flags&abi.AttrFMandatory == 0, syscall.EPROTONOSUPPORT)
		return
	}
	spec := m.attrs[i]
	c.require(!c.has(a.AttrID), syscall.EINVAL)
	a.buffer = buffer{memory.Address(a.Data), int(a.Len)}
	if spec.kind == kindInput {
		if a.Len <= maxInlineInput {
			a.buffer.address = a.at + attrDataOffset
		}
		c.require(!spec.extensible || c.isZero(a.buffer.from(spec.max)), syscall.EOPNOTSUPP)
	}
	c.require(a.buffer.length >= spec.min && (spec.extensible || a.buffer.length <= spec.max), syscall.EINVAL)
	c.require(a.AttrData == 0, syscall.EINVAL)

	switch spec.kind {
	case kindHandle:
		var err error
		a.object, err = c.file.lookup(spec.object, a.Data)
		c.fail(err)
	case kindFD:
		if a.Data <= math.MaxInt32 {
			a.events, _ = c.Process.FrontEnd.Lookup(host.FD(a.Data)).(*eventFile)
		}
		c.require(a.events != nil && a.events.kind == spec.object && a.events.owner == c.file, syscall.EBADF)
	case kindNewHandle, kindNewFD:
		c.needContext()
	}
	c.attrs = append(c.attrs, a)
}

func (c *command) needContext() { c.require(c.file.context != nil, syscall.EINVAL) }

// attr returns an attribute, or the zero one if the caller left it out.
func (c *command) attr(id uint16) attribute {
	for _, a := range c.attrs {
		if a.AttrID == id {
			return a
		}
	}
	return attribute{}
}

func (c *command) has(id uint16) bool { return c.attr(id).at != 0 }

func input[T any](c *command, id uint16) T { return read[T](c, c.attr(id).buffer) }

// flags returns a flags attribute, which may be 32 or 64 bits wide.
func (c *command) flags(id uint16, allowed uint64) (flags uint64) {
	switch c.attr(id).Len {
	case 0:
	case 4:
		flags = uint64(input[uint32](c, id))
	case 8:
		flags = input[uint64](c, id)
	default:
		c.fail(syscall.EINVAL)
	}
	c.require(flags&^allowed == 0, syscall.EINVAL)
	return flags
}

// handle returns the object behind a handle attribute; without one, ENOENT.
func handle[T object](c *command, id uint16) T {
	o, ok := c.attr(id).object.(T)
	c.require(ok, syscall.ENOENT)
	return o
}

// output writes an output attribute, if the caller passed it.
func output[T any](c *command, id uint16, v T) {
	c.writePadded(c.attr(id).buffer, abi.Bytes(&v))
	c.markWritten(id)
}

// outputHandle writes a new handle or descriptor into the attribute itself.
func (c *command) outputHandle(id uint16, n uint64) {
	c.write(c.attr(id).at+attrDataOffset, abi.Bytes(&n))
}

func (c *command) markWritten(id uint16) {
	if a := c.attr(id); a.at != 0 {
		a.Flags |= abi.AttrFValidOutput
		c.write(a.at+attrFlagsOffset, abi.Bytes(&a.Flags))
	}
}
