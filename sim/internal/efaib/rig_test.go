package efaib_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	pageSize = memory.PageSize
	depth    = efacard.MinSends
	testQKey = 0x11
)

var le = binary.LittleEndian

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a program that speaks to the kernel in bytes, as libefa does. Its adapter talks to itself.
type rig struct {
	*sim.Fabric
	file host.File
}

func newRig(t testing.TB, spec string) *rig {
	f := must(sim.New(sim.Config{Topology: must(topo.Generate(spec))}))
	t.Cleanup(func() { f.Close() })
	f.SetChecks(sim.AllChecks)
	return &rig{f, must(f.Host(0).Open("/dev/infiniband/uverbs0"))}
}

// attr is an attribute of an ioctl. The kernel reads or writes its bytes in place.
type attr struct {
	id     uint16
	bytes  []byte
	handle *uint64
	output bool
}

func in[T any](id uint16, v T) attr    { return attr{id: id, bytes: abi.Bytes(&v)} }
func out[T any](id uint16, v *T) attr  { return attr{id: id, bytes: abi.Bytes(v), output: true} }
func object(id uint16, h *uint64) attr { return attr{id: id, handle: h} }
func driverIn[T any](v T) attr         { return in(abi.AttrUHWIn, v) }
func driverOut[T any](v *T) attr       { return out(abi.AttrUHWOut, v) }
func address(b []byte) uint64          { return uint64(memory.AddressOf(b)) }

// settle lets the adapter finish all that it has begun.
func (r *rig) settle() {
	c := machine.Of(r.Host(0)).Clock
	c.Lock()
	defer c.Unlock()
	c.Settle(func() bool { return false })
}

func (r *rig) ioctl(kind, method uint16, lent []byte, attrs ...attr) error {
	headerSize, attrSize := abi.Size[abi.IoctlHdr](), abi.Size[abi.Attr]()
	command := slices.Clone(abi.Bytes(&abi.IoctlHdr{
		ObjectID: kind, MethodID: method, DriverID: abi.DriverEfa, NumAttrs: uint16(len(attrs)), Length: uint16(headerSize + attrSize*len(attrs)),
	}))
	all := [][]byte{lent}
	for _, a := range attrs {
		encoded := abi.Attr{AttrID: a.id, Flags: abi.AttrFMandatory, Len: uint16(len(a.bytes)), Data: address(a.bytes)}
		if a.handle != nil {
			encoded.Data = *a.handle
		} else if len(a.bytes) <= 8 && !a.output {
			encoded.Data = abi.Decode[uint64](a.bytes)
		}
		command, all = append(command, abi.Bytes(&encoded)...), append(all, a.bytes)
	}
	err := r.file.Ioctl(abi.VerbsIoctl, command, all...)
	for i, a := range attrs {
		if a.handle != nil {
			*a.handle = abi.Decode[abi.Attr](command[headerSize+attrSize*i:]).Data
		}
	}
	return err
}

func invoke[Response, Request any](r *rig, number uint64, request Request, lent []byte, more ...attr) (response Response, err error) {
	more = append(more, in(abi.AttrWriteCmd, number), in(abi.AttrCoreIn, request), out(abi.AttrCoreOut, &response))
	err = r.ioctl(abi.ObjectDevice, abi.MethodInvokeWrite, lent, more...)
	return response, err
}

func (r *rig) getContext(mask uint32) error {
	return r.ioctl(abi.ObjectDevice, abi.MethodGetContext, nil, driverIn(efaabi.AllocUcontextCmd{CompMask: mask}), driverOut(new(efaabi.AllocUcontextResp)))
}

func (r *rig) allocPD(more ...attr) (uint32, error) {
	response, err := invoke[abi.AllocPDResp](r, abi.CmdAllocPD, abi.AllocPD{}, nil, more...)
	return response.PDHandle, err
}

// start makes a context, and the PD with handle 0.
func (r *rig) start() *rig {
	must(0, r.getContext(3))
	must(r.allocPD())
	return r
}

// register gives the region the address that it has within its page.
func (r *rig) register(b []byte, access uint32) (efaio.Buffer, error) {
	iova := address(b) % pageSize
	response, err := invoke[abi.RegMRResp](r, abi.CmdRegMR, abi.RegMR{Start: address(b), HCAVA: iova, Length: uint64(len(b)), AccessFlags: access}, b)
	return efaio.Buffer{Addr: iova, Len: uint32(len(b)), Key: response.LKey}, err
}

func (r *rig) createAH(gid [16]byte) (uint16, error) {
	var private efaabi.CreateAHResp
	request := abi.CreateAH{Attr: abi.AHAttr{PortNum: 1, IsGlobal: 1}}
	request.Attr.GRH.DGID = gid
	_, err := invoke[abi.CreateAHResp](r, abi.CmdCreateAH, request, nil, driverOut(&private))
	return private.EfaAddressHandle, err
}

func (r *rig) ownGID() [16]byte {
	return machine.Of(r.Host(0)).Kernel.Devices[0].Identity.Node.Port(1).GID(0)
}

type cqRequest struct {
	efaabi.CreateCQ
	depth uint32
	flags uint32
}

var usualCQ = cqRequest{CreateCQ: efaabi.CreateCQ{CQEntrySize: efaio.CQESize, NumSubCqs: efacard.SubCQs}, depth: 4 * depth}

type completionQueue struct {
	cqRequest
	efaabi.CreateCQResp
	handle uint64
	ring   []byte
	taken  [efacard.SubCQs]uint32
}

func (r *rig) createCQ(request cqRequest) (*completionQueue, error) {
	cq := &completionQueue{cqRequest: request}
	return cq, r.ioctl(abi.ObjectCQ, abi.MethodCQCreate, nil,
		object(abi.AttrCreateCQHandle, &cq.handle), in(abi.AttrCreateCQCQE, request.depth), in(abi.AttrCreateCQUserHandle, uint64(0)),
		in(abi.AttrCreateCQCompVector, uint32(0)), in(abi.AttrCreateCQFlags, request.flags), out(abi.AttrCreateCQRespCQE, new(uint32)),
		driverIn(request.CreateCQ), driverOut(&cq.CreateCQResp))
}

func (r *rig) mapped(key, length uint64) *host.Mapping {
	return must(r.file.Mmap(key, int(length), host.Readable|host.Writable))
}

func (r *rig) newCQ(request cqRequest) *completionQueue {
	cq := must(r.createCQ(request))
	cq.ring = r.mapped(cq.QMmapKey, cq.QMmapSize).Bytes
	return cq
}

// poll takes every completion, without telling the card.
func (cq *completionQueue) poll() (all []efaio.CQE) {
	for sub := range cq.taken {
		for taken := &cq.taken[sub]; ; *taken++ {
			entry := efaio.ParseCQE(cq.ring[(uint32(sub)*cq.depth+*taken%cq.depth)*cq.CQEntrySize:][:cq.CQEntrySize])
			if entry.Phase != (*taken&cq.depth == 0) {
				break
			}
			all = append(all, entry)
		}
	}
	return all
}

type privateQP struct {
	efaabi.CreateQP
	Flags    uint16
	Reserved [14]byte
}

type qpRequest struct {
	privateQP
	kind, coreFlags uint64
	capacity        abi.QPCap
}

var usualQP = qpRequest{
	privateQP: privateQP{CreateQP: efaabi.CreateQP{SQRingSize: depth * efaio.SendWQESize, RQRingSize: depth * efaio.RecvDescSize}},
	kind:      abi.QPTDriver, capacity: abi.QPCap{MaxSendWR: depth, MaxRecvWR: depth, MaxSendSGE: 2, MaxRecvSGE: 1},
}

type workQueue struct {
	ring     []byte
	doorbell *host.Mapping
	offset   uint32
	posted   int
}

// post writes descriptors of one size, and rings once.
func (q *workQueue) post(descriptors ...[]byte) {
	for _, d := range descriptors {
		copy(q.ring[q.posted%depth*len(d):], d)
		q.posted++
	}
	q.doorbell.Rung(int(q.offset), 4, [8]byte{byte(q.posted), byte(q.posted >> 8)})
}

type queuePair struct {
	efaabi.CreateQPResp
	handle     uint64
	number     uint32
	send, recv workQueue
}

func (r *rig) createQP(cq *completionQueue, request qpRequest) (*queuePair, error) {
	qp := new(queuePair)
	return qp, r.ioctl(abi.ObjectQP, abi.MethodQPCreate, nil,
		object(abi.AttrCreateQPHandle, &qp.handle), object(abi.AttrCreateQPPDHandle, new(uint64)),
		object(abi.AttrCreateQPSendCQHandle, &cq.handle), object(abi.AttrCreateQPRecvCQHandle, &cq.handle),
		in(abi.AttrCreateQPUserHandle, uint64(0)), in(abi.AttrCreateQPCap, request.capacity), in(abi.AttrCreateQPType, request.kind), in(abi.AttrCreateQPFlags, request.coreFlags),
		out(abi.AttrCreateQPRespCap, new(abi.QPCap)), out(abi.AttrCreateQPRespQPNum, &qp.number), driverIn(request.privateQP), driverOut(&qp.CreateQPResp))
}

func (r *rig) modify(qp *queuePair, state uint8, mask uint32, request abi.ModifyQP) error {
	request.QPHandle, request.QPState, request.AttrMask, request.PortNum, request.QKey = uint32(qp.handle), state, mask|abi.QPAttrState, 1, testQKey
	_, err := invoke[uint64](r, abi.CmdModifyQP, request, nil)
	return err
}

const initMask = abi.QPAttrPKeyIndex | abi.QPAttrPort | abi.QPAttrQKey

func (r *rig) toRTR(qp *queuePair) *queuePair {
	must(0, r.modify(qp, abi.QPStateInit, initMask, abi.ModifyQP{}))
	must(0, r.modify(qp, abi.QPStateRTR, 0, abi.ModifyQP{}))
	return qp
}

// newQP returns a mapped queue pair in RTS, which does not retry on RNR.
func (r *rig) newQP(cq *completionQueue, request qpRequest) *queuePair {
	qp, mask := r.toRTR(must(r.createQP(cq, request))), uint32(abi.QPAttrSQPSN)
	if request.kind == abi.QPTDriver {
		mask |= abi.QPAttrRNRRetry
	}
	must(0, r.modify(qp, abi.QPStateRTS, mask, abi.ModifyQP{}))
	qp.send = workQueue{ring: r.mapped(qp.LlqDescMmapKey, pageSize).Bytes, doorbell: r.mapped(qp.SQDbMmapKey, pageSize), offset: qp.SQDbOffset}
	qp.recv = workQueue{ring: r.mapped(qp.RQMmapKey, qp.RQMmapSize).Bytes, doorbell: r.mapped(qp.RQDbMmapKey, pageSize), offset: qp.RQDbOffset}
	return qp
}

// wqe returns a send WQE for the ring's first lap. A read or write has the remote buffer first.
func wqe(op efaio.Op, control, ah uint16, to *queuePair, buffers ...efaio.Buffer) []byte {
	b, count := make([]byte, efaio.SendWQESize), len(buffers)
	if op != efaio.OpSend {
		count--
	}
	le.PutUint16(b[2:], efaio.SendAlways|uint16(op)|control)
	le.PutUint16(b[4:], uint16(to.number))
	le.PutUint16(b[6:], uint16(count))
	le.PutUint16(b[12:], ah)
	le.PutUint32(b[16:], testQKey)
	for i, buffer := range buffers {
		le.PutUint32(b[32+16*i:], buffer.Len)
		le.PutUint32(b[36+16*i:], buffer.Key)
		le.PutUint64(b[40+16*i:], buffer.Addr)
	}
	return b
}

func receive(buffer efaio.Buffer, marks uint32) []byte {
	b := make([]byte, efaio.RecvDescSize)
	le.PutUint64(b, buffer.Addr)
	le.PutUint16(b[10:], uint16(buffer.Len))
	le.PutUint32(b[12:], buffer.Key|marks)
	return b
}

const whole = efaio.RecvFirst | efaio.RecvLast
