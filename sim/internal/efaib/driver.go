// Package efaib plays Linux's efa driver: the [kernel.Driver] of an Elastic Fabric Adapter.
//
// It reads the driver data of each command (Linux's rdma/efa-abi.h), owns the
// rings that programs map, and gives the firmware's commands to package efacard.
// Its checks and errnos are those of drivers/infiniband/hw/efa/efa_verbs.c, whose
// functions the comments name.
package efaib

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const completionVectors = 8

type driver struct {
	*efacard.Card
	pageSize uint64
	link     *fabric.PCILink
}

// New returns the driver of a card, in a machine with pages of that size.
func New(card *efacard.Card, pageSize int, link *fabric.PCILink) kernel.Driver {
	return driver{card, uint64(pageSize), link}
}

// Flushing, RecvPosted and PollFlushing have nothing to do, since a receive has a doorbell.
func (driver) Flushing() bool    { return false }
func (driver) RecvPosted(ib.QPN) {}
func (driver) PollFlushing()     {}

// Probe implements [kernel.Driver].
func (d driver) Probe(*kernel.Device) kernel.Identity {
	return kernel.Identity{
		Name: "efa", Driver: abi.DriverEfa, DriverABI: efaabi.UverbsABIVersion, Methods: methods,
		Node: d.Node, NodeGUID: d.Node.GUID, NodeType: "7: unspecified", OwnProtocol: true,
		PCIVendor: uint16(d.Node.VendorID), PCIDevice: d.Node.DeviceID, PCIDriver: "efa", PCILink: d.link,
		PageSize: d.pageSize, CompletionVectors: completionVectors,
	}
}

// Describe implements [kernel.Driver].
func (d driver) Describe(dir *kernel.Dir) {
	dir.Text("fw_ver", "")
	dir.Text("sys_image_guid", ib.GUID(0).Grouped())
	dir.Dir("ports/1/hw_counters").Lazily(func(dir *kernel.Dir) {
		for name := range d.Counters(1) {
			dir.Show(name, func() string { return fmt.Sprint(d.Counters(1)[name]) })
		}
	})
}

// Counters implements [kernel.Driver].
func (d driver) Counters(ib.Port) map[string]uint64 { return d.Card.Counters.Named() }

// QueryDevice follows efa_query_device.
func (d driver) QueryDevice(c *kernel.Command) abi.ExQueryDeviceResp {
	c.Require(c.IsZero(c.DriverIn), syscall.EINVAL)
	private := efaabi.ExQueryDeviceResp{
		MaxSQWR: efacard.MaxSends, MaxRQWR: efacard.MaxRecvDescs, MaxSQSGE: efaio.MaxBuffers, MaxRQSGE: efacard.MaxRecvBuffers, MaxRDMASize: efacard.MaxRDMA,
		DeviceCaps: efaabi.QueryDeviceCapsRDMARead | efaabi.QueryDeviceCapsRNRRetry | efaabi.QueryDeviceCapsCQNotifications | efaabi.QueryDeviceCapsCQWithSGID,
	}
	if d.Writes() {
		private.DeviceCaps |= efaabi.QueryDeviceCapsRDMAWrite | efaabi.QueryDeviceCapsUnsolicitedWriteRecv
	}
	respond(c, private)
	a := abi.QueryDeviceResp{
		VendorID: d.Node.VendorID, VendorPartID: uint32(d.Node.DeviceID), HWVer: uint32(d.Node.DeviceID),
		MaxMRSize: maxRegionPages * d.pageSize, PageSizeCap: math.MaxUint32 &^ (memory.PageSize - 1),
		MaxQP: uint32(d.Limits.QPs), MaxQPWR: efacard.MaxSends, MaxSGE: efaio.MaxBuffers, MaxSGERd: 1,
		MaxCQ: uint32(d.Limits.CQs), MaxCQE: uint32(d.Limits.CQEs), MaxMR: uint32(d.Limits.Keys), MaxPD: efacard.MaxPDs, MaxAH: efacard.MaxAHs,
		MaxPKeys: 1, PhysPortCnt: 1,
	}
	a.NodeGUID.Set(uint64(d.Node.GUID))
	return abi.ExQueryDeviceResp{Base: a}
}

// QueryPort follows efa_query_port, which knows nothing of the link's state.
func (driver) QueryPort(p *fabric.Port) kernel.PortAttributes {
	return kernel.PortAttributes{Speed: uint32(p.Speed), QueryPortResp: abi.QueryPortResp{
		State: uint8(ib.PortActive), PhysState: uint8(ib.PhysLinkUp), LMC: 1, GIDTblLen: 1, PKeyTblLen: 1, MaxVLNum: 1,
		MaxMTU: uint8(ib.MTU4096), ActiveMTU: uint8(ib.MTU4096), MaxMsgSz: efacard.MaxMessage,
		ActiveWidth: uint8(p.Width), ActiveSpeed: uint8(min(p.Speed, ib.NDR)),
	}}
}

// TraceRings has watch see each descriptor and CQE as the card does, until stop is called.
func (d driver) TraceRings(watch func(trace.Event)) (stop func()) {
	d.Watch = func(seen efaio.Event) { watch(trace.OfQueue(seen)) }
	return func() { d.Watch = nil }
}

// accepted reports whether the firmware carried a command out. If not, the
// program gets the errno of efa_com_comp_status_to_errno.
func accepted(c *kernel.Command, status error) bool {
	c.Require(!errors.Is(status, efacard.ErrExhausted), syscall.ENOMEM)
	c.Require(status == nil, syscall.EINVAL)
	return status == nil
}

// request reads a command's driver data, of which the first bytes are required.
func request[T any](c *kernel.Command, required uintptr) T {
	c.Require(c.DriverIn.Length >= int(required) && c.IsZero(c.DriverIn.From(abi.Size[T]())), syscall.EINVAL)
	return kernel.Read[T](c, c.DriverIn)
}

func respond[T any](c *kernel.Command, response T) {
	if c.DriverOut.Length > 0 {
		c.WriteCut(c.DriverOut, abi.Bytes(&response))
	}
}
