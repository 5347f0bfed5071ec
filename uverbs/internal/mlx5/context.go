// Package mlx5 sets up ConnectX queues with the kernel's mlx5_ib, for package mlx to drive.
package mlx5

import (
	"errors"
	"fmt"
	"sync"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Driver is the provider's entry in the registry.
var Driver = provider.Driver{ID: abi.DriverMLX5, ABI: mlx5abi.UverbsABIVersion, NeedsFences: true, Open: open}

// Context is a ConnectX device context.
type Context struct {
	conn      *command.Conn
	hooks     host.Hooks
	limits    mlx.Limits
	directory mlx.Directory
	kernelAH  bool // the kernel resolves Ethernet addresses for an AH
	ethernet  bool
	ece       bool // the firmware has enhanced connection establishment

	mu        sync.Mutex
	records   []byte // what is left of the current page of doorbell records
	page      []byte
	registers registers
}

var errTooOld = errors.New("the kernel or firmware lacks dynamic UARs or CQE version 1; Linux 5.10 and ConnectX-4 are the oldest that work")

func open(conn *command.Conn) (provider.Context, int, error) {
	// The counts of registers mean nothing with dynamic UARs, but are still checked.
	request := mlx5abi.AllocUcontextReqV2{
		TotalNumBfregs: 16, NumLowLatencyBfregs: 4, MaxCQEVersion: 1, LibCaps: mlx5abi.LibCap4kUAR | mlx5abi.LibCapDynUAR,
	}
	var r mlx5abi.AllocUcontextResp
	vectors, err := conn.GetContext(command.Private{In: abi.Bytes(&request), Out: abi.Bytes(&r)})
	if err != nil {
		return nil, 0, err
	}
	if r.TotBfregs != 0 || r.CQEVersion != 1 {
		return nil, 0, fmt.Errorf("%w: %w", errors.ErrUnsupported, errTooOld)
	}
	c := &Context{
		conn:     conn,
		hooks:    conn.File.Hooks(),
		kernelAH: r.CmdsSuppUHW&mlx5abi.UserCmdsSuppUHWCreateAH != 0,
		ece:      r.CompMask&mlx5abi.AllocUcontextRespMaskECE != 0,
		ethernet: r.EthMinInline != 0, // see set_ucontext_resp in Linux
		limits: mlx.Limits{
			SendWQE: int(r.MaxSQDescSz), RecvWQE: int(r.MaxRQDescSz),
			SendBlocks: int(r.MaxSendWqebb), Recvs: int(r.MaxRecvWR), SRQRecvs: int(r.MaxSRQRecvWR),
		},
		registers: registers{conn: conn, size: int(r.BFRegSize), uarsPerPage: max(1, int(r.NumUarsPerPage))},
	}
	if err := c.registers.open(); err != nil {
		return nil, 0, err
	}
	return c, vectors, nil
}

// Offer is the same for every device.
func (*Context) Offer() provider.Offer {
	return provider.Offer{Services: []provider.Service{provider.RC, provider.UC, provider.UD, provider.XRCSend}}
}

// trace returns the host's hook in the form that the rings call, or nil if the host has none.
func (c *Context) trace() func(mlx.Event) {
	if c.hooks.Trace == nil {
		return nil
	}
	return func(e mlx.Event) { c.hooks.Trace(e) }
}

// Close unmaps the UAR pages.
func (c *Context) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.registers.close()
}
