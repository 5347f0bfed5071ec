package rxe

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

var opcodes = [...]uint32{
	work.OpSend: abi.WRSend, work.OpSendImm: abi.WRSendWithImm, work.OpSendInv: abi.WRSendWithInv,
	work.OpWrite: abi.WRRDMAWrite, work.OpWriteImm: abi.WRRDMAWriteWithImm, work.OpRead: abi.WRRDMARead,
	work.OpCompareSwap: abi.WRAtomicCmpAndSwp, work.OpFetchAdd: abi.WRAtomicFetchAndAdd,
	work.OpBind: abi.WRBindMW, work.OpInvalidate: abi.WRLocalInv,
}

// Post posts a request.
func (qp *QP) Post(w *provider.Request) error {
	slot := qp.sends.reserve()
	if slot == nil {
		return qp.errFull
	}
	wqe := view[rxeabi.SendWQE](slot)
	*wqe = rxeabi.SendWQE{WR: rxeabi.SendWR{WRID: w.ID, Opcode: opcodes[w.Op], SendFlags: sendFlags(w.Flags)}}
	putOperation(wqe, w)
	putData(wqe, slot[abi.Size[rxeabi.SendWQE]():], w)
	qp.sends.produce()
	qp.held = true
	if w.Flags&work.More != 0 {
		return nil
	}
	return qp.Ring()
}

// Ring has the kernel look at the send ring.
func (qp *QP) Ring() error {
	if !qp.held {
		return nil
	}
	qp.held = false
	return qp.doorbell.Run()
}

func sendFlags(f work.Flags) (flags uint32) {
	if f&work.Unsignaled == 0 {
		flags |= abi.SendSignaled
	}
	if f&work.Solicited != 0 {
		flags |= abi.SendSolicited
	}
	if f&work.Fence != 0 {
		flags |= abi.SendFence
	}
	return flags
}

func putOperation(wqe *rxeabi.SendWQE, w *provider.Request) {
	wr := &wqe.WR
	switch w.Op {
	case work.OpSendImm, work.OpWriteImm:
		wr.Ex.Set(w.Imm)
	case work.OpSendInv, work.OpInvalidate:
		binary.NativeEndian.PutUint32(wr.Ex[:], w.Key)
	}
	switch w.Op {
	case work.OpWrite, work.OpWriteImm, work.OpRead:
		*wr.RDMA() = rxeabi.SendWRRDMA{RemoteAddr: w.RemoteAddr, RKey: w.RemoteKey}
		wqe.IOVA = w.RemoteAddr
	case work.OpCompareSwap:
		*wr.Atomic() = rxeabi.SendWRAtomic{RemoteAddr: w.RemoteAddr, RKey: w.RemoteKey, CompareAdd: w.Compare, Swap: w.Operand}
		wqe.IOVA = w.RemoteAddr
	case work.OpFetchAdd:
		*wr.Atomic() = rxeabi.SendWRAtomic{RemoteAddr: w.RemoteAddr, RKey: w.RemoteKey, CompareAdd: w.Operand}
		wqe.IOVA = w.RemoteAddr
	case work.OpBind:
		b := w.Buffers[0]
		*wr.MW() = rxeabi.SendWRMW{Addr: b.Addr, Length: uint64(b.Len), MRLKey: b.Key, MWRKey: w.Key, RKey: w.NewKey, Access: uint32(w.Access)}
	}
	if w.Path != nil {
		ud := wr.UD()
		ud.RemoteQPN, ud.RemoteQKey, ud.AHNum = uint32(w.QPN), uint32(w.QKey), binary.NativeEndian.Uint32(w.Path[:])
	}
}

func putData(wqe *rxeabi.SendWQE, rest []byte, w *provider.Request) {
	switch {
	case w.Op == work.OpBind || w.Op == work.OpInvalidate:
	case w.Op.IsAtomic():
		wqe.DMA = putBuffers(rest, []work.Buffer{{Addr: w.Buffers[0].Addr, Len: work.AtomicSize, Key: w.Buffers[0].Key}})
	case w.Inline == nil:
		wqe.DMA = putBuffers(rest, w.Buffers)
	default:
		wqe.WR.SendFlags |= abi.SendInline
		for _, data := range w.Inline {
			wqe.DMA.Length += uint32(copy(rest[wqe.DMA.Length:], data))
		}
		wqe.DMA.Resid = wqe.DMA.Length
	}
}
