package mlx5ib

import (
	"math"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestProbeIoctlHeader(t *testing.T) {
	vary(t, (*rig).queryPort,
		variant{"another request", syscall.ENOTTY, func(_ *rig, c *call) { c.request++ }},
		variant{"length", invalid, inHeader(func(h *abi.IoctlHdr) { h.Length += 16 })},
		variant{"above a page", invalid, inHeader(func(h *abi.IoctlHdr) { h.NumAttrs, h.Length = 255, 24+255*16 })},
		variant{"driver", invalid, inHeader(func(h *abi.IoctlHdr) { h.DriverID = abi.DriverRXE })},
		variant{"reserved 1", unknown, inHeader(func(h *abi.IoctlHdr) { h.Reserved1 = 1 })},
		variant{"reserved 2", unknown, inHeader(func(h *abi.IoctlHdr) { h.Reserved2 = 1 })},
		variant{"object", unknown, inHeader(func(h *abi.IoctlHdr) { h.ObjectID, h.MethodID = 0x1063, 0x1000 })},
		variant{"method", unknown, inHeader(func(h *abi.IoctlHdr) { h.MethodID = 99 })},
		variant{"output address", syscall.EFAULT, inAttr(abi.AttrQueryPortResp, badAddress)},
	)
	r := newRig(t)
	r.expect("header address", r.file.Ioctl(r.caller(), abi.VerbsIoctl, 8), syscall.EFAULT)
}

func TestProbeAttributes(t *testing.T) {
	vary(t, (*rig).createQP,
		variant{"unknown and mandatory", unknown, with(pass[uint32](99, 0))},
		variant{"unknown and optional", ok, with(&attr{Attr: abi.Attr{AttrID: 99}})},
		variant{"duplicate", invalid, with(pass[uint64](abi.AttrCreateQPUserHandle, 0))},
		variant{"reserved bytes", invalid, inAttr(abi.AttrCreateQPType, func(a *attr) { a.AttrData = 1 })},
		variant{"handle with a length", invalid, inAttr(abi.AttrCreateQPPDHandle, func(a *attr) { a.Len = 4 })},
		variant{"short constant", invalid, sized(abi.AttrCreateQPType, 4, 0)},
		variant{"long output", invalid, sized(abi.AttrCreateQPRespQPNum, 8, 0)},
		variant{"64-bit flags", ok, with(pass[uint64](abi.AttrCreateQPFlags, abi.QPCreateSQSigAll))},
		variant{"48-bit flags", invalid, with(pass(abi.AttrCreateQPFlags, [6]byte{}))},
		variant{"unknown flag", invalid, with(pass[uint32](abi.AttrCreateQPFlags, 1))},
		variant{"zero tail", ok, sized(abi.AttrCreateQPCap, 32, 0)},
		variant{"other tail", unsupported, sized(abi.AttrCreateQPCap, 32, 1)},
		variant{"input address", syscall.EFAULT, inAttr(abi.AttrCreateQPCap, badAddress)},
		variant{"output address", syscall.EFAULT, inAttr(abi.AttrCreateQPRespQPNum, badAddress)},
	)
}

func TestProbeHandles(t *testing.T) {
	event := func(fd func(*rig) uint64) func(*rig, *call) {
		return func(r *rig, c *call) { c.add(refer(abi.AttrCreateQPEventFD, fd(r))) }
	}
	vary(t, (*rig).createQP,
		variant{"unknown", syscall.ENOENT, inAttr(abi.AttrCreateQPPDHandle, func(a *attr) { a.Data = 99 })},
		variant{"destroyed", syscall.ENOENT, func(r *rig, c *call) { r.must(destroyPD(c.attr(abi.AttrCreateQPPDHandle).Data)) }},
		variant{"of a CQ", invalid, func(_ *rig, c *call) {
			c.attr(abi.AttrCreateQPPDHandle).Data = c.attr(abi.AttrCreateQPSendCQHandle).Data
		}},
		variant{"the async file", ok, event(func(r *rig) uint64 { return r.asyncFD })},
		variant{"of another open file", syscall.ENOENT, func(r *rig, _ *call) {
			r.reopen()
			r.start()
		}},
		variant{"no such descriptor", syscall.EBADF, event(func(*rig) uint64 { return 1 << 20 })},
		variant{"a completion channel", syscall.EBADF, event(func(r *rig) uint64 { return uint64(r.must(r.createChannel()).reply()) })},
		variant{"another context's", syscall.EBADF, event(func(r *rig) uint64 {
			first := r.file
			r.reopen()
			r.start().file = first
			return r.asyncFD
		})},
	)
	r := newRig(t)
	for name, early := range map[string]*call{
		"UAR": r.allocUAR(), "async file": r.allocAsync(), "PD": r.allocPD(), "CQ": r.createCQ(), "port": r.queryPort(),
		"channel": r.createChannel(), "MR": r.registerIn(0), "QP": r.createQPIn(0, 0, abi.QPTRC),
	} {
		r.expect(name+" before the context", r.do(early), invalid)
	}
	r.expect("second context", r.start().do(r.getContext()), invalid)
}

func TestProbeWriteCommands(t *testing.T) {
	vary(t, (*rig).register,
		variant{"unknown", unsupported, to[uint64](abi.AttrWriteCmd, 60)},
		variant{"unknown flag", invalid, to[uint64](abi.AttrWriteCmd, abi.CmdRegMR|0x100)},
		variant{"short request", syscall.ENOSPC, sized(abi.AttrCoreIn, 32, 0)},
		variant{"short response", syscall.ENOSPC, sized(abi.AttrCoreOut, 8, 0)},
		variant{"zero tail", ok, sized(abi.AttrCoreIn, 48, 0)},
		variant{"other tail", unsupported, sized(abi.AttrCoreIn, 48, 1)},
		variant{"response address", syscall.EFAULT, inAttr(abi.AttrCoreOut, badAddress)},
	)
	vary(t, (*rig).queryDevice,
		variant{"comp_mask", invalid, inCore(func(q *abi.ExQueryDevice) { q.CompMask = 1 })},
		variant{"reserved", invalid, inCore(func(q *abi.ExQueryDevice) { q.Reserved = 1 })},
		variant{"driver input", invalid, with(pass[uint32](abi.AttrUHWIn, 1))},
		variant{"short driver output", invalid, sized(abi.AttrUHWOut, 7, 0)},
		variant{"no driver output", ok, without(abi.AttrUHWOut)},
	)
	vary(t, (*rig).allocPD, variant{"no driver output", syscall.EFAULT, without(abi.AttrUHWOut)})

	r := newRig(t)
	probe := newCall(abi.ObjectDevice, abi.MethodInvokeWrite, pass[uint64](abi.AttrWriteCmd, abi.CmdQueryDevice))
	r.expect("libibverbs' probe for ioctls", r.do(probe), syscall.ENOSPC)
}

func TestProbeContext(t *testing.T) {
	type request = mlx5abi.AllocUcontextReqV2
	static := func(total uint32) func(*rig, *call) {
		return inDriver(func(q *request) { q.LibCaps, q.TotalNumBfregs, q.NumLowLatencyBfregs = 0, total, 0 })
	}
	varyFrom(t, func(t *testing.T) *rig { return newRig(t) }, (*rig).getContext,
		variant{"first version", ok, sized(abi.AttrUHWIn, 8, 0)},
		variant{"12 bytes", invalid, sized(abi.AttrUHWIn, 12, 0)},
		variant{"flags", unsupported, inDriver(func(q *request) { q.Flags = 2 })},
		variant{"comp_mask", unsupported, inDriver(func(q *request) { q.CompMask = 1 })},
		variant{"reserved", unsupported, inDriver(func(q *request) { q.Reserved2 = 1 })},
		variant{"reserved 0", unsupported, inDriver(func(q *request) { q.Reserved0 = 1 })},
		variant{"reserved 1", unsupported, inDriver(func(q *request) { q.Reserved1 = 1 })},
		variant{"all low latency", invalid, inDriver(func(q *request) { q.NumLowLatencyBfregs = 16 })},
		variant{"total rounds up", ok, inDriver(func(q *request) { q.TotalNumBfregs, q.NumLowLatencyBfregs = 3, 3 })},
		variant{"dynamic with none", ok, inDriver(func(q *request) { q.TotalNumBfregs = 0 })},
		variant{"DEVX", ok, inDriver(func(q *request) { q.Flags = mlx5abi.AllocUctxDEVX })},
		variant{"static with none", invalid, static(0)},
		variant{"static with 512", ok, static(512)},
		variant{"static with 513", syscall.ENOMEM, static(513)},
	)
}

func TestProbeUARs(t *testing.T) {
	blueFlame := to[uint64](mlx5abi.AttrUARObjAllocType, mlx5abi.UARAllocTypeBF)
	vary(t, (*rig).allocUAR, append(required(0x1000, 0x1001, 0x1002, 0x1003, 0x1004),
		variant{"type", unsupported, to[uint64](mlx5abi.AttrUARObjAllocType, 2)},
		variant{"BlueFlame without write combining", unsupported, both(noWriteCombining, blueFlame)},
		variant{"non-cached without write combining", ok, noWriteCombining},
		variant{"BlueFlame", ok, staging(blueFlame)},
	)...)
}

func TestProbeQueries(t *testing.T) {
	vary(t, (*rig).queryPort,
		variant{"port 0", invalid, to[uint64](abi.AttrQueryPortPortNum, 0)},
		variant{"port 3", invalid, to[uint64](abi.AttrQueryPortPortNum, 3)},
	)
	vary(t, (*rig).queryGID,
		variant{"a prefix with no GUID", ok, to[uint64](abi.AttrQueryGIDEntryGIDIndex, 7)},
		variant{"past the table", invalid, to[uint64](abi.AttrQueryGIDEntryGIDIndex, 8)},
		variant{"flags", invalid, to[uint32](abi.AttrQueryGIDEntryFlags, 1)},
	)
	vary(t, (*rig).queryGIDs,
		variant{"too little room", invalid, sized(abi.AttrQueryGIDTableRespEntries, 7*32, 0)},
		variant{"part of an entry", invalid, sized(abi.AttrQueryGIDTableRespEntries, 72, 0)},
		variant{"entries of no size", invalid, to[uint64](abi.AttrQueryGIDTableEntrySize, 0)},
	)
}

func TestProbeRegions(t *testing.T) {
	access := func(flags uint32) func(*rig, *call) { return inCore(func(q *abi.RegMR) { q.AccessFlags = flags }) }
	readOnly := func(r *rig, c *call) { core[abi.RegMR](c).Start = r.readOnly }
	vary(t, (*rig).register,
		variant{"wraps", invalid, inCore(func(q *abi.RegMR) { q.Length = math.MaxUint64 - 9 })},
		variant{"covers no page", invalid, inCore(func(q *abi.RegMR) { q.Length = 0 })},
		variant{"memlock of 0", syscall.EPERM, memlock(0)},
		variant{"memlock is enough", ok, memlock(1)},
		variant{"memlock exceeded", syscall.ENOMEM, both(memlock(1), inCore(func(q *abi.RegMR) { q.Length++ }))},
		variant{"overlaps count again", syscall.ENOMEM, both(memlock(1), func(r *rig, c *call) { r.must(c) })},
		variant{"unmapped", syscall.EFAULT, inCore(func(q *abi.RegMR) { q.Start = memory.PageSize })},
		variant{"read-only for writing", syscall.EFAULT, readOnly},
		variant{"read-only for reading", ok, both(readOnly, access(abi.AccessRemoteRead))},
		variant{"hca_va elsewhere", ok, inCore(func(q *abi.RegMR) { q.HCAVA = 0 })},
		variant{"hca_va elsewhere in the page", invalid, inCore(func(q *abi.RegMR) { q.HCAVA++ })},
		variant{"remote write alone", invalid, access(abi.AccessRemoteWrite)},
		variant{"atomics alone", invalid, access(abi.AccessRemoteAtomic)},
		variant{"unknown access", invalid, access(1 << 12)},
		variant{"optional access", ok, access(1 << 29)},
		variant{"on demand", unsupported, staging(access(abi.AccessOnDemand))}, // the PCI card claims paging, for the sake of dma-buf
		variant{"flush", unsupported, newer(access(1 << 8))},
		exhausted((*rig).register),
	)
	vary(t, (*rig).reregister,
		variant{"no flags", invalid, inCore(func(q *abi.ReregMR) { q.Flags = 0 })},
		variant{"unknown flag", unsupported, inCore(func(q *abi.ReregMR) { q.Flags = 8 })},
		variant{"hca_va", invalid, inCore(func(q *abi.ReregMR) { q.HCAVA++ })},
		variant{"access", invalid, inCore(func(q *abi.ReregMR) { q.AccessFlags = abi.AccessRemoteWrite })},
		variant{"PD", syscall.ENOENT, inCore(func(q *abi.ReregMR) { q.PDHandle = 99 })},
		variant{"unmapped", syscall.EFAULT, inCore(func(q *abi.ReregMR) { q.Start = memory.PageSize })},
	)
	vary(t, (*rig).allocMW,
		variant{"type", invalid, inCore(func(q *abi.AllocMW) { q.MWType = 3 })},
		variant{"comp_mask", unsupported, with(pass(abi.AttrUHWIn, mlx5abi.AllocMW{CompMask: 1}))},
		exhausted((*rig).register),
	)
}

func TestProbeCQs(t *testing.T) {
	type request = mlx5abi.CreateCQ
	noUAR := inDriver(func(q *request) { q.Flags = 0 })
	vary(t, (*rig).createCQ, append(
		required(abi.AttrCreateCQHandle, abi.AttrCreateCQCQE, abi.AttrCreateCQUserHandle, abi.AttrCreateCQCompVector, abi.AttrCreateCQRespCQE),
		variant{"vector", invalid, to[uint32](abi.AttrCreateCQCompVector, completionVectors)},
		variant{"above the maximum", invalid, func(r *rig, c *call) { *value[uint32](c, abi.AttrCreateCQCQE) = r.maxCQEs() + 1 }},
		variant{"a ring and a record page", ok, memlock(2)},
		variant{"the rounded ring is pinned", syscall.ENOMEM, both(memlock(2), to[uint32](abi.AttrCreateCQCQE, 64))},
		variant{"a record page counts once", ok, both(func(r *rig, c *call) {
			private[request](c).DbAddr = private[request](r.must(r.createCQ())).DbAddr + 8
		}, memlock(1))},
		variant{"and again in another context", syscall.ENOMEM, both(func(r *rig, c *call) {
			first := r.file
			r.reopen()
			private[request](c).DbAddr = private[request](r.must(r.start().createCQ())).DbAddr + 8
			r.file = first
		}, memlock(1))},
		variant{"21 bytes", invalid, sized(abi.AttrUHWIn, 21, 0)},
		variant{"unknown flag", invalid, inDriver(func(q *request) { q.Flags |= 8 })},
		variant{"reserved", invalid, inDriver(func(q *request) { q.Reserved1 = 1 })},
		variant{"128-byte CQEs", ok, inDriver(func(q *request) { q.CQESize = 128 })},
		variant{"32-byte CQEs", invalid, inDriver(func(q *request) { q.CQESize = 32 })},
		variant{"no UAR", invalid, noUAR},
		variant{"UAR by attribute", ok, newer(both(noUAR, func(r *rig, c *call) { c.add(pass(attrCreateCQUARIndex, r.uar)) }))},
		variant{"compression", unsupported, inDriver(func(q *request) { q.CQECompEn = 1 })},
		variant{"padding", unsupported, inDriver(func(q *request) { q.Flags |= mlx5abi.CreateCQFlagsCQE128bPad })},
		variant{"padding of 128-byte CQEs", unsupported, inDriver(func(q *request) { q.CQESize, q.Flags = 128, q.Flags|mlx5abi.CreateCQFlagsCQE128bPad })},
		variant{"misaligned ring", invalid, inDriver(func(q *request) { q.BufAddr += 32 })},
		variant{"read-only ring", syscall.EFAULT, func(r *rig, c *call) { private[request](c).BufAddr = r.readOnly }},
		variant{"unmapped record", syscall.EFAULT, inDriver(func(q *request) { q.DbAddr = 8 })},
		variant{"no driver output", syscall.EFAULT, without(abi.AttrUHWOut)},
		exhausted((*rig).createCQ),
	)...)
	vary(t, (*rig).resizeCQ,
		variant{"to nothing", invalid, inCore(func(q *abi.ResizeCQ) { q.CQE = 0 })},
		variant{"above the maximum", invalid, func(r *rig, c *call) { core[abi.ResizeCQ](c).CQE = r.maxCQEs() + 1 }},
		variant{"reserved", invalid, inDriver(func(q *mlx5abi.ResizeCQ) { q.Reserved0 = 1 })},
		variant{"unmapped", syscall.EFAULT, inDriver(func(q *mlx5abi.ResizeCQ) { q.BufAddr = 64 })},
	)
}

func TestProbeQPs(t *testing.T) {
	type request = mlx5abi.CreateQP
	kind := func(k uint64) func(*rig, *call) { return to(abi.AttrCreateQPType, k) }
	noRecvRing := inDriver(func(q *request) { q.RQWQECount, q.RQWQEShift = 0, 0 })
	noRecvs := set(abi.AttrCreateQPCap, func(c *abi.QPCap) { c.MaxRecvWR = 0 })
	srq := func(r *rig, c *call) { c.add(refer(abi.AttrCreateQPSRQHandle, r.must(r.createSRQ()).handle())) }
	blockLoopback := with(pass[uint32](abi.AttrCreateQPFlags, abi.QPCreateBlockMulticastLoopback))
	vary(t, (*rig).createQP, append(
		required(abi.AttrCreateQPHandle, abi.AttrCreateQPUserHandle, abi.AttrCreateQPCap, abi.AttrCreateQPType, abi.AttrCreateQPRespCap, abi.AttrCreateQPRespQPNum),
		variant{"no PD", syscall.ENOENT, without(abi.AttrCreateQPPDHandle)},
		variant{"no send CQ", syscall.ENOENT, without(abi.AttrCreateQPSendCQHandle)},
		variant{"no receive CQ", syscall.ENOENT, without(abi.AttrCreateQPRecvCQHandle)},
		variant{"unknown type", invalid, kind(7)},
		variant{"raw packet", syscall.EPERM, kind(abi.QPTRawPacket)},
		variant{"an XRC initiator with an SRQ", invalid, both(kind(abi.QPTXRCIni), both(srq, noRecvRing))},
		variant{"an XRC initiator", ok, both(kind(abi.QPTXRCIni), both(without(abi.AttrCreateQPRecvCQHandle), noRecvRing))},
		variant{"an XRC target with a PD", invalid, kind(abi.QPTXRCTgt)},
		variant{"a UD flag on RC", invalid, blockLoopback},
		variant{"a UD flag on UC", invalid, both(blockLoopback, kind(abi.QPTUC))},
		variant{"a UD flag on UD", ok, both(blockLoopback, kind(abi.QPTUD))},
		variant{"47 bytes", invalid, sized(abi.AttrUHWIn, 47, 0)},
		variant{"48 bytes", ok, sized(abi.AttrUHWIn, 48, 0)},
		variant{"byte 54", invalid, inDriver(func(q *request) { q.Reserved = 1 })},
		variant{"a tail", invalid, sized(abi.AttrUHWIn, 64, 1)},
		variant{"unknown flag", invalid, inDriver(func(q *request) { q.Flags |= 1 << 20 })},
		variant{"both ways to name a UAR", invalid, inDriver(func(q *request) { q.Flags |= mlx5abi.QPFlagBfregIndex })},
		variant{"no UAR", invalid, inDriver(func(q *request) { q.Flags = 0 })},
		variant{"user index", invalid, inDriver(func(q *request) { q.Uidx = hca.NoUserIndex })},
		variant{"too many receives", invalid, set(abi.AttrCreateQPCap, func(c *abi.QPCap) { c.MaxRecvWR = hca.MaxQueueDepth + 1 })},
		variant{"too many blocks", invalid, inDriver(func(q *request) { q.SQWQECount = 2 * hca.MaxQueueDepth })},
		variant{"12 blocks", invalid, inDriver(func(q *request) { q.SQWQECount = 12 })},
		variant{"no blocks", ok, inDriver(func(q *request) { q.SQWQECount = 0 })},
		variant{"overflow", invalid, inDriver(func(q *request) { q.RQWQEShift = 28 })},
		variant{"misaligned ring", invalid, inDriver(func(q *request) { q.BufAddr += 16 })},
		variant{"an SRQ and a ring", invalid, srq},
		variant{"an SRQ and a stride", invalid, both(srq, inDriver(func(q *request) { q.RQWQECount = 0 }))},
		variant{"an SRQ alone", ok, both(srq, noRecvRing)},
		variant{"no receives and a ring", invalid, noRecvs},
		variant{"no receives", ok, both(noRecvs, noRecvRing)},
		variant{"the adapter has no more", syscall.ENOMEM, staging(func(r *rig, c *call) {
			for range testMaxima {
				r.must(c)
			}
		})},
	)...)
}

func TestProbeSRQs(t *testing.T) {
	vary(t, (*rig).createSRQ,
		variant{"too deep", invalid, to[uint32](abi.AttrCreateSRQMaxWR, hca.MaxQueueDepth)},
		variant{"33 buffers", invalid, to[uint32](abi.AttrCreateSRQMaxSGE, 33)},
		variant{"reserved", invalid, inDriver(func(q *mlx5abi.CreateSRQ) { q.Reserved0 = 1 })},
		variant{"tail", invalid, sized(abi.AttrUHWIn, 40, 1)},
		variant{"XRC with no domain", syscall.ENOENT, to[uint64](abi.AttrCreateSRQType, abi.SRQTXRC)},
		variant{"tag matching with no CQ", syscall.ENOENT, to[uint64](abi.AttrCreateSRQType, abi.SRQTTM)},
		variant{"128 entries of 32 bytes", ok, both(memlock(2), to[uint32](abi.AttrCreateSRQMaxWR, 127))},
		variant{"256 entries of 32 bytes", syscall.ENOMEM, both(memlock(2), to[uint32](abi.AttrCreateSRQMaxWR, 128))},
		variant{"128 entries of 64 bytes", syscall.ENOMEM, both(memlock(2), to[uint32](abi.AttrCreateSRQMaxWR, 127), to[uint32](abi.AttrCreateSRQMaxSGE, 2))},
	)
	vary(t, (*rig).modifySRQ,
		variant{"resize", invalid, inCore(func(q *abi.ModifySRQ) { q.AttrMask = abi.SRQMaxWR })},
		variant{"limit", invalid, inCore(func(q *abi.ModifySRQ) { q.SRQLimit = ringEntries })},
	)
}

func TestProbeModify(t *testing.T) {
	type request = abi.ModifyQP
	mask := func(bits uint32) func(*rig, *call) { return inCore(func(q *request) { q.AttrMask ^= bits }) }
	for kind, masks := range requiredMasks {
		for i, all := range masks {
			variants := []variant{{"a foreign attribute", invalid, mask(abi.QPAttrCap)}}
			for rest := all &^ abi.QPAttrState; rest != 0; rest &= rest - 1 {
				variants = append(variants, variant{"a required attribute is missing", invalid, mask(rest & -rest)})
			}
			vary(t, stepTo(kind, uint8(i+1)), variants...)
		}
	}
	only := func(state uint8) func(*rig, *call) {
		return inCore(func(q *request) { q.AttrMask, q.QPState = abi.QPAttrState, state })
	}
	secretKey := inCore(func(q *request) { q.QKey = 1 << 31 })
	extended := both(to[uint64](abi.AttrWriteCmd, abi.CmdFlagExtended|abi.CmdModifyQP), sized(abi.AttrCoreOut, 8, 0))
	vary(t, stepTo(abi.QPTUD, abi.QPStateInit),
		variant{"RESET to RTR", invalid, only(abi.QPStateRTR)},
		variant{"RESET to ERR", invalid, only(abi.QPStateErr)},
		variant{"RESET to RESET", ok, only(abi.QPStateReset)},
		variant{"no such state", invalid, only(9)},
		variant{"bit 21", unsupported, mask(1 << 21)},
		variant{"bit 21, extended", unsupported, both(extended, mask(1<<21))},
		variant{"a rate limit", unsupported, mask(abi.QPAttrRateLimit)},
		variant{"a rate limit, extended, at INIT", invalid, both(extended, mask(abi.QPAttrRateLimit))},
		variant{"port", invalid, inCore(func(q *request) { q.PortNum = 3 })},
		variant{"P_Key index", invalid, inCore(func(q *request) { q.PKeyIndex = 128 })},
		variant{"privileged Q_Key", syscall.EPERM, secretKey},
		variant{"privileged Q_Key and process", ok, both(secretKey, func(r *rig, _ *call) { r.process.NetRaw = true })},
		variant{"15 bytes of driver input", invalid, with(pass(abi.AttrUHWIn, [15]byte{}))},
		variant{"driver comp_mask", unsupported, with(pass(abi.AttrUHWIn, mlx5abi.ModifyQP{CompMask: 1}))},
		variant{"driver reserved", unsupported, with(pass(abi.AttrUHWIn, mlx5abi.ModifyQP{BurstInfo: mlx5abi.BurstInfo{Reserved: 1}}))},
		variant{"extended", ok, extended},
	)
	gid := func(index uint8) func(*rig, *call) {
		return inCore(func(q *request) { q.Dest.IsGlobal, q.Dest.SGIDIndex = 1, index })
	}
	vary(t, stepTo(abi.QPTRC, abi.QPStateRTR),
		variant{"an optional attribute", ok, mask(abi.QPAttrAccessFlags)},
		variant{"another port", invalid, inCore(func(q *request) { q.Dest.PortNum = 2 })},
		variant{"MTU 0", invalid, inCore(func(q *request) { q.PathMTU = 0 })},
		variant{"MTU 6", invalid, inCore(func(q *request) { q.PathMTU = 6 })},
		variant{"17 reads", invalid, inCore(func(q *request) { q.MaxDestRdAtomic = 17 })},
		variant{"rate", invalid, inCore(func(q *request) { q.Dest.StaticRate = 1 })},
		variant{"GID 0", ok, gid(0)},
		variant{"a GID with no GUID", ok, gid(1)},
		variant{"a GID past the table", invalid, gid(8)},
		variant{"alternate path", invalid, mask(abi.QPAttrAltPath)},
	)
	vary(t, stepTo(abi.QPTRC, abi.QPStateRTS),
		variant{"17 reads", invalid, inCore(func(q *request) { q.MaxRdAtomic = 17 })},
		variant{"RTS to SQD", invalid, both(func(r *rig, c *call) { r.must(c) }, only(abi.QPStateSQD))},
		variant{"a false current state", invalid, inCore(func(q *request) { q.AttrMask, q.CurQPState = abi.QPAttrCurState, abi.QPStateRTS })},
	)
}

func TestProbeAddressesAndGroups(t *testing.T) {
	vary(t, (*rig).createAH,
		variant{"port", invalid, inCore(func(q *abi.CreateAH) { q.Attr.PortNum = 0 })},
		variant{"a GID with no GUID", ok, inCore(func(q *abi.CreateAH) { q.Attr.GRH.SGIDIndex = 1 })},
		variant{"a GID past the table", invalid, inCore(func(q *abi.CreateAH) { q.Attr.GRH.SGIDIndex = 8 })},
		variant{"no GRH on Ethernet", invalid, staging(func(r *rig, c *call) {
			r.adapter.Node.LinkLayer, core[abi.CreateAH](c).Attr.IsGlobal = ib.Ethernet, 0
		})},
	)
	detach := to[uint64](abi.AttrWriteCmd, abi.CmdDetachMcast)
	vary(t, (*rig).attach,
		variant{"unicast GID", invalid, inCore(func(q *abi.AttachMcast) { q.GID[0] = 0xfe })},
		variant{"unicast LID", invalid, inCore(func(q *abi.AttachMcast) { q.MLID = 1 })},
		variant{"RC", invalid, func(r *rig, c *call) { core[abi.AttachMcast](c).QPHandle = uint32(r.must(r.createQP()).handle()) }},
		variant{"detach", ok, both(func(r *rig, c *call) { r.must(c) }, detach)},
		variant{"detach what is not attached", invalid, detach},
	)
}

func TestProbeBusyObjects(t *testing.T) {
	r := newRig(t).start()
	srq, qp := r.must(r.createSRQ()), r.createQP()
	qp.add(refer(abi.AttrCreateQPSRQHandle, srq.handle()))
	private[mlx5abi.CreateQP](qp).RQWQECount, private[mlx5abi.CreateQP](qp).RQWQEShift = 0, 0
	r.must(qp)
	parents := []*call{destroyPD(qp.attr(abi.AttrCreateQPPDHandle).Data), destroyCQ(qp.attr(abi.AttrCreateQPSendCQHandle).Data), destroySRQ(srq.handle())}
	for _, c := range parents {
		r.expect("destroy a QP's parent", r.do(c), syscall.EBUSY)
	}
	r.must(destroyQP(qp.handle()))
	for _, c := range parents {
		r.expect("destroy it after the QP", r.do(c), ok)
	}
	attached := core[abi.AttachMcast](r.must(r.attach())).QPHandle
	r.expect("destroy an attached QP", r.do(destroyQP(uint64(attached))), syscall.EBUSY)
}

func TestProbeAnyChildKeepsItsPD(t *testing.T) {
	for name, create := range map[string]func(*rig) *call{"MR": (*rig).register, "MW": (*rig).allocMW, "AH": (*rig).createAH, "SRQ": (*rig).createSRQ} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).start()
			const pd = 1 // the UAR has handle 0
			r.must(create(r))
			r.expect("destroy the PD", r.do(destroyPD(pd)), syscall.EBUSY)
		})
	}
}

// Every kind of queue's driver request starts with its ring and its record.
func TestProbeQueuesArePinned(t *testing.T) {
	type addresses struct{ ring, record uint64 }
	for _, create := range []func(*rig) *call{(*rig).createCQ, (*rig).createSRQ, (*rig).createQP} {
		freshRecord := func(r *rig, c *call) { private[addresses](c).record = r.alloc(8, memory.PageSize) }
		vary(t, create,
			variant{"ring wraps", invalid, inDriver(func(a *addresses) { a.ring = math.MaxUint64 - 63 })},
			variant{"unmapped ring", syscall.EFAULT, inDriver(func(a *addresses) { a.ring = memory.PageSize })},
			variant{"unmapped record", syscall.EFAULT, inDriver(func(a *addresses) { a.record = 8 })},
			variant{"memlock of 0", syscall.EPERM, func(r *rig, _ *call) { r.process.Memlock = 0 }},
			variant{"no room for the record's page", syscall.ENOMEM, both(freshRecord, memlock(1))},
			variant{"room for both", ok, both(freshRecord, memlock(2))},
		)
	}
}
