// Package mlx5ib plays Linux's mlx5_ib: the [kernel.Driver] of a ConnectX.
//
// It reads the driver data of each command (Linux's rdma/mlx5-abi.h), pins the
// rings, and gives the firmware's commands to package hca. Its checks and errnos
// are those of drivers/infiniband/hw/mlx5 in Linux 6.12, whose functions the
// comments name.
package mlx5ib

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Every adapter calls itself a ConnectX-6, whatever its node tells the subnet manager.
const (
	vendorID  = 0x02c9
	pciVendor = 0x15b3
	partID    = 4123

	completionVectors = 8
)

// Attributes and methods that mlx5_ib adds, from rdma/mlx5_user_ioctl_cmds.h.
const (
	attrCreateCQUARIndex     = 0x1002 // MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX
	attrQueryContextResponse = 0x1000 // MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX
	methodQueryPD            = 0x1000 // MLX5_IB_METHOD_PD_QUERY
	attrQueryPDHandle        = 0x1000 // MLX5_IB_ATTR_QUERY_PD_HANDLE
	attrQueryPDNumber        = 0x1001 // MLX5_IB_ATTR_QUERY_PD_RESP_PDN
)

var methods = withDEVX(map[kernel.MethodID]kernel.Method{
	{Object: abi.ObjectDevice, Method: abi.MethodQueryContext}: {Attrs: []kernel.AttrSpec{
		kernel.OutAtLeast(attrQueryContextResponse, abi.Size[mlx5abi.AllocUcontextResp]()),
	}},
	{Object: abi.ObjectCQ, Method: abi.MethodCQCreate}: {Attrs: []kernel.AttrSpec{
		kernel.Optional(kernel.In[uint32](attrCreateCQUARIndex)),
	}},
	{Object: abi.ObjectPD, Method: methodQueryPD}: {Run: queryPD, Attrs: []kernel.AttrSpec{
		kernel.HandleOf(attrQueryPDHandle, abi.ObjectPD),
		kernel.Out[uint32](attrQueryPDNumber),
	}},
	{Object: mlx5abi.ObjectUAR, Method: mlx5abi.MethodUARObjAlloc}: {Run: allocUAR, Attrs: []kernel.AttrSpec{
		kernel.NewHandle(mlx5abi.AttrUARObjAllocHandle),
		kernel.In[uint64](mlx5abi.AttrUARObjAllocType),
		kernel.Out[uint64](mlx5abi.AttrUARObjAllocMmapOffset),
		kernel.Out[uint32](mlx5abi.AttrUARObjAllocMmapLength),
		kernel.Out[uint32](mlx5abi.AttrUARObjAllocPageID),
	}},
	{Object: mlx5abi.ObjectUAR, Method: mlx5abi.MethodUARObjDestroy}: kernel.Destroyer(mlx5abi.AttrUARObjDestroyHandle, mlx5abi.ObjectUAR),
})

// driver gets the methods of [kernel.Card] from its adapter.
type driver struct {
	*hca.Adapter
	devx *devxUsers
}

// New returns the driver of an adapter. Several kernels may each have one for it.
func New(adapter *hca.Adapter) kernel.Driver { return driver{adapter, new(devxUsers)} }

// AdapterOf returns the adapter that [New] made a driver for.
func AdapterOf(d kernel.Driver) *hca.Adapter { return d.(driver).Adapter }

// Probe implements [kernel.Driver].
func (d driver) Probe(device *kernel.Device) kernel.Identity {
	d.PortWatchers = append(d.PortWatchers, device.PortChanged)
	return kernel.Identity{
		Name: "mlx5", Driver: abi.DriverMLX5, DriverABI: mlx5abi.UverbsABIVersion, Methods: methods,
		Node: d.Node, NodeGUID: d.NodeGUID(), NodeType: "1: CA", Capabilities: uint64(d.attributes().DeviceCapFlags),
		PCIVendor: pciVendor, PCIDevice: partID, PCIDriver: "mlx5_core", PCILink: &d.PCI,
		PageSize: uint64(d.Profile.PageSize), CompletionVectors: completionVectors,
	}
}

// Describe implements [kernel.Driver].
func (d driver) Describe(dir *kernel.Dir) {
	dir.Text("fw_ver", d.Node.Firmware.String())
	dir.Text("hw_rev", "0x0")
	dir.Text("hca_type", fmt.Sprint("MT", partID))
	dir.Text("board_id", fabric.BoardID)
	for _, p := range d.Ports {
		dir.Dir(fmt.Sprintf("ports/%d/hw_counters", p.Number)).Lazily(func(dir *kernel.Dir) {
			for c := range p.Transport {
				dir.Show(transport.Counter(c).String(), func() string { return fmt.Sprint(p.Transport[c]) })
			}
			if p.Ethernet != nil {
				for name, read := range p.Ethernet.Counters {
					dir.Show(name, func() string { return fmt.Sprint(read()) })
				}
			}
		})
	}
}

// Counters implements [kernel.Driver].
func (d driver) Counters(port ib.Port) map[string]uint64 {
	counters := map[string]uint64{}
	for c, value := range d.Ports[port-1].Transport {
		counters[transport.Counter(c).String()] = value
	}
	if nic := d.Ports[port-1].Ethernet; nic != nil {
		for name, read := range nic.Counters {
			counters[name] = read()
		}
	}
	return counters
}

// accepted reports whether the firmware carried a command out. If not, the
// program gets the errno of Linux's cmd_status_to_err.
func accepted(c *kernel.Command, status error) bool {
	c.Require(!errors.Is(status, hca.LimitExceeded), syscall.ENOMEM)
	c.Require(status == nil, syscall.EINVAL)
	return status == nil
}

// eventQueue passes the interrupts of one queue on to its program.
type eventQueue struct{ completions, async *kernel.EventSource }

var asyncEvents = map[hca.EventType]uint32{
	hca.EventCQError:        abi.EventCQErr,
	hca.EventEstablished:    abi.EventCommEst,
	hca.EventQPFatal:        abi.EventQPFatal,
	hca.EventInvalidRequest: abi.EventQPReqErr,
	hca.EventAccessError:    abi.EventQPAccessErr,
	hca.EventLastWQE:        abi.EventQPLastWQEReached,
	hca.EventSRQLimit:       abi.EventSRQLimitReached,
}

// Post implements [hca.EventQueue].
func (q eventQueue) Post(event hca.EventType, _ uint32) {
	if event == hca.EventCompletion {
		q.completions.Raise(0)
	} else {
		q.async.Raise(asyncEvents[event])
	}
}
