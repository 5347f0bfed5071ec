package firmware

import (
	"errors"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// ErrNotAllowed is for a command that Linux would not pass on from a program.
// Any other error of a [Program] is a refusal, whose status is in the answer.
var ErrNotAllowed = errors.New("a program may not send this command here")

// The sizes that every command of a program has at least, and the type of the event for a port.
const (
	LeastSize       = 16
	EventPortChange = hca.EventType(ifc.EventTypePortChange)
)

// Program is the firmware as one DEVX context of the simulated kernel meets it.
// It has the program's objects only, and applies the rules of Linux's mlx5/devx.c.
//
// That kernel makes its own objects without commands, and lends them. Lending to nil does nothing.
type Program struct{ f *Firmware }

// programUID is each program's, since none can name another's objects.
const programUID = 1

// NewProgram returns a context in which EQs 1 to eqs exist. Their events go to listen,
// with the number of the queue, or zero for a port.
func NewProgram(a *hca.Adapter, eqs uint32, listen func(kind hca.EventType, number uint32, eqe []byte)) *Program {
	f := &Firmware{adapter: a, bus: Bus{Log: func(string) {}}, listen: listen, enabled: true, logMaxQP: log2(a.Profile.MaxQPs)}
	f.objects = newObjects()
	for number := range eqs {
		f.eqs[number+1] = new(eventQueue)
	}
	return &Program{f}
}

// SetTrace has trace, unless nil, see each command and its answer.
func (p *Program) SetTrace(trace func(text string)) { p.f.bus.Trace = trace }

// PortChanged raises the events for a change.
func (p *Program) PortChanged(port *fabric.Port, change fabric.Change) { p.f.portChanged(port, change) }

// objectKind is what a program can do with the objects that one command creates.
type objectKind struct {
	destroy          uint16
	changes, queries []uint16
	events           []hca.EventType
}

var objectKinds = map[uint16]*objectKind{
	ifc.CmdOpAllocPd:    {destroy: ifc.CmdOpDeallocPd},
	ifc.CmdOpAllocXrcd:  {destroy: ifc.CmdOpDeallocXrcd},
	ifc.CmdOpCreateMkey: {destroy: ifc.CmdOpDestroyMkey, queries: []uint16{ifc.CmdOpQueryMkey}},
	ifc.CmdOpCreateCq: {
		ifc.CmdOpDestroyCq, []uint16{ifc.CmdOpModifyCq}, []uint16{ifc.CmdOpQueryCq}, []hca.EventType{hca.EventCompletion, hca.EventCQError},
	},
	ifc.CmdOpCreateRmp: {ifc.CmdOpDestroyRmp, []uint16{ifc.CmdOpModifyRmp}, []uint16{ifc.CmdOpQueryRmp}, []hca.EventType{hca.EventSRQLimit}},
	ifc.CmdOpCreateXrcSrq: {
		ifc.CmdOpDestroyXrcSrq, []uint16{ifc.CmdOpArmXrcSrq}, []uint16{ifc.CmdOpQueryXrcSrq}, []hca.EventType{hca.EventSRQLimit},
	},
	ifc.CmdOpCreateQp: {
		ifc.CmdOpDestroyQp,
		[]uint16{
			ifc.CmdOpRst2initQp, ifc.CmdOpInit2initQp, ifc.CmdOpInit2rtrQp, ifc.CmdOpRtr2rtsQp,
			ifc.CmdOpRts2rtsQp, ifc.CmdOpSqerr2rtsQp, ifc.CmdOp2errQp, ifc.CmdOp2rstQp,
		},
		[]uint16{ifc.CmdOpQueryQp},
		[]hca.EventType{hca.EventEstablished, hca.EventQPFatal, hca.EventInvalidRequest, hca.EventAccessError, hca.EventLastWQE},
	},
}

// otherCreations are the rest of devx_is_obj_create_cmd. Linux passes them on, and the firmware refuses them.
var otherCreations = []uint16{
	ifc.CmdOpCreateGeneralObject, ifc.CmdOpAllocTransportDomain, ifc.CmdOpCreateSq, ifc.CmdOpCreateRq, ifc.CmdOpCreateRqt,
	ifc.CmdOpCreateTir, ifc.CmdOpCreateTis, ifc.CmdOpAllocQCounter, ifc.CmdOpCreateFlowTable, ifc.CmdOpCreateFlowGroup,
	ifc.CmdOpSetFlowTableEntry, ifc.CmdOpAllocFlowCounter, ifc.CmdOpAllocPacketReformatContext, ifc.CmdOpAllocModifyHeaderContext,
	ifc.CmdOpCreateSchedulingElement, ifc.CmdOpAddVxlanUdpDport, ifc.CmdOpSetL2TableEntry, ifc.CmdOpCreateSrq, ifc.CmdOpCreateDct,
	ifc.CmdOpCreateXrq, ifc.CmdOpAttachToMcg, ifc.CmdOpCreatePsv,
}

// The commands of devx_is_general_cmd. Any context may send the first kind.
var (
	openCommands    = []uint16{ifc.CmdOpQueryHcaCap, ifc.CmdOpQueryHcaVportContext, ifc.CmdOpQueryEswVportContext, ifc.CmdOpQueryEswFunctions}
	generalCommands = []uint16{
		ifc.CmdOpQueryVportState, ifc.CmdOpQueryAdapter, ifc.CmdOpQueryIssi, ifc.CmdOpQueryNicVportContext, ifc.CmdOpQueryRoceAddress,
		ifc.CmdOpQueryVnicEnv, ifc.CmdOpQueryVportCounter, ifc.CmdOpGetDroppedPacketLog, ifc.CmdOpNop, ifc.CmdOpQueryCongStatus,
		ifc.CmdOpQueryCongParams, ifc.CmdOpQueryCongStatistics, ifc.CmdOpQueryLag,
	}
)

// objectNumber is where each of those commands, and the answer to each creation, has the object's number.
var objectNumber = ifc.DestroyQpIn.Qpn

func opcodeOf(in ifc.Struct) uint16 { return uint16(in.Get(ifc.NopIn.Opcode)) } // every command starts as NOP does

// execute passes a command on if it is allowed.
func (p *Program) execute(in, out ifc.Struct, allowed bool) error {
	if !allowed {
		return ErrNotAllowed
	}
	in.Set(callerUID, programUID)
	return p.f.execute(commands[opcodeOf(in)], in, out)
}

// NeedsDEVX is false for the commands that any context may send.
func NeedsDEVX(in []byte) bool { return !slices.Contains(openCommands, opcodeOf(in)) }

// General runs a command that is about no object.
func (p *Program) General(in, out []byte) error {
	opcode := opcodeOf(in)
	return p.execute(in, out, !NeedsDEVX(in) || slices.Contains(generalCommands, opcode) || opcode >= ifc.CmdOpGeneralStart && opcode < ifc.CmdOpGeneralEnd)
}

// Create runs a command that makes an object.
func (p *Program) Create(in, out []byte) (Object, error) {
	if slices.Contains(otherCreations, opcodeOf(in)) {
		return Object{}, p.f.execute(command{}, in, out)
	}
	kind := objectKinds[opcodeOf(in)]
	forbidBusAddresses(in)
	if err := p.execute(in, out, kind != nil); err != nil {
		return Object{}, err
	}
	o := Object{program: p, kind: kind, Number: ifc.Struct(out).Number(objectNumber)}
	o.free = func() error {
		destroy := make(ifc.Struct, LeastSize)
		destroy.Fill(ifc.Values{ifc.NopIn.Opcode: uint64(kind.destroy), objectNumber: uint64(o.Number)})
		return p.execute(destroy, make([]byte, LeastSize), true)
	}
	return o, nil
}

// forbidBusAddresses follows devx_set_umem_valid and devx_handle_mkey_create. A command
// that is too short to be marked is also too short to list a page.
func forbidBusAddresses(in ifc.Struct) {
	switch opcodeOf(in) {
	case ifc.CmdOpCreateMkey:
		mode := accessMode(in.At(ifc.CreateMkeyIn.MemoryKeyMkeyEntry))
		in.Set(ifc.CreateMkeyIn.MkeyUmemValid, bit(mode != ifc.MkcAccessModeKlms && mode != ifc.MkcAccessModeKsm))
	case ifc.CmdOpCreateCq:
		in.Set(ifc.CreateCqIn.CqUmemValid, 1)
	case ifc.CmdOpModifyCq:
		in.Set(ifc.ModifyCqIn.CqUmemValid, 1)
	case ifc.CmdOpCreateQp:
		in.Set(ifc.CreateQpIn.WqUmemValid, 1)
	case ifc.CmdOpCreateRmp:
		in.At(ifc.CreateRmpIn.Ctx).At(ifc.Rmpc.Wq).Set(ifc.Wq.WqUmemValid, 1)
	case ifc.CmdOpCreateXrcSrq:
		in.Set(ifc.CreateXrcSrqIn.XrcSrqUmemValid, 1)
	}
}

// Object is something that a program has made, or has been lent. The zero value is one that DEVX cannot reach.
type Object struct {
	Number  uint32
	program *Program
	kind    *objectKind // or nil
	free    func() error
}

// Free destroys the object or ends its loan, unless another object needs it.
func (o Object) Free() error {
	if o.free == nil {
		return nil
	}
	return o.free()
}

// Modify runs a command that changes the object.
func (o Object) Modify(in, out []byte) error {
	forbidBusAddresses(in)
	return o.run(in, out, func(k *objectKind) []uint16 { return k.changes })
}

// Query runs a command that reads the object.
func (o Object) Query(in, out []byte) error {
	return o.run(in, out, func(k *objectKind) []uint16 { return k.queries })
}

func (o Object) run(in, out ifc.Struct, allowed func(*objectKind) []uint16) error {
	if o.kind == nil || in.Number(objectNumber) != o.Number {
		return ErrNotAllowed
	}
	return o.program.execute(in, out, slices.Contains(allowed(o.kind), opcodeOf(in)))
}

// Events lists the types of event that the object can raise.
func (o Object) Events() []hca.EventType { return o.kind.events }

// lend puts an object among the program's. h is nil if nothing holds on to it.
func lend[T any](p *Program, objects map[uint32]T, number uint32, object T, creator uint16, h *held) Object {
	objects[number] = object
	if h == nil {
		h = new(held)
	}
	h.owner = programUID
	return Object{Number: number, program: p, kind: objectKinds[creator], free: func() error {
		err := p.f.release(h)
		if err == nil {
			delete(objects, number)
		}
		return err
	}}
}

// LendPD lets commands name a protection domain.
func (p *Program) LendPD(pd hca.PD) Object {
	if p == nil {
		return Object{}
	}
	return lend(p, p.f.pds, uint32(pd), programUID, ifc.CmdOpAllocPd, nil)
}

// LendUAR lets commands name a page of doorbells.
func (p *Program) LendUAR(uar *hca.UAR) Object {
	if p == nil {
		return Object{}
	}
	return lend(p, p.f.uars, uar.Index, uar, ifc.CmdOpAllocUar, nil)
}

// LendCQ lets commands name a completion queue.
func (p *Program) LendCQ(cq *hca.CQ) Object {
	if p == nil {
		return Object{}
	}
	lent := &completionQueue{CQ: cq}
	return lend(p, p.f.cqs, cq.Number, lent, ifc.CmdOpCreateCq, &lent.held)
}

// LendSRQ lets commands name a shared receive queue.
func (p *Program) LendSRQ(srq *hca.SRQ) Object {
	if p == nil {
		return Object{}
	}
	lent, creator := &sharedQueue{SRQ: srq}, uint16(ifc.CmdOpCreateRmp)
	if srq.XRCD != 0 {
		creator = ifc.CmdOpCreateXrcSrq
	}
	return lend(p, p.f.srqs, srq.Number, lent, creator, &lent.held)
}

// LendQP lets commands change and read a queue pair.
func (p *Program) LendQP(qp *hca.QP) Object {
	if p == nil {
		return Object{}
	}
	kinds := map[transport.Service]uint64{transport.RC: ifc.QpStRc, transport.UC: ifc.QpStUc, transport.UD: ifc.QpStUd, transport.XRC: ifc.QpStXrc}
	return lend(p, p.f.qps, uint32(qp.Number), &queuePair{QP: qp, kind: kinds[qp.Service]}, ifc.CmdOpCreateQp, nil)
}

// LendMemory makes a UMEM of pinned memory.
func (p *Program) LendMemory(region memory.Region, size uint64, writable bool) (Object, error) {
	m := &umem{Region: region, size: size, writable: writable}
	number, err := p.f.addUMEM(m)
	if err != nil {
		return Object{}, err
	}
	return lend(p, p.f.umems, number, m, ifc.CmdOpCreateUmem, &m.held), nil
}
