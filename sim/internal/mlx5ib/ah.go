package mlx5ib

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// checkRate takes zero, and the static rates from 2.5 to 800 Gb/s.
func checkRate(c *kernel.Command, rate ib.Rate) {
	const slowest, fastest ib.Rate = 2, 23
	c.Require(rate == 0 || rate >= slowest && rate <= fastest, syscall.EINVAL)
}

// addressHandle keeps no address: the adapter reads that from each WQE.
type addressHandle struct{}

func (addressHandle) String() string { return "AH" }

// Destroy implements [kernel.Resource].
func (addressHandle) Destroy() {}

// CreateAH tells the program the MAC address on RoCE, as mlx5_ib_create_ah does.
func (*userContext) CreateAH(c *kernel.Command, _ kernel.Resource, port *fabric.Port, path transport.Path) kernel.Resource {
	checkRate(c, path.Rate)
	if port.Node.LinkLayer == ib.Ethernet {
		const upToMAC = 4 + 6
		private := mlx5abi.CreateAHResp{ResponseLength: upToMAC, DMAC: path.DMAC}
		c.Require(c.DriverOut.Length >= upToMAC, syscall.EINVAL)
		c.WriteCut(c.DriverOut, abi.Bytes(&private)[:upToMAC])
	}
	return addressHandle{}
}
