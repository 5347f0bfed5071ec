package mlx5

import "github.com/doorbell-rdma/doorbell/uverbs/work"

// FlightRecord decodes the failed WQE and those before it.
func (qp *QP) FlightRecord(n int) (record []work.Recorded) {
	for _, r := range qp.Rings.Load().FlightRecord(n) {
		record = append(record, work.Recorded{ID: r.ID, Text: r.WQE.String(), Bytes: r.WQE.Bytes})
	}
	return record
}
