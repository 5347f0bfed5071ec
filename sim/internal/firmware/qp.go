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
	kind    uint64 // the context's st
	role    hca.Role
	pages   int
	uses    []*held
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
		err = f.describeQueues(q, &config, c, in.At(ifc.CreateQpIn.Pas))
	}
	if err != nil {
		return err
	}
	if q.QP, err = f.adapter.CreateQP(config); err != nil {
		return err
	}
	for _, h := range q.uses {
		h.users++
	}
	f.qps[uint32(q.Number)] = q
	f.listed += q.pages
	out.Set(ifc.CreateQpOut.Qpn, uint64(q.Number))
	return nil
}

// describeQueues reads what every queue pair has but the target of an XRC connection.
func (f *Firmware) describeQueues(q *queuePair, config *hca.QPConfig, c, list ifc.Struct) error {
	_, noUAR := find(f.uars, c, ifc.Qpc.UarPage)
	sendCQ, noSendCQ := find(f.cqs, c, ifc.Qpc.CqnSnd)
	recvCQ, noRecvCQ := find(f.cqs, c, ifc.Qpc.CqnRcv)
	if err := cmp.Or(noUAR, noSendCQ, noRecvCQ); err != nil {
		return err
	}
	q.uses = []*held{&sendCQ.held, &recvCQ.held}
	config.UAR, config.Record = c.Number(ifc.Qpc.UarPage), f.record(c.Get(ifc.Qpc.DbrAddr))
	config.SendCQ, config.RecvCQ = sendCQ.CQ, recvCQ.CQ
	config.Privileged, config.BlockLoopback, config.Signature = c.Has(ifc.Qpc.Rlky), c.Has(ifc.Qpc.BlockLbMc), c.Has(ifc.Qpc.WqSignature)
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
	size := uint64(config.Recv.Entries*config.Recv.Stride + config.SendBlocks*hca.BlockSize)
	r, err := f.newRing(list, size, c.Get(ifc.Qpc.LogPageSize), c.Get(ifc.Qpc.PageOffset))
	config.Recv.Memory, q.pages = r.Region, r.pages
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
	for _, h := range q.uses {
		h.users--
	}
	f.stopServing(q)
	q.Destroy()
	f.listed -= q.pages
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
