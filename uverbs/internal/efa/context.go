// Package efa drives AWS's Elastic Fabric Adapter, whose rings the kernel owns and we map.
//
// A send is built in send.go, copied to the adapter by ringSends, and comes back in
// poll.go. Completions come in any order, so each request holds a number from
// requests.go until its own has been polled. Nothing on that route takes a lock.
package efa

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Driver is the provider's entry in the registry.
var Driver = provider.Driver{ID: abi.DriverEfa, ABI: efaabi.UverbsABIVersion, NeedsFences: true, Open: open}

var le = binary.LittleEndian

// Context is an EFA device context.
type Context struct {
	conn      *command.Conn
	hooks     host.Hooks
	queues    efaabi.AllocUcontextResp
	device    efaabi.ExQueryDeviceResp
	offer     provider.Offer
	directory directory

	mu    sync.Mutex
	peers map[uint16]ib.GID // by the adapter's number for an address handle
}

func open(conn *command.Conn) (provider.Context, int, error) {
	c := &Context{conn: conn, hooks: conn.File.Hooks(), peers: map[uint16]ib.GID{}}
	request := efaabi.AllocUcontextCmd{CompMask: efaabi.AllocUcontextCmdCompTxBatch | efaabi.AllocUcontextCmdCompMinSQWR}
	vectors, err := conn.GetContext(command.Private{In: abi.Bytes(&request), Out: abi.Bytes(&c.queues)})
	if err != nil {
		return nil, 0, err
	}
	const needed = efaabi.UserCmdsSuppUdataQueryDevice | efaabi.UserCmdsSuppUdataCreateAH
	if c.queues.CmdsSuppUdataMask&needed != needed || c.queues.SubCqsPerCQ == 0 {
		return nil, 0, fmt.Errorf("%w: the kernel's efa driver does not report its limits", errors.ErrUnsupported)
	}
	core, err := conn.QueryDevice(command.Private{Out: abi.Bytes(&c.device)})
	if err != nil {
		return nil, 0, err
	}
	port, err := conn.QueryPort(1)
	if err != nil {
		return nil, 0, err
	}
	c.offer = provider.Offer{Services: c.services(&port.LegacyResp), FixedCQDepth: floorPowerOfTwo(min(core.Base.MaxCQE, deepestDefaultCQ))}
	return c, vectors, nil
}

// deepestDefaultCQ bounds the memory of a CQ that names no depth, at 1 MiB for each sub-CQ.
const deepestDefaultCQ = 1 << 15

// Offer returns what this generation of the adapter can do.
func (c *Context) Offer() provider.Offer { return c.offer }

func (c *Context) has(capability uint32) bool { return c.device.DeviceCaps&capability != 0 }

func (c *Context) services(port *abi.QueryPortResp) []provider.Service {
	ud := provider.UD
	ud.Ordered, ud.RefusesInError = false, true
	ud.MaxSend = int64(ib.MTU(port.ActiveMTU).Bytes())
	ud.Limits = work.Capacity{
		Sends:       floorPowerOfTwo(min(c.device.MaxSQWR, c.queues.MaxLlqSize/efaio.SendWQESize, maxRequests)),
		Recvs:       floorPowerOfTwo(min(c.device.MaxRQWR, maxRequests)),
		SendBuffers: min(int(c.device.MaxSQSGE), efaio.MaxBuffers),
		RecvBuffers: int(c.device.MaxRQSGE),
		Inline:      min(int(c.queues.InlineBufSize), efaio.MaxInline),
	}

	srd := ud
	srd.Type, srd.Reliable, srd.Header, srd.MaxSend = work.SRD, true, 0, int64(port.MaxMsgSz)
	srd.RNRRetries = c.has(efaabi.QueryDeviceCapsRNRRetry)
	srd.Ops = []work.Op{work.OpSend, work.OpSendImm}
	if c.has(efaabi.QueryDeviceCapsRDMAWrite) {
		srd.Ops, srd.MaxRDMA = append(srd.Ops, work.OpWrite, work.OpWriteImm), int64(c.device.MaxRDMASize)
	}
	if c.has(efaabi.QueryDeviceCapsRDMARead) {
		srd.Ops, srd.MaxRDMA = append(srd.Ops, work.OpRead), int64(c.device.MaxRDMASize)
	}
	return []provider.Service{srd, ud}
}

// CreateSRQ refuses.
func (*Context) CreateSRQ(provider.SRQRequest) (provider.SRQ, error) {
	return nil, fmt.Errorf("%w: EFA has no SRQs", errors.ErrUnsupported)
}

// Close has nothing to release.
func (*Context) Close() error { return nil }

func floorPowerOfTwo(n uint32) int { return 1 << bits.Len32(n) >> 1 }
func ceilPowerOfTwo(n int) int     { return 1 << bits.Len(uint(max(n, 1)-1)) }
