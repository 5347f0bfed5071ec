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

// Method is one ioctl method: the attributes that it takes, and its handler.
type Method struct {
	Run   func(*Command)
	Attrs []AttrSpec
}

// MethodID is the two numbers of an ioctl's header.
type MethodID struct{ Object, Method uint16 }

type attrKind uint8

const (
	kindInput attrKind = iota
	kindOutput
	kindHandle    // of an existing object
	kindNewHandle // filled in by the kernel
	kindFD
	kindNewFD
	kindDriverFD // of a file that the driver has installed
)

// AttrSpec says what one attribute of a method must be: struct uverbs_attr_spec.
type AttrSpec struct {
	id       uint16
	kind     attrKind
	object   uint16 // what a handle or descriptor refers to
	min, max int    // length; if extensible, bytes past max must be zero
	// extensible lets a newer program pass a longer struct.
	extensible bool
	optional   bool
	// destroys marks the handle of an object that the method destroys.
	destroys bool
}

// attribute is an attribute that the caller passed, and that passed its spec.
type attribute struct {
	abi.Attr
	at     memory.Address // of the Attr itself
	buffer Buffer
	object *object
	events *eventFile
}

const (
	attrFlagsOffset = memory.Address(unsafe.Offsetof(abi.Attr{}.Flags))
	attrDataOffset  = memory.Address(unsafe.Offsetof(abi.Attr{}.Data))
	maxInlineInput  = 8
)

// Ioctl runs one method, with the checks of Linux's ib_uverbs_ioctl.
func (f *uverbsFile) Ioctl(call Call, request uint32, arg memory.Address) error {
	if err := f.refusal(); err != nil {
		return err
	}
	if request != abi.VerbsIoctl {
		return syscall.ENOTTY
	}
	c := &Command{Call: call, file: f}
	headerSize, attrSize := abi.Size[abi.IoctlHdr](), abi.Size[abi.Attr]()
	header := Read[abi.IoctlHdr](c, Buffer{arg, headerSize})
	c.Require(header.Length <= memory.PageSize && int(header.Length) == headerSize+attrSize*int(header.NumAttrs), syscall.EINVAL)
	c.Require(header.Reserved1 == 0 && header.Reserved2 == 0, syscall.EPROTONOSUPPORT)
	c.Require(header.DriverID == uint32(f.device.Driver), syscall.EINVAL)
	id := MethodID{header.ObjectID, header.MethodID}
	m := f.device.method(id)
	c.Require(m.Run != nil, syscall.EPROTONOSUPPORT)
	// A wrapped write command is judged by itself.
	if !c.Failed() && !m.destroys() && id != (MethodID{abi.ObjectDevice, abi.MethodInvokeWrite}) {
		c.needFirmware()
	}
	if c.Failed() {
		return c.err
	}

	first := arg + memory.Address(headerSize)
	raw := make([]byte, attrSize*int(header.NumAttrs))
	c.Fail(c.Memory.Read(first, raw))
	c.attrs = make([]attribute, 0, header.NumAttrs)
	for offset := 0; offset < len(raw) && !c.Failed(); offset += attrSize {
		c.accept(m, attribute{Attr: abi.Decode[abi.Attr](raw[offset:]), at: first + memory.Address(offset)})
	}
	for _, spec := range m.Attrs {
		c.Require(spec.optional || c.Has(spec.id), syscall.EINVAL)
	}
	if c.Failed() {
		return c.err
	}

	takesDriverData := slices.Contains(m.Attrs, driverOutput)
	if takesDriverData {
		c.DriverIn, c.DriverOut = c.attr(abi.AttrUHWIn).buffer, c.attr(abi.AttrUHWOut).buffer
	}
	m.Run(c)
	if takesDriverData {
		c.markWritten(abi.AttrUHWOut)
	}
	return c.finish()
}

// method returns the core's method with what the driver adds to it, or the driver's own.
func (d *Device) method(id MethodID) Method {
	core, driver := methods[id], d.Identity.Methods[id]
	if core.Run == nil {
		return driver
	}
	return Method{core.Run, append(slices.Clip(core.Attrs), driver.Attrs...)}
}

func (m Method) destroys() bool {
	return slices.ContainsFunc(m.Attrs, func(spec AttrSpec) bool { return spec.destroys })
}

// accept checks one attribute against the method's specs and keeps it.
func (c *Command) accept(m Method, a attribute) {
	i := slices.IndexFunc(m.Attrs, func(spec AttrSpec) bool { return spec.id == a.AttrID })
	if i < 0 {
		c.Require(a.Flags&abi.AttrFMandatory == 0, syscall.EPROTONOSUPPORT)
		return
	}
	spec := m.Attrs[i]
	c.Require(!c.Has(a.AttrID), syscall.EINVAL)
	a.buffer = Buffer{memory.Address(a.Data), int(a.Len)}
	if spec.kind == kindInput {
		if a.Len <= maxInlineInput {
			a.buffer.Address = a.at + attrDataOffset
		}
		c.Require(!spec.extensible || c.IsZero(a.buffer.From(spec.max)), syscall.EOPNOTSUPP)
	}
	c.Require(a.buffer.Length >= spec.min && (spec.extensible || a.buffer.Length <= spec.max), syscall.EINVAL)
	c.Require(a.AttrData == 0, syscall.EINVAL)

	switch spec.kind {
	case kindHandle:
		a.object = c.find(spec.object, a.Data)
	case kindFD:
		if a.Data <= math.MaxInt32 {
			a.events, _ = c.Process.FrontEnd.Lookup(host.FD(a.Data)).(*eventFile)
		}
		c.Require(a.events != nil && a.events.kind == spec.object && a.events.owner == c.file, syscall.EBADF)
	case kindNewHandle, kindNewFD, kindDriverFD:
		c.needContext()
	}
	c.attrs = append(c.attrs, a)
}

// attr returns an attribute, or the zero one if the caller left it out.
func (c *Command) attr(id uint16) attribute {
	for _, a := range c.attrs {
		if a.AttrID == id {
			return a
		}
	}
	return attribute{}
}

// Has reports whether the caller passed an attribute.
func (c *Command) Has(id uint16) bool { return c.attr(id).at != 0 }

// Input returns an input attribute, or zero if the caller left it out.
func Input[T any](c *Command, id uint16) T { return Read[T](c, c.attr(id).buffer) }

// InputBytes returns an input attribute of any length.
func (c *Command) InputBytes(id uint16) []byte {
	b := c.attr(id).buffer
	bytes := make([]byte, b.Length)
	c.Fail(c.Memory.Read(b.Address, bytes))
	return bytes
}

// Length returns the length of an input or output attribute.
func (c *Command) Length(id uint16) int { return c.attr(id).buffer.Length }

// Flags returns a flags attribute, which may be 32 or 64 bits wide.
func (c *Command) Flags(id uint16, allowed uint64) (flags uint64) {
	switch c.attr(id).Len {
	case 0:
	case 4:
		flags = uint64(Input[uint32](c, id))
	case 8:
		flags = Input[uint64](c, id)
	default:
		c.Fail(syscall.EINVAL)
	}
	c.Require(flags&^allowed == 0, syscall.EINVAL)
	return flags
}

// object returns the object behind a handle attribute; without one, ENOENT.
func (c *Command) object(id uint16) *object {
	o := c.attr(id).object
	c.Require(o != nil, syscall.ENOENT)
	return o
}

// Handle returns the resource behind a handle attribute.
func Handle[T Resource](c *Command, id uint16) T {
	o := c.object(id)
	if o != nil && o.kind == abi.ObjectQP { // the core wraps the driver's
		o = &object{Resource: as[*queuePair](o).QP}
	}
	return as[T](o)
}

// Output writes an output attribute, if the caller passed it.
func Output[T any](c *Command, id uint16, v T) { c.OutputBytes(id, abi.Bytes(&v)) }

// OutputBytes is Output for bytes.
func (c *Command) OutputBytes(id uint16, bytes []byte) {
	c.writePadded(c.attr(id).buffer, bytes)
	c.markWritten(id)
}

// Install gives the caller a descriptor for a driver's own file, in attribute id.
func (c *Command) Install(id uint16, f File) {
	if !c.Failed() {
		fd, err := c.Process.FrontEnd.Install(f)
		c.Fail(err)
		c.outputHandle(id, uint64(fd))
	}
}

// File returns the file behind a descriptor attribute, or nil.
func (c *Command) File(id uint16) File {
	if fd := c.attr(id).Data; fd <= math.MaxInt32 {
		return c.Process.FrontEnd.Lookup(host.FD(fd))
	}
	return nil
}

// outputHandle writes a new handle or descriptor into the attribute itself.
func (c *Command) outputHandle(id uint16, n uint64) {
	c.Write(c.attr(id).at+attrDataOffset, abi.Bytes(&n))
}

func (c *Command) markWritten(id uint16) {
	if a := c.attr(id); a.at != 0 {
		a.Flags |= abi.AttrFValidOutput
		c.Write(a.at+attrFlagsOffset, abi.Bytes(&a.Flags))
	}
}
