package rxe

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// FlightRecord reads the send ring, where the kernel leaves the status in a WQE that failed.
func (qp *QP) FlightRecord(n int) (record []work.Recorded) {
	producer, _ := qp.sends.indexes()
	for i := range qp.sends.mask + 1 { // the next slot to be used is the oldest
		slot := qp.sends.slot((producer + i) & qp.sends.mask)
		wqe := view[rxeabi.SendWQE](slot)
		if *wqe == (rxeabi.SendWQE{}) {
			continue
		}
		record = append(record, work.Recorded{ID: wqe.WR.WRID, Text: describe(wqe, slot[abi.Size[rxeabi.SendWQE]():]), Bytes: slices.Clone(slot)})
		if work.Status(wqe.Status) != work.Success {
			return record[len(record)-min(max(n, 0), len(record)):]
		}
	}
	return nil
}

func describe(wqe *rxeabi.SendWQE, buffers []byte) string {
	op := work.Op(slices.Index(opcodes[work.OpSend:], wqe.WR.Opcode)) + work.OpSend
	text := fmt.Sprint("send WQE: ", op)
	if op.HasRemote() {
		remote, key := wqe.WR.RDMA().RemoteAddr, wqe.WR.RDMA().RKey
		if op.IsAtomic() {
			key = wqe.WR.Atomic().RKey
		}
		text += fmt.Sprintf(", remote %#x rkey 0x%08x", remote, key)
	}
	if wqe.WR.SendFlags&abi.SendInline != 0 {
		return text + fmt.Sprintf(", %d bytes inline", wqe.DMA.Length)
	}
	for i := range min(int(wqe.DMA.NumSGE), len(buffers)/abi.Size[rxeabi.SGE]()) {
		b := view[rxeabi.SGE](buffers[i*abi.Size[rxeabi.SGE]():])
		text += fmt.Sprintf(", %d bytes at %#x lkey 0x%08x", b.Length, b.Addr, b.LKey)
	}
	return text
}
