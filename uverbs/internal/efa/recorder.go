package efa

import (
	"cmp"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

func (q *SendQueue) noteFailure(number uint16) {
	if q.failed.op == 0 {
		q.failed = q.slots[uint64(number)&q.mask]
	}
}

// FlightRecord decodes the first send that failed and those before it, from the
// copies that were built for the LLQ. The receive ring cannot be read.
func (qp *QP) FlightRecord(n int) (record []work.Recorded) {
	q := &qp.Rings.Load().Send
	if q.failed.op == 0 || !slices.Contains(q.slots, q.failed) {
		return nil
	}
	after := func(number int) int32 { return int32(q.slots[number].sequence - q.failed.sequence) }
	var numbers []int
	for number := range q.slots {
		if q.slots[number].op != 0 && after(number) <= 0 {
			numbers = append(numbers, number)
		}
	}
	slices.SortFunc(numbers, func(a, b int) int { return cmp.Compare(after(a), after(b)) })
	for _, number := range numbers[len(numbers)-min(max(n, 0), len(numbers)):] {
		bytes := [efaio.SendWQESize]byte(abi.Bytes(&q.staged[number]))
		record = append(record, work.Recorded{ID: q.slots[number].id, Text: "send WQE: " + efaio.ParseSendWQE(&bytes).String(), Bytes: bytes[:]})
	}
	return record
}
