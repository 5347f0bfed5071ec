package mlx5ib

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type xrcDomain hca.XRCD

func (d xrcDomain) String() string { return fmt.Sprint("XRC domain ", uint32(d)) }

// Destroy implements [kernel.Resource].
func (xrcDomain) Destroy() {}

// AllocXRCD implements [kernel.XRCContext].
func (u *userContext) AllocXRCD(*kernel.Command) kernel.Resource {
	return xrcDomain(u.adapter.AllocXRCD())
}

// createTarget follows create_xrc_tgt_qp. It pins nothing of the program's,
// since the queue pair may outlive its maker.
func (u *userContext) createTarget(c *kernel.Command, asked *kernel.QPConfig) kernel.QP {
	c.Require(asked.Capacity.MaxRecvWR <= hca.MaxQueueDepth, syscall.EINVAL)
	if c.Failed() {
		return nil
	}
	card, status := u.adapter.CreateQP(hca.QPConfig{
		Service: transport.XRC, XRCD: hca.XRCD(asked.XRCD.(xrcDomain)), Origin: c.Origin(), Events: eventQueue{async: asked.Events},
	})
	if !accepted(c, status) {
		return nil
	}
	c.WriteCut(c.DriverOut, abi.Bytes(new(mlx5abi.CreateQPResp)))
	return &queuePair{card: card, adapter: u.adapter, kind: asked.Type}
}
