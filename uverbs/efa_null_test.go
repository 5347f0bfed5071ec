package uverbs_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// nullEFA is a host with the device of hack/libefa/device.h, which does nothing.
// It keeps the rings of its latest CQ and QP.
type nullEFA struct {
	nullHost
	subCQs, maxBatch, leastSends int
	lacks                        uint32 // capabilities
	rung                         func(page efaPage, value uint32)

	qp       efaabi.CreateQP // as the driver sent it
	cqTag    uint64
	cqDepth  int
	mapped   [efaSendBell + 1][]byte
	produced [4]int // in each sub-CQ
	events   chan uint64
}

const nullQPN, nullAH = 0x1c7, 0x2b3

// efaPage is the key of a mapping.
type efaPage uint64

const (
	efaCQRing efaPage = iota + 1
	efaCQBell
	efaRecvRing
	efaRecvBell
	efaLLQ
	efaSendBell
)

var efaOffsets = [...]uint32{efaCQBell: 0x10, efaRecvBell: 0x20, efaSendBell: 0x30, efaLLQ: 0x800}

func (*nullEFA) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "null", Node: "null", Driver: abi.DriverEfa, DriverABI: 1}}, nil
}

func (e *nullEFA) Open(string) (host.File, error) {
	e.events = make(chan uint64, 1)
	return &efaFile{nullFile: &nullFile{closed: make(chan struct{})}, nullEFA: e}, nil
}

type efaFile struct {
	*nullFile
	*nullEFA
}

const efaChannelFD = 7

func (f *efaFile) Adopt(fd host.FD) (host.File, error) {
	file := &nullFile{closed: make(chan struct{})}
	if fd == efaChannelFD {
		return &efaChannel{file, f.events}, nil
	}
	return file, nil
}

// efaChannel gives the events that were queued before a wait began.
type efaChannel struct {
	*nullFile
	events chan uint64
}

func (c *efaChannel) Read(p []byte) (int, error) {
	select {
	case tag := <-c.events:
		return copy(p, abi.Bytes(&tag)), nil
	default:
		return c.nullFile.Read(p)
	}
}

func (c *efaChannel) Wait(ctx context.Context) error {
	if len(c.events) > 0 {
		return nil
	}
	return c.nullFile.Wait(ctx)
}

func (f *efaFile) Mmap(key uint64, length int, access host.Access) (*host.Mapping, error) {
	m, err := f.nullFile.Mmap(key, length, access)
	f.mapped[key] = m.Bytes[efaOffsets[key]:]
	if f.rung != nil {
		m.Rung = func(_, _ int, head [8]byte) { f.rung(efaPage(key), binary.LittleEndian.Uint32(head[:])) }
	}
	return m, err
}

func (f *efaFile) Ioctl(_ uint32, arg []byte, lent ...[]byte) error {
	switch c := parseCall(arg, lent); c.method {
	case [2]uint16{abi.ObjectDevice, abi.MethodGetContext}:
		c.answer(abi.AttrUHWOut, abi.Bytes(&efaabi.AllocUcontextResp{
			CmdsSuppUdataMask: efaabi.UserCmdsSuppUdataQueryDevice | efaabi.UserCmdsSuppUdataCreateAH, InlineBufSize: 32, MaxLlqSize: 4096 * efaio.SendWQESize,
			SubCqsPerCQ: uint16(cmp.Or(f.subCQs, 1)), MaxTxBatch: uint16(f.maxBatch), MinSQWR: uint16(f.leastSends),
		}))
	case [2]uint16{abi.ObjectDevice, abi.MethodQueryPort}:
		c.answer(abi.AttrQueryPortResp, abi.Bytes(&abi.QueryPortResp{State: uint8(ib.PortActive), ActiveMTU: uint8(ib.MTU4096), MaxMsgSz: 8928, PKeyTblLen: 1, GIDTblLen: 1}))
	case [2]uint16{abi.ObjectDevice, abi.MethodQueryGIDTable}:
		entry, gid := abi.GIDEntry{PortNum: 1}, efaGID(1)
		copy(abi.Bytes(&entry.GID), gid[:])
		c.answer(abi.AttrQueryGIDTableRespEntries, abi.Bytes(&entry))
		c.answer(abi.AttrQueryGIDTableRespNumEntries, word(1))
	case [2]uint16{abi.ObjectCQ, abi.MethodCQCreate}:
		f.cqTag, f.cqDepth, f.produced = c.attrs[abi.AttrCreateCQUserHandle].Data, int(c.attrs[abi.AttrCreateCQCQE].Data), [4]int{}
		c.answer(abi.AttrCreateCQRespCQE, word(uint32(f.cqDepth)))
		c.answer(abi.AttrUHWOut, abi.Bytes(&efaabi.CreateCQResp{
			CompMask: efaabi.CreateCQRespDbOff, QMmapKey: uint64(efaCQRing), DbMmapKey: uint64(efaCQBell), DbOff: efaOffsets[efaCQBell],
		}))
	case [2]uint16{abi.ObjectQP, abi.MethodQPCreate}:
		f.qp = abi.Decode[efaabi.CreateQP](c.buffer(abi.AttrUHWIn))
		c.answer(abi.AttrCreateQPRespQPNum, word(nullQPN))
		c.answer(abi.AttrUHWOut, abi.Bytes(&efaabi.CreateQPResp{
			RQMmapKey: uint64(efaRecvRing), RQDbMmapKey: uint64(efaRecvBell), RQDbOffset: efaOffsets[efaRecvBell],
			LlqDescMmapKey: uint64(efaLLQ), LlqDescOffset: efaOffsets[efaLLQ], SQDbMmapKey: uint64(efaSendBell), SQDbOffset: efaOffsets[efaSendBell],
		}))
	case [2]uint16{abi.ObjectDevice, abi.MethodInvokeWrite}:
		f.write(c)
	}
	return nil
}

func (f *efaFile) write(c nullCall) {
	switch c.attrs[abi.AttrWriteCmd].Data {
	case abi.CmdFlagExtended | abi.CmdQueryDevice:
		c.answer(abi.AttrCoreOut, abi.Bytes(&abi.QueryDeviceResp{PhysPortCnt: 1, MaxCQE: 32768, MaxQPWR: 4096, MaxSGE: 2, MaxPKeys: 1}))
		c.answer(abi.AttrUHWOut, abi.Bytes(&efaabi.ExQueryDeviceResp{
			MaxSQWR: 4096, MaxRQWR: 32768, MaxSQSGE: 2, MaxRQSGE: 3, MaxRDMASize: 1 << 30, DeviceCaps: 0x3f &^ f.lacks,
		}))
	case abi.CmdCreateAH:
		c.answer(abi.AttrUHWOut, abi.Bytes(&efaabi.CreateAHResp{EfaAddressHandle: nullAH}))
	case abi.CmdCreateCompChannel:
		c.answer(abi.AttrCoreOut, word(efaChannelFD))
	}
}

func efaGID(n int) ib.GID {
	gid, _ := ib.ParseGID(fmt.Sprintf("fe80::%x", n))
	return gid
}

func (e *nullEFA) bell(page efaPage) uint32 { return binary.LittleEndian.Uint32(e.mapped[page]) }

func (e *nullEFA) wqe(index int) []byte {
	return e.mapped[efaLLQ][index*efaio.SendWQESize%int(e.qp.SQRingSize):][:efaio.SendWQESize]
}

func (e *nullEFA) descriptor(index int) []byte {
	return e.mapped[efaRecvRing][index*efaio.RecvDescSize%int(e.qp.RQRingSize):][:efaio.RecvDescSize]
}

// putCQE adds the request's number and the phase to an entry, and writes it to a sub-CQ.
func (e *nullEFA) putCQE(sub int, entry, number []byte) {
	index := e.produced[sub]
	e.produced[sub]++
	cqe := e.mapped[efaCQRing][(sub*e.cqDepth+index%e.cqDepth)*efaio.CQESize:][:efaio.CQESize]
	copy(cqe, entry)
	copy(cqe, number[:2])
	cqe[3] |= byte(^(index / e.cqDepth) & efaio.CQEPhase)
}

// complete writes a CQE for the request at an index of its ring: in the first sub-CQ, or for a receive the last.
func (e *nullEFA) complete(index int, c efaio.CQE) {
	c.QPN = nullQPN
	if entry := c.Bytes(); c.Recv {
		e.putCQE(max(e.subCQs, 1)-1, entry[:], e.descriptor(index)[8:])
	} else {
		e.putCQE(0, entry[:], e.wqe(index))
	}
}

// rig makes a CQ, a QP and a destination. The QP is SRD unless it names a type.
func (e *nullEFA) rig(tb testing.TB, cq uverbs.CQConfig, qp uverbs.QPConfig) *nullRig {
	dev := try(uverbs.Open(e, ""))(tb)
	tb.Cleanup(func() { check(tb, dev.Close()) })
	pd := try(dev.AllocPD())(tb)
	r := &nullRig{tb: tb, efa: e, channel: try(dev.CreateChannel())(tb), mr: try(pd.Register(make([]byte, 4096), uverbs.LocalWrite))(tb)}
	cq.Channel = r.channel
	r.cq = try(dev.CreateCQ(cq))(tb)
	qp.Type, qp.SendCQ = cmp.Or(qp.Type, uverbs.SRD), r.cq
	r.qp = try(pd.CreateQP(qp))(tb)
	r.to = try(r.qp.Destination(uverbs.Endpoint{GID: efaGID(2), QPN: 0x48}, uverbs.ConnectConfig{}))(tb)
	return r
}
