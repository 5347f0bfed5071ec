package rxe

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
)

var opcodes = [...]uint32{
	mlx.OpSend: abi.WRSend, mlx.OpSendImm: abi.WRSendWithImm, mlx.OpSendInv: abi.WRSendWithInv,
	mlx.OpWrite: abi.WRRDMAWrite, mlx.OpWriteImm: abi.WRRDMAWriteWithImm, mlx.OpRead: abi.WRRDMARead,
	mlx.OpCompareSwap: abi.WRAtomicCmpAndSwp, mlx.OpFetchAdd: abi.WRAtomicFetchAndAdd,
	mlx.OpBind: abi.WRBindMW, mlx.OpInvalidate: abi.WRLocalInv,
}

// Post posts a request. If it refuses one, those that More held back are rung.
func (qp *QP) Post(w *mlx.Work) error {
	slot, err := qp.sends.reserve(), qp.layout.Check(w)
	if err == nil && slot == nil {
		err = qp.errFull
	}
	if err != nil {
		if ringErr := qp.Ring(); ringErr != nil {
			return ringErr
		}
		return err
	}
	wqe := view[rxeabi.SendWQE](slot)
	*wqe = rxeabi.SendWQE{WR: rxeabi.SendWR{WRID: w.ID, Opcode: opcodes[w.Op], SendFlags: sendFlags(w.Flags)}}
	putOperation(wqe, w)
	putData(wqe, slot[abi.Size[rxeabi.SendWQE]():], w)
	qp.sends.produce()
	qp.held = true
	if w.Flags&mlx.More != 0 {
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

func sendFlags(f mlx.Flags) (flags uint32) {
	if f&mlx.Unsignaled == 0 {
		flags |= abi.SendSignaled
	}
	if f&mlx.Solicited != 0 {
		flags |= abi.SendSolicited
	}
	if f&mlx.Fence != 0 {
		flags |= abi.SendFence
	}
	return flags
}

func putOperation(wqe *rxeabi.SendWQE, w *mlx.Work) {
	wr := &wqe.WR
	switch w.Op {
	case mlx.OpSendImm, mlx.OpWriteImm:
		wr.Ex.Set(w.Imm)
	case mlx.OpSendInv, mlx.OpInvalidate:
		binary.NativeEndian.PutUint32(wr.Ex[:], w.Key)
	}
	switch w.Op {
	case mlx.OpWrite, mlx.OpWriteImm, mlx.OpRead:
		*wr.RDMA() = rxeabi.SendWRRDMA{RemoteAddr: w.Remote.Addr, RKey: w.Remote.Key}
		wqe.IOVA = w.Remote.Addr
	case mlx.OpCompareSwap:
		*wr.Atomic() = rxeabi.SendWRAtomic{RemoteAddr: w.Remote.Addr, RKey: w.Remote.Key, CompareAdd: w.Compare, Swap: w.Operand}
		wqe.IOVA = w.Remote.Addr
	case mlx.OpFetchAdd:
		*wr.Atomic() = rxeabi.SendWRAtomic{RemoteAddr: w.Remote.Addr, RKey: w.Remote.Key, CompareAdd: w.Operand}
		wqe.IOVA = w.Remote.Addr
	case mlx.OpBind:
		b := w.Buffers[0]
		*wr.MW() = rxeabi.SendWRMW{Addr: b.Addr, Length: uint64(b.Len), MRLKey: b.Key, MWRKey: w.Key, RKey: w.NewKey, Access: uint32(w.Access)}
	}
	if w.To.AV != nil {
		ud := wr.UD()
		ud.RemoteQPN, ud.RemoteQKey, ud.AHNum = w.To.QPN, w.To.QKey, binary.NativeEndian.Uint32(w.To.AV[:])
	}
}

func putData(wqe *rxeabi.SendWQE, rest []byte, w *mlx.Work) {
	switch {
	case w.Op == mlx.OpBind || w.Op == mlx.OpInvalidate:
	case w.Op == mlx.OpCompareSwap || w.Op == mlx.OpFetchAdd:
		wqe.DMA = putBuffers(rest, []mlx.Buffer{{Addr: w.Buffers[0].Addr, Len: 8, Key: w.Buffers[0].Key}})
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
