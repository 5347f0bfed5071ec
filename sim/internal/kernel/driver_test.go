package kernel_test

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// tiny is a driver that shares nothing with mlx5_ib. It is shaped like EFA's: it
// has a queue pair type of its own, no optional verb, and rings that the kernel
// allocates and the program maps.
type tiny struct {
	kernel.Card // no front end drives it
	node        *fabric.Node
	device      *kernel.Device
	alive       int // contexts and resources
	events      *kernel.EventSource
}

const (
	tinyID       = 17
	tinyRingKey  = 0x7000
	tinyRingSize = 3 * memory.PageSize
)

func (d *tiny) Probe(device *kernel.Device) kernel.Identity {
	d.device = device
	return kernel.Identity{
		Name: "tiny", Driver: tinyID, DriverABI: 1, Node: d.node, NodeType: "7: unspecified",
		PCIVendor: 0x1d0f, PCIDevice: 0xefa1, PageSize: memory.PageSize, CompletionVectors: 1,
	}
}

func (*tiny) Describe(dir *kernel.Dir)           { dir.Text("flavour", "plain") }
func (*tiny) Counters(ib.Port) map[string]uint64 { return nil }

func (*tiny) QueryDevice(*kernel.Command) abi.ExQueryDeviceResp {
	return abi.ExQueryDeviceResp{Base: abi.QueryDeviceResp{MaxQP: 256}}
}

func (*tiny) QueryPort(*fabric.Port) (a kernel.PortAttributes) {
	a.State, a.LMC, a.GIDTblLen, a.PKeyTblLen = uint8(ib.PortActive), 1, 1, 1
	return a
}

func (d *tiny) AllocContext(*kernel.Command) kernel.Context { return d.add() }

// thing is the driver's context, and each of its resources.
type thing struct {
	*tiny
	state transport.State
}

func (d *tiny) add() *thing {
	d.alive++
	return &thing{tiny: d}
}

func (t *thing) Close()                                              { t.alive-- }
func (t *thing) Destroy()                                            { t.alive-- }
func (*thing) String() string                                        { return "thing" }
func (*thing) Keys() (lkey, rkey uint32)                             { return 1, 2 }
func (*thing) Depth() uint32                                         { return 64 }
func (*thing) Number() ib.QPN                                        { return 9 }
func (t *thing) AllocPD(*kernel.Command) kernel.Resource             { return t.add() }
func (t *thing) RegisterMR(*kernel.Command, kernel.Region) kernel.MR { return t.add() }

func (t *thing) CreateAH(*kernel.Command, kernel.Resource, *fabric.Port, transport.Path) kernel.Resource {
	return t.add()
}

func (t *thing) CreateCQ(c *kernel.Command, _ kernel.CQConfig) kernel.CQ {
	c.WriteCut(c.DriverOut, abi.Bytes(new(uint64(tinyRingKey))))
	return t.add()
}

func (t *thing) CreateQP(c *kernel.Command, config *kernel.QPConfig) kernel.QP {
	c.Require(config.Type == abi.QPTDriver, syscall.EOPNOTSUPP)
	if c.Failed() {
		return nil
	}
	t.events = config.Events
	return tinyQP{t.add()}
}

func (*thing) Mmap(c *kernel.Command, request kernel.MapRequest) kernel.Mapping {
	c.Require(request.Offset == tinyRingKey && request.Length == tinyRingSize, syscall.EINVAL)
	return kernel.Mapping{Pages: c.Pages(request)}
}

type tinyQP struct{ *thing }

func (qp tinyQP) Query() abi.QueryQPResp { return abi.QueryQPResp{QPState: uint8(qp.state)} }

func (qp tinyQP) Modify(c *kernel.Command, request *abi.ModifyQP, _ transport.Path) {
	change := kernel.Transition{From: qp.state, To: transport.State(request.QPState)}
	c.Require(change.Allows(abi.QPTDriver, request.AttrMask), syscall.EINVAL)
	if !c.Failed() {
		qp.state = change.To
	}
}

// program makes calls on one file, and is its front end.
type program struct {
	kernel.Process
	file, async kernel.File
	driver      uint32
	lent        memory.Lent
}

func (p *program) Install(f kernel.File) (host.FD, error) {
	p.async = f
	return 3, nil
}

func (*program) Lookup(host.FD) kernel.File { return nil }

func (*program) Pages(_ kernel.File, _ uint64, length int) ([]byte, error) {
	return make([]byte, length), nil
}

func (p *program) call() kernel.Call { return kernel.Call{Process: &p.Process, Memory: p.lent} }

func (p *program) lend(b []byte) memory.Address {
	p.lent = append(p.lent, b)
	return memory.AddressOf(b)
}

func in[T any](p *program, id uint16, v T) abi.Attr {
	b := abi.Bytes(&v)
	if len(b) <= 8 {
		return abi.Attr{AttrID: id, Len: uint16(len(b)), Data: abi.Decode[uint64](b)}
	}
	return out(p, id, &v)
}

func out[T any](p *program, id uint16, v *T) abi.Attr {
	return abi.Attr{AttrID: id, Len: uint16(abi.Size[T]()), Data: uint64(p.lend(abi.Bytes(v)))}
}

// ioctl returns the data of the first attribute, where a new handle goes.
func (p *program) ioctl(object, method uint16, attrs ...abi.Attr) (uint64, error) {
	headerSize := abi.Size[abi.IoctlHdr]()
	b := slices.Clone(abi.Bytes(&abi.IoctlHdr{
		Length: uint16(headerSize + len(attrs)*abi.Size[abi.Attr]()), NumAttrs: uint16(len(attrs)),
		ObjectID: object, MethodID: method, DriverID: p.driver,
	}))
	for _, a := range attrs {
		b = append(b, abi.Bytes(&a)...)
	}
	address := p.lend(b)
	err := p.file.Ioctl(p.call(), abi.VerbsIoctl, address)
	return abi.Decode[abi.Attr](b[headerSize:]).Data, err
}

func invoke[Response, Request any](p *program, command uint64, request Request) (Response, error) {
	response := new(Response)
	_, err := p.ioctl(abi.ObjectDevice, abi.MethodInvokeWrite,
		in(p, abi.AttrWriteCmd, command), in(p, abi.AttrCoreIn, request), out(p, abi.AttrCoreOut, response))
	return *response, err
}

func TestTheCoreServesASecondDriver(t *testing.T) {
	expect := func(what string, err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("%s: got %v, want %v", what, err, want)
		}
	}
	var k kernel.Kernel
	card := &tiny{node: fabric.New(clock.New(1)).AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 0x10, Ports: 1})}
	device := k.AddDevice(card)
	for name, want := range map[string]string{
		"node_type": "7: unspecified", "device/vendor": "0x1d0f", "flavour": "plain", "ports/1/lid_mask_count": "1",
	} {
		if got, err := fs.ReadFile(k.Sysfs().FS(new(sync.Mutex)), "class/infiniband/tiny_0/"+name); string(got) != want+"\n" {
			t.Errorf("%s has %q and %v, want %q", name, got, err, want)
		}
	}

	p := &program{driver: abi.DriverMLX5}
	p.Process = kernel.Process{FrontEnd: p, Memlock: host.Unlimited}
	var err error
	p.file, err = k.Open(&p.Process, device.Node)
	expect("open", err, nil)
	_, err = p.ioctl(abi.ObjectDevice, abi.MethodGetContext)
	expect("another driver's ID", err, syscall.EINVAL)
	p.driver = tinyID
	_, err = p.ioctl(abi.ObjectDevice, abi.MethodGetContext)
	expect("context", err, nil)
	_, err = p.ioctl(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc, abi.Attr{AttrID: abi.AttrAsyncEventAllocFDHandle})
	expect("event file", err, nil)
	_, err = p.ioctl(mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc)
	expect("another driver's method", err, syscall.EPROTONOSUPPORT)

	pd, err := invoke[abi.AllocPDResp](p, abi.CmdAllocPD, abi.AllocPD{})
	expect("PD", err, nil)
	start := uint64(p.lend(make([]byte, 1)))
	mr, err := invoke[abi.RegMRResp](p, abi.CmdRegMR, abi.RegMR{Start: start, HCAVA: start, Length: 1, PDHandle: pd.PDHandle})
	if err != nil || mr.LKey != 1 || mr.RKey != 2 || p.Pinned() != memory.PageSize {
		t.Errorf("the region is %+v with %d bytes pinned: %v", mr, p.Pinned(), err)
	}
	_, err = invoke[abi.AllocMWResp](p, abi.CmdAllocMW, abi.AllocMW{PDHandle: pd.PDHandle, MWType: abi.MWType1})
	expect("a window", err, syscall.EOPNOTSUPP)

	ringKey := new(uint64)
	cq, err := p.ioctl(abi.ObjectCQ, abi.MethodCQCreate, abi.Attr{AttrID: abi.AttrCreateCQHandle},
		in(p, abi.AttrCreateCQCQE, uint32(8)), in(p, abi.AttrCreateCQUserHandle, uint64(0)), in(p, abi.AttrCreateCQCompVector, uint32(0)),
		out(p, abi.AttrCreateCQRespCQE, new(uint32)), out(p, abi.AttrUHWOut, ringKey))
	expect("CQ", err, nil)
	ring, err := p.file.Mmap(p.call(), kernel.MapRequest{Offset: *ringKey, Length: tinyRingSize})
	if err != nil || len(ring.Pages) != tinyRingSize {
		t.Errorf("the ring has %d bytes: %v", len(ring.Pages), err)
	}
	_, err = invoke[abi.ResizeCQResp](p, abi.CmdResizeCQ, abi.ResizeCQ{CQHandle: uint32(cq), CQE: 9})
	expect("resize", err, syscall.EOPNOTSUPP)

	const userHandle = 77
	createQP := func(kind uint64) (uint64, error) {
		return p.ioctl(abi.ObjectQP, abi.MethodQPCreate, abi.Attr{AttrID: abi.AttrCreateQPHandle},
			abi.Attr{AttrID: abi.AttrCreateQPPDHandle, Data: uint64(pd.PDHandle)},
			abi.Attr{AttrID: abi.AttrCreateQPSendCQHandle, Data: cq}, abi.Attr{AttrID: abi.AttrCreateQPRecvCQHandle, Data: cq},
			in(p, abi.AttrCreateQPUserHandle, uint64(userHandle)), in(p, abi.AttrCreateQPCap, abi.QPCap{}), in(p, abi.AttrCreateQPType, kind),
			out(p, abi.AttrCreateQPRespCap, new(abi.QPCap)), out(p, abi.AttrCreateQPRespQPNum, new(uint32)))
	}
	_, err = createQP(abi.QPTRC)
	expect("an RC QP", err, syscall.EOPNOTSUPP)
	qp, err := createQP(abi.QPTDriver)
	expect("the driver's own QP", err, nil)
	toInit := abi.ModifyQP{QPHandle: uint32(qp), QPState: abi.QPStateInit, PortNum: 1, AttrMask: abi.QPAttrState | abi.QPAttrPort | abi.QPAttrPKeyIndex}
	_, err = invoke[uint64](p, abi.CmdModifyQP, toInit)
	expect("INIT without a Q_Key", err, syscall.EINVAL)
	toInit.AttrMask |= abi.QPAttrQKey
	_, err = invoke[uint64](p, abi.CmdModifyQP, toInit)
	expect("INIT", err, nil)

	card.events.Raise(abi.EventQPFatal)
	card.device.PortChanged(card.node.Port(1), fabric.LeftActive)
	for _, want := range []abi.AsyncEventDesc{{Element: userHandle, EventType: abi.EventQPFatal}, {Element: 1, EventType: abi.EventPortErr}} {
		got := new(abi.AsyncEventDesc)
		address := p.lend(abi.Bytes(got))
		if _, err := p.async.Read(p.call(), address, abi.Size[abi.AsyncEventDesc]()); *got != want {
			t.Errorf("got event %+v and %v, want %+v", *got, err, want)
		}
	}

	_, err = invoke[uint64](p, abi.CmdDeallocPD, pd.PDHandle)
	expect("a PD in use", err, syscall.EBUSY)
	p.file.Release()
	if card.alive != 0 || p.Pinned() != 0 {
		t.Errorf("closing the file left %d of the driver's things, and %d bytes pinned", card.alive, p.Pinned())
	}
}
