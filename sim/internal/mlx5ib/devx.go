package mlx5ib

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

// DEVX lets a program send firmware commands of its own. This file follows Linux's mlx5/devx.c.

// errRefused says that the answer has a status. It is Linux's EREMOTEIO, which other systems lack.
const errRefused = syscall.Errno(121)

func withDEVX(methods map[kernel.MethodID]kernel.Method) map[kernel.MethodID]kernel.Method {
	command := func(run func(*kernel.Command), in, out uint16, more ...kernel.AttrSpec) kernel.Method {
		return kernel.Method{Run: run, Attrs: append(more, kernel.InAtLeast(in, firmware.LeastSize), kernel.OutAtLeast(out, firmware.LeastSize))}
	}
	maps.Copy(methods, map[kernel.MethodID]kernel.Method{
		{Object: mlx5abi.ObjectDEVX, Method: mlx5abi.MethodDEVXOther}: command(runGeneral, mlx5abi.AttrDEVXOtherCmdIn, mlx5abi.AttrDEVXOtherCmdOut),
		{Object: mlx5abi.ObjectDEVX, Method: mlx5abi.MethodDEVXQueryEqn}: {Run: queryEQ, Attrs: []kernel.AttrSpec{
			kernel.In[uint32](mlx5abi.AttrDEVXQueryEqnUserVec), kernel.Out[uint32](mlx5abi.AttrDEVXQueryEqnDevEqn),
		}},
		{Object: mlx5abi.ObjectDEVX, Method: mlx5abi.MethodDEVXSubscribeEvent}: {Run: subscribe, Attrs: []kernel.AttrSpec{
			kernel.DriverFile(mlx5abi.AttrDEVXSubscribeEventFDHandle),
			kernel.Optional(kernel.HandleOf(mlx5abi.AttrDEVXSubscribeEventObjHandle, mlx5abi.ObjectDEVXObj)),
			kernel.InAtLeast(mlx5abi.AttrDEVXSubscribeEventTypeNumList, eventTypeSize),
			kernel.Optional(kernel.In[uint64](mlx5abi.AttrDEVXSubscribeEventCookie)),
			kernel.Optional(kernel.In[uint32](mlx5abi.AttrDEVXSubscribeEventFDNum)),
		}},
		{Object: mlx5abi.ObjectDEVXAsyncEventFD, Method: mlx5abi.MethodDEVXAsyncEventFDAlloc}: {Run: createChannel, Attrs: []kernel.AttrSpec{
			kernel.NewFile(mlx5abi.AttrDEVXAsyncEventFDAllocHandle), kernel.InFlags(mlx5abi.AttrDEVXAsyncEventFDAllocFlags),
		}},

		{Object: mlx5abi.ObjectDEVXObj, Method: mlx5abi.MethodDEVXObjCreate}: command(createObject,
			mlx5abi.AttrDEVXObjCreateCmdIn, mlx5abi.AttrDEVXObjCreateCmdOut, kernel.NewHandle(mlx5abi.AttrDEVXObjCreateHandle)),
		{Object: mlx5abi.ObjectDEVXObj, Method: mlx5abi.MethodDEVXObjModify}: command(modifyObject,
			mlx5abi.AttrDEVXObjModifyCmdIn, mlx5abi.AttrDEVXObjModifyCmdOut, kernel.HandleOf(mlx5abi.AttrDEVXObjModifyHandle, kernel.AnyKind)),
		{Object: mlx5abi.ObjectDEVXObj, Method: mlx5abi.MethodDEVXObjQuery}: command(queryObject,
			mlx5abi.AttrDEVXObjQueryCmdIn, mlx5abi.AttrDEVXObjQueryCmdOut, kernel.HandleOf(mlx5abi.AttrDEVXObjQueryHandle, kernel.AnyKind)),
		{Object: mlx5abi.ObjectDEVXObj, Method: mlx5abi.MethodDEVXObjDestroy}: kernel.Destroyer(mlx5abi.AttrDEVXObjDestroyHandle, mlx5abi.ObjectDEVXObj),

		{Object: mlx5abi.ObjectDEVXUmem, Method: mlx5abi.MethodDEVXUmemReg}: {Run: registerUMEM, Attrs: []kernel.AttrSpec{
			kernel.NewHandle(mlx5abi.AttrDEVXUmemRegHandle),
			kernel.In[uint64](mlx5abi.AttrDEVXUmemRegAddr), kernel.In[uint64](mlx5abi.AttrDEVXUmemRegLen),
			kernel.Optional(kernel.InFlags(mlx5abi.AttrDEVXUmemRegAccess)), kernel.Optional(kernel.In[uint64](mlx5abi.AttrDEVXUmemRegPgszBitmap)),
			kernel.Out[uint32](mlx5abi.AttrDEVXUmemRegOutID),
		}},
		{Object: mlx5abi.ObjectDEVXUmem, Method: mlx5abi.MethodDEVXUmemDereg}: kernel.Destroyer(mlx5abi.AttrDEVXUmemDeregHandle, mlx5abi.ObjectDEVXUmem),
	})
	return methods
}

// devxUsers is the DEVX contexts of one adapter.
type devxUsers struct {
	programs []*firmware.Program
	watching bool // the adapter's ports
	trace    func(text string)
}

func (d *devxUsers) portChanged(port *fabric.Port, change fabric.Change) {
	for _, p := range d.programs {
		p.PortChanged(port, change)
	}
}

// devx is a context's share of DEVX.
type devx struct {
	users    *devxUsers
	program  *firmware.Program // nil unless the context asked for DEVX
	channels []*eventChannel
}

func (u *userContext) openDEVX() {
	u.program = firmware.NewProgram(u.adapter, completionVectors, u.deliver)
	for _, uar := range u.staticUARs {
		u.program.LendUAR(uar)
	}
	if !u.users.watching {
		u.adapter.PortWatchers, u.users.watching = append(u.adapter.PortWatchers, u.users.portChanged), true
	}
	u.users.programs = append(u.users.programs, u.program)
}

func (d *devx) closeDEVX() {
	d.users.programs = slices.DeleteFunc(d.users.programs, func(p *firmware.Program) bool { return p == d.program })
	for _, channel := range slices.Clone(d.channels) {
		channel.Release()
	}
}

// loan is the firmware's side of a resource, in a DEVX context.
type loan struct{ object firmware.Object }

// Free implements [kernel.NeededResource].
func (l loan) Free() error { return l.object.Free() }

func (l loan) inFirmware() firmware.Object { return l.object }

// devxContext returns the caller's context, and fails unless that has DEVX.
func devxContext(c *kernel.Command) *userContext {
	u, _ := c.Context().(*userContext)
	c.Require(u != nil && u.program != nil, syscall.EINVAL)
	return u
}

// exchange gives a command to the firmware, and its answer to the caller.
func exchange(c *kernel.Command, p *firmware.Program, inAttr, outAttr uint16, run func(in, out []byte) error) {
	in, out := c.InputBytes(inAttr), make([]byte, c.Length(outAttr))
	if c.Failed() {
		return
	}
	p.SetTrace(c.Context().(*userContext).users.trace)
	err := run(in, out)
	c.Require(!errors.Is(err, firmware.ErrNotAllowed), syscall.EINVAL)
	c.OutputBytes(outAttr, out)
	c.Require(err == nil, errRefused)
}

func runGeneral(c *kernel.Command) {
	u, _ := c.Context().(*userContext)
	c.Require(u != nil && (u.program != nil || !firmware.NeedsDEVX(c.InputBytes(mlx5abi.AttrDEVXOtherCmdIn))), syscall.EINVAL)
	if c.Failed() {
		return
	}
	p := u.program
	if p == nil { // Linux keeps a uid for these
		p = firmware.NewProgram(u.adapter, 0, nil)
	}
	exchange(c, p, mlx5abi.AttrDEVXOtherCmdIn, mlx5abi.AttrDEVXOtherCmdOut, p.General)
}

func queryEQ(c *kernel.Command) {
	vector := kernel.Input[uint32](c, mlx5abi.AttrDEVXQueryEqnUserVec)
	c.Require(c.Context() != nil && vector < completionVectors, syscall.EINVAL)
	kernel.Output(c, mlx5abi.AttrDEVXQueryEqnDevEqn, vector+1)
}

// devxObject is what a program's own command has made.
type devxObject struct {
	loan
	context *userContext
}

func (o devxObject) String() string { return fmt.Sprintf("DEVX object %#x", o.object.Number) }

// Destroy implements [kernel.Resource].
func (o devxObject) Destroy() { o.context.unsubscribe(o.object) }

func createObject(c *kernel.Command) {
	if u := devxContext(c); !c.Failed() {
		exchange(c, u.program, mlx5abi.AttrDEVXObjCreateCmdIn, mlx5abi.AttrDEVXObjCreateCmdOut, func(in, out []byte) error {
			object, err := u.program.Create(in, out)
			if err == nil {
				c.Create(mlx5abi.AttrDEVXObjCreateHandle, mlx5abi.ObjectDEVXObj, devxObject{loan{object}, u})
			}
			return err
		})
	}
}

// objectOf returns the firmware's side of what a handle names, which the verbs may have made.
func objectOf(c *kernel.Command, handle uint16) firmware.Object {
	if r, ok := kernel.Handle[kernel.Resource](c, handle).(interface{ inFirmware() firmware.Object }); ok {
		return r.inFirmware()
	}
	return firmware.Object{}
}

func modifyObject(c *kernel.Command) {
	if u := devxContext(c); !c.Failed() {
		exchange(c, u.program, mlx5abi.AttrDEVXObjModifyCmdIn, mlx5abi.AttrDEVXObjModifyCmdOut, objectOf(c, mlx5abi.AttrDEVXObjModifyHandle).Modify)
	}
}

func queryObject(c *kernel.Command) {
	if u := devxContext(c); !c.Failed() {
		exchange(c, u.program, mlx5abi.AttrDEVXObjQueryCmdIn, mlx5abi.AttrDEVXObjQueryCmdOut, objectOf(c, mlx5abi.AttrDEVXObjQueryHandle).Query)
	}
}

// userMemory is a UMEM: pinned memory that commands may put queues in.
type userMemory struct {
	loan
	pinned *kernel.Pinned
}

func (m userMemory) String() string { return fmt.Sprintf("UMEM %#x", m.object.Number) }

// Destroy implements [kernel.Resource].
func (m userMemory) Destroy() { m.pinned.Release() }

func registerUMEM(c *kernel.Command) {
	const rights = transport.LocalWrite | transport.RemoteWrite | transport.RemoteRead
	u := devxContext(c)
	writable := c.CheckAccess(uint32(c.Flags(mlx5abi.AttrDEVXUmemRegAccess, uint64(rights)|abi.AccessRelaxedOrdering)))&^transport.RemoteRead != 0
	length := kernel.Input[uint64](c, mlx5abi.AttrDEVXUmemRegLen)
	pinned := c.Pin(kernel.Input[uint64](c, mlx5abi.AttrDEVXUmemRegAddr), length, writable)
	if c.Has(mlx5abi.AttrDEVXUmemRegPgszBitmap) { // the program's pages are of the machine's size
		c.Require(kernel.Input[uint64](c, mlx5abi.AttrDEVXUmemRegPgszBitmap)&(2*c.PageSize()-memory.PageSize) != 0, syscall.EINVAL)
	}
	if c.Failed() {
		return
	}
	if object, status := u.program.LendMemory(pinned.Region, length, writable); accepted(c, status) {
		c.Create(mlx5abi.AttrDEVXUmemRegHandle, mlx5abi.ObjectDEVXUmem, userMemory{loan{object}, pinned})
		kernel.Output(c, mlx5abi.AttrDEVXUmemRegOutID, object.Number)
	}
}
