package mlx5

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

const (
	pciVendor = 0x15b3
	// eceVersion1, with no options, asks a new QP for those that it has (mlx5_cmd_create_qp_ex in libmlx5).
	eceVersion1 = 1 << 28
)

// ECE implements [provider.Negotiator].
func (qp *QP) ECE() (vendor, options uint32) {
	if !qp.context.ece {
		return 0, 0
	}
	return pciVendor, qp.ece.Load()
}

// AcceptECE implements [provider.Negotiator].
func (qp *QP) AcceptECE(options uint32) { qp.peerECE.Store(options) }

// Modify implements [provider.Negotiator]. Only the extended command can carry options.
func (qp *QP) Modify(request abi.ModifyQP) error {
	in := mlx5abi.ModifyQP{ECEOptions: qp.peerECE.Swap(0)}
	if in.ECEOptions == 0 {
		return qp.context.conn.ModifyQP(qp.handle, request)
	}
	var out mlx5abi.ModifyQPResp
	err := qp.context.conn.ModifyQPExtended(qp.handle, request, command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out)})
	if err == nil {
		qp.ece.Store(out.ECEOptions)
	}
	return err
}
