package mlx5ib

import (
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	testLID    = 5
	testMaxima = 8 // of each kind of object

	// arenaBase is where the program sees its memory. It is fixed, so that an
	// address in a fuzzer's input means the same in every run.
	arenaBase = 0x10_0000
)

// linux, unless nil, takes the place of the simulated kernel. That is how the tests
// whose names begin with TestProbe show that their limits and errnos are those of Linux.
var linux interface {
	mapArena(*rig)
	open(*rig) kernel.File
	pinned(*rig) uint64
	is61() bool
}

// rig is a program that speaks to the kernel in bytes, as libmlx5 does. Its one
// adapter has an active port, and talks to itself.
type rig struct {
	t       testing.TB
	clock   *clock.Clock
	adapter *hca.Adapter
	kernel  kernel.Kernel
	process kernel.Process
	file    kernel.File

	arena    []byte // all the memory that the program has
	used     int
	readOnly uint64 // a page of the arena
	fds      []kernel.File
	pages    map[uint64][]byte

	cqeVersion   uint8
	contextFlags uint32
	uar          uint32
	asyncFD      uint64
	staged       bool // see staging
	incidents    []incident.Incident
}

// newRig opens the device and no more.
func newRig(t testing.TB) *rig {
	r := &rig{t: t, clock: clock.New(1), arena: make([]byte, 256<<10), pages: map[uint64][]byte{}, cqeVersion: 1}
	r.clock.Lock()
	t.Cleanup(func() {
		r.clock.Close()
		r.clock.Unlock()
	})
	f := fabric.New(r.clock)
	node := f.AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 0x0002c90300000010, Ports: 2, Description: "test"})
	if _, err := f.Connect(node.Port(1), node.Port(2), fabric.LinkConfig{}); err != nil {
		t.Fatal(err)
	}
	node.Port(1).LID = testLID
	node.Port(1).SetState(ib.PortActive)
	r.adapter = hca.New(node, 0, hca.Profile{
		WriteCombining: true, CQEVersion: 1, MaxKeys: testMaxima, MaxCQs: testMaxima, MaxQPs: testMaxima, MaxCQEs: 255,
	})
	r.adapter.OnIncident = func(i incident.Incident) { r.incidents = append(r.incidents, i) }
	r.kernel.AddDevice(New(r.adapter))
	r.process = kernel.Process{FrontEnd: r, Memlock: host.Unlimited}
	r.readOnly = r.alloc(memory.PageSize, memory.PageSize)
	if linux != nil {
		linux.mapArena(r)
	}
	r.reopen()
	return r
}

func (r *rig) pinned() uint64 {
	if linux != nil {
		return linux.pinned(r)
	}
	return r.process.Pinned()
}

func (r *rig) reopen() {
	if linux != nil {
		r.file = linux.open(r)
		return
	}
	var err error
	if r.file, err = r.kernel.Open(&r.process, "/dev/infiniband/uverbs0"); err != nil {
		r.t.Fatal(err)
	}
}

// start does what libmlx5 does on opening a device.
func (r *rig) start() *rig {
	r.must(r.getContext())
	r.uar = *value[uint32](r.must(r.allocUAR()), mlx5abi.AttrUARObjAllocPageID)
	r.asyncFD = r.must(r.allocAsync()).handle()
	return r
}

func (r *rig) Install(f kernel.File) (host.FD, error) {
	r.fds = append(r.fds, f)
	return host.FD(len(r.fds) - 1), nil
}

func (r *rig) Lookup(fd host.FD) kernel.File {
	if int(fd) >= len(r.fds) {
		return nil
	}
	return r.fds[fd]
}

func (r *rig) Pages(_ kernel.File, offset uint64, _ int) ([]byte, error) {
	if r.pages[offset] == nil {
		r.pages[offset] = make([]byte, memory.PageSize)
	}
	return r.pages[offset], nil
}

func (r *rig) actual(a memory.Address) memory.Address {
	return a - arenaBase + memory.AddressOf(r.arena)
}

func (r *rig) Read(a memory.Address, p []byte) error {
	return memory.Lent{r.arena}.Read(r.actual(a), p)
}
func (r *rig) Write(a memory.Address, p []byte) error {
	return memory.Lent{r.arena}.Write(r.actual(a), p)
}

func (r *rig) Pin(a memory.Address, length uint64, writable bool) (memory.Region, error) {
	if writable && uint64(a) == r.readOnly {
		return nil, memory.ErrFault
	}
	return memory.Lent{r.arena}.Pin(r.actual(a), length, writable)
}

func (r *rig) caller() kernel.Call { return kernel.Call{Process: &r.process, Memory: r} }

func (r *rig) alloc(size, alignment int) uint64 {
	address := (arenaBase + uint64(r.used+alignment-1)) &^ uint64(alignment-1)
	r.used = int(address-arenaBase) + size
	return address
}

func (r *rig) at(address uint64, length int) []byte {
	return r.arena[address-arenaBase:][:length]
}

func (r *rig) put(data []byte) uint64 {
	address := r.alloc(len(data), 8)
	copy(r.at(address, len(data)), data)
	return address
}

// call is an ioctl that a test can spoil before it is made.
type call struct {
	request uint32
	header  abi.IoctlHdr
	attrs   []*attr
	// garble, unless nil, has the last word on the header.
	garble func(*abi.IoctlHdr)
}

type attr struct {
	abi.Attr
	bytes  []byte // nil for a handle, a descriptor, or an address set by hand
	output bool
}

func newCall(object, method uint16, attrs ...*attr) *call {
	return &call{request: abi.VerbsIoctl, header: abi.IoctlHdr{ObjectID: object, MethodID: method, DriverID: abi.DriverMLX5}, attrs: attrs}
}

func pass[T any](id uint16, v T) *attr {
	return &attr{Attr: abi.Attr{AttrID: id, Flags: abi.AttrFMandatory}, bytes: slices.Grow(slices.Clone(abi.Bytes(&v)), 64)}
}

func want[T any](id uint16) *attr {
	var v T
	a := pass(id, v)
	a.output = true
	return a
}

func refer(id uint16, handle uint64) *attr {
	return &attr{Attr: abi.Attr{AttrID: id, Flags: abi.AttrFMandatory, Data: handle}}
}

type noResponse struct{}

func invoke[Request, Response any](number uint64, request Request, more ...*attr) *call {
	attrs := []*attr{pass(abi.AttrWriteCmd, number), pass(abi.AttrCoreIn, request), want[Response](abi.AttrCoreOut)}
	return newCall(abi.ObjectDevice, abi.MethodInvokeWrite, append(attrs, more...)...)
}

func (c *call) attr(id uint16) *attr {
	return c.attrs[slices.IndexFunc(c.attrs, func(a *attr) bool { return a.AttrID == id })]
}

func (c *call) add(a *attr) { c.attrs = append(c.attrs, a) }

func (c *call) drop(id uint16) {
	c.attrs = slices.DeleteFunc(c.attrs, func(a *attr) bool { return a.AttrID == id })
}

// resize cuts an attribute's bytes, or extends them with fill.
func (c *call) resize(id uint16, length int, fill byte) {
	a := c.attr(id)
	for len(a.bytes) < length {
		a.bytes = append(a.bytes, fill)
	}
	a.bytes = a.bytes[:length]
}

// value returns an attribute's bytes as a T, to change or to read.
func value[T any](c *call, id uint16) *T { return (*T)(unsafe.Pointer(&c.attr(id).bytes[0])) }

func core[T any](c *call) *T    { return value[T](c, abi.AttrCoreIn) }
func private[T any](c *call) *T { return value[T](c, abi.AttrUHWIn) }

// handle returns the handle that a create method filled in, which is its first attribute.
func (c *call) handle() uint64 { return c.attrs[0].Data }

// reply returns the first word of a write command's response, which is the handle.
func (c *call) reply() uint32 { return *value[uint32](c, abi.AttrCoreOut) }

// encode lays a call out in the program's memory.
func (r *rig) encode(c *call) (address uint64, length int) {
	header := c.header
	header.NumAttrs, header.Length = uint16(len(c.attrs)), uint16(24+16*len(c.attrs))
	if c.garble != nil {
		c.garble(&header)
	}
	command := slices.Clone(abi.Bytes(&header))
	for _, a := range c.attrs {
		switch {
		case a.bytes == nil:
		case len(a.bytes) <= 8 && !a.output:
			a.Len, a.Data = uint16(len(a.bytes)), abi.Decode[uint64](a.bytes)
		default:
			a.Len, a.Data = uint16(len(a.bytes)), r.put(a.bytes)
		}
		command = append(command, abi.Bytes(&a.Attr)...)
	}
	return r.put(command), len(command)
}

func (r *rig) do(c *call) error {
	address, _ := r.encode(c)
	err := r.file.Ioctl(r.caller(), c.request, memory.Address(address))
	for i, a := range c.attrs {
		if a.output {
			copy(a.bytes, r.at(a.Data, len(a.bytes)))
		}
		a.Attr = abi.Decode[abi.Attr](r.at(address+24+16*uint64(i), 16))
	}
	return err
}

func (r *rig) must(c *call) *call {
	r.t.Helper()
	if err := r.do(c); err != nil {
		r.t.Fatalf("object %#x method %#x: %v", c.header.ObjectID, c.header.MethodID, err)
	}
	return c
}

func (r *rig) expect(what string, err error, errno syscall.Errno) {
	r.t.Helper()
	if got, _ := err.(syscall.Errno); got != errno || errno == 0 && err != nil { //nolint:errorlint // the kernel must not wrap it
		r.t.Errorf("%s: got %v, want %v", what, err, errno)
	}
}

// settle lets the adapter finish all that it has begun.
func (r *rig) settle() { r.clock.Settle(func() bool { return false }) }

// event reads one event from a descriptor.
func (r *rig) event(fd, length int) (abi.AsyncEventDesc, error) {
	address := r.alloc(length, 8)
	n, err := r.fds[fd].Read(r.caller(), memory.Address(address), length)
	return abi.Decode[abi.AsyncEventDesc](r.at(address, n)), err
}
