package firmware

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type queuePair struct {
	*hca.QP
	held
	kind    uint64 // the context's st
	role    hca.Role
	groups  map[ib.GID]bool
	serving managementQP // if it is in Firmware.management
}

var serviceTypes = map[uint64]struct {
	service transport.Service
	role    hca.Role
}{
	ifc.QpStRc: {service: transport.RC}, ifc.QpStUc: {service: transport.UC},
	ifc.QpStUd: {service: transport.UD}, ifc.QpStXrc: {service: transport.XRC},
	ifc.QpStQp0: {transport.UD, hca.SubnetManagement}, ifc.QpStQp1: {transport.UD, hca.GeneralServices},
	ifc.QpStRegUmr: {transport.RC, hca.Registration},
}

func (f *Firmware) createQP(in, out ifc.Struct) error {
	c := in.At(ifc.CreateQpIn.Qpc)
	q := &queuePair{kind: c.Get(ifc.Qpc.St)}
	kind, known := serviceTypes[q.kind]
	switch {
	case !known:
		return badParameter("service type %#x is not modelled", q.kind)
	case kind.role != 0 && f.caller != 0:
		return badParameter("service type %#x is only for the kernel", q.kind)
	case len(f.qps) >= 1<<f.logMaxQP:
		return hca.LimitExceeded
	}
	q.role = kind.role
	config := hca.QPConfig{Service: kind.service, Role: kind.role, UserIndex: c.Number(ifc.Qpc.UserIndex), Events: queueEvents{firmware: f}}
	var err error
	if kind.service == transport.XRC && c.Has(ifc.Qpc.NoSq) {
		_, err = find(f.xrcds, c, ifc.Qpc.Xrcd)
		config.XRCD = hca.XRCD(c.Get(ifc.Qpc.Xrcd))
	} else {
		err = f.describeQueues(q, &config, in)
	}
	if err != nil {
		return err
	}
	if q.QP, err = f.adapter.CreateQP(config); err != nil {
		return err
	}
	f.qps[uint32(q.Number)] = q
	f.keep(&q.held)
	out.Set(ifc.CreateQpOut.Qpn, uint64(q.Number))
	return nil
}

// describeQueues reads what every queue pair has but the target of an XRC connection.
func (f *Firmware) describeQueues(q *queuePair, config *hca.QPConfig, in ifc.Struct) (err error) {
	c := in.At(ifc.CreateQpIn.Qpc)
	if c.Has(ifc.Qpc.Pd) || f.caller != 0 { // Linux names none yet for its queue pair for UMR
		if config.PD, err = f.findPD(c, ifc.Qpc.Pd); err != nil {
			return err
		}
	}
	_, noUAR := find(f.uars, c, ifc.Qpc.UarPage)
	sendCQ, noSendCQ := find(f.cqs, c, ifc.Qpc.CqnSnd)
	recvCQ, noRecvCQ := find(f.cqs, c, ifc.Qpc.CqnRcv)
	if err := cmp.Or(noUAR, noSendCQ, noRecvCQ); err != nil {
		return err
	}
	q.uses = []*held{&sendCQ.held, &recvCQ.held}
	config.UAR = c.Number(ifc.Qpc.UarPage)
	config.SendCQ, config.RecvCQ = sendCQ.CQ, recvCQ.CQ
	config.Privileged, config.BlockLoopback, config.Signature = c.Has(ifc.Qpc.Rlky) && f.caller == 0, c.Has(ifc.Qpc.BlockLbMc), c.Has(ifc.Qpc.WqSignature)
	config.ScatterReceives = c.Has(ifc.Qpc.CsRes) && config.Service != transport.UD
	config.ScatterResponses = c.Has(ifc.Qpc.CsReq)

	switch kind := c.Get(ifc.Qpc.RqType); {
	case kind == ifc.ZeroLenRq, config.Service == transport.XRC:
	case kind == ifc.NonZeroRq:
		config.Recv.Entries, config.Recv.Stride = 1<<c.Get(ifc.Qpc.LogRqSize), hca.SegmentSize<<c.Get(ifc.Qpc.LogRqStride)
		if config.Recv.Stride > hca.MaxRecvWQESize {
			return badParameter("a receive WQE has %d bytes", config.Recv.Stride)
		}
	case kind == ifc.SrqRq:
		srq, err := find(f.srqs, c, ifc.Qpc.SrqnRmpnXrqn)
		if err != nil {
			return err
		}
		config.SRQ, q.uses = srq.SRQ, append(q.uses, &srq.held)
	default:
		return badParameter("rq_type %d is not modelled", kind)
	}
	if !c.Has(ifc.Qpc.NoSq) {
		config.SendBlocks = 1 << c.Get(ifc.Qpc.LogSqSize)
	}
	config.Recv.Memory, config.Record, err = f.place(&q.held, placement{
		size:    uint64(config.Recv.Entries*config.Recv.Stride + config.SendBlocks*hca.BlockSize),
		inUMEMs: in.Has(ifc.CreateQpIn.WqUmemValid),
		pages:   pageList{in.At(ifc.CreateQpIn.Pas), c.Get(ifc.Qpc.LogPageSize), c.Get(ifc.Qpc.PageOffset)},
		ring:    userPlace{in.Number(ifc.CreateQpIn.WqUmemId), in.Get(ifc.CreateQpIn.WqUmemOffset)},
		record:  userPlace{c.Number(qpRecordUMEM), c.Get(ifc.Qpc.DbrAddr)},
	})
	return err
}

func (f *Firmware) destroyQP(in, _ ifc.Struct) error {
	q, err := find(f.qps, in, ifc.DestroyQpIn.Qpn)
	if err == nil {
		f.freeQP(q)
	}
	return err
}

func (f *Firmware) freeQP(q *queuePair) {
	for group := range q.groups {
		q.Detach(group)
	}
	_ = f.release(&q.held) // nothing uses a queue pair
	f.stopServing(q)
	q.Destroy()
	delete(f.qps, uint32(q.Number))
}

func gidAt(s ifc.Struct, field ifc.Field) (gid ib.GID) {
	copy(gid[:], s.At(field))
	return gid
}

func (f *Firmware) attach(in, _ ifc.Struct) error {
	q, err := find(f.qps, in, ifc.AttachToMcgIn.Qpn)
	if err != nil {
		return err
	}
	if q.kind != ifc.QpStUd {
		return badParameter("the queue pair is not for datagrams")
	}
	group := gidAt(in, ifc.AttachToMcgIn.MulticastGid)
	if err := q.Attach(group); err != nil {
		return err
	}
	if q.groups == nil {
		q.groups = map[ib.GID]bool{}
	}
	q.groups[group] = true
	return nil
}

func (f *Firmware) detach(in, _ ifc.Struct) error {
	q, err := find(f.qps, in, ifc.DetachFromMcgIn.Qpn)
	if err != nil {
		return err
	}
	group := gidAt(in, ifc.DetachFromMcgIn.MulticastGid)
	if !q.groups[group] {
		return refuse(ifc.CmdStatBadResErr, "the queue pair is not attached to %v", group)
	}
	q.Detach(group)
	delete(q.groups, group)
	return nil
}
