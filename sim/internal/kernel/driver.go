package kernel

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Driver is a vendor's kernel driver, bound to one card. With [Context] and the
// resources below, it is Linux's struct ib_device_ops.
//
// The core decodes a command, checks what is the same for every vendor, and
// calls the driver only if all is well. The driver reads its own data from the
// [Command], and refuses with [Command.Fail]. A creating method returns nil if
// it made nothing. What it does return, the core destroys if the command fails.
type Driver interface {
	Card
	// Probe binds the driver to a device, which it may keep for raising events.
	// A card that "sim run" lends to a second kernel is probed again.
	Probe(*Device) Identity
	// Describe adds the vendor's files to the device's directory in sysfs.
	Describe(*Dir)
	QueryDevice(*Command) abi.ExQueryDeviceResp
	QueryPort(*fabric.Port) PortAttributes
	// Counters returns a port's hw_counters.
	Counters(ib.Port) map[string]uint64
	AllocContext(*Command) Context
}

// Card is what a front end needs of the hardware. A program's data path does
// not pass through the kernel, and a simulated card works only when it is driven.
type Card interface {
	// Completions counts what the card has completed. The signal is raised with each.
	Completions() (uint64, *clock.Signal)
	// Flushing reports whether a receive that is posted now may have to be
	// flushed. It alone needs no lock.
	Flushing() bool
	// RecvPosted says that a queue pair has new receives. A front end that does
	// not see each post calls PollFlushing from time to time.
	RecvPosted(ib.QPN)
	PollFlushing()
	// Inspect returns the card as the diagnosis sees it.
	Inspect() inspect.Card
}

// Identity is what never changes about a device.
type Identity struct {
	// Name is the stem of the device's name: "mlx5" makes mlx5_0.
	Name      string
	Driver    host.Driver
	DriverABI int
	// Methods is the driver's own ioctl methods. One without a Run adds
	// attributes to the core's method.
	Methods map[MethodID]Method

	// Node has the ports, with their GID and P_Key tables, and the card's health.
	Node         *fabric.Node
	NodeGUID     ib.GUID
	NodeType     string // as sysfs shows it
	Capabilities uint64 // enum ib_device_cap_flags

	// OwnProtocol says that the device speaks neither InfiniBand nor RoCE, whatever its
	// cable is. It has one GID and no MADs, and the network interface is not the device's.
	OwnProtocol bool

	// libibverbs picks its provider by the PCI identity.
	PCIVendor, PCIDevice uint16
	PCIDriver            string
	PCILink              *fabric.PCILink // or nil

	PageSize          uint64 // of the machine that the card is in
	CompletionVectors uint32
}

// PortAttributes is struct ib_uverbs_query_port_resp_ex.
type PortAttributes struct {
	abi.QueryPortResp
	Capabilities2 uint16
	_             [2]byte
	Speed         uint32 // an ib.Speed; unlike ActiveSpeed it has room for those above NDR
}

// Context is a driver's state for one open file: struct ib_ucontext.
type Context interface {
	AllocPD(*Command) Resource
	RegisterMR(*Command, Region) MR
	CreateAH(c *Command, pd Resource, port *fabric.Port, path transport.Path) Resource
	CreateCQ(*Command, CQConfig) CQ
	// CreateQP leaves the capacities that it gave in the config.
	CreateQP(*Command, *QPConfig) QP
	Mmap(*Command, MapRequest) Mapping
	// Close follows the destruction of every resource.
	Close()
}

// Resource is the driver's side of an object that has a handle.
type Resource interface {
	// Destroy frees the card's side, and whatever the driver pinned for it.
	Destroy()
	// Stringer names the resource in a report of leaks.
	fmt.Stringer
}

// NeededResource is a resource that others can need in ways that only the card knows of.
type NeededResource interface {
	// Free comes before Destroy. An error keeps the resource, and the program gets EINVAL.
	Free() error
}

// Region describes a memory region, which the core has pinned.
type Region struct {
	PD           Resource
	Memory       memory.Region
	IOVA, Length uint64
	Access       transport.Access
}

// MR is a memory region or window.
type MR interface {
	Resource
	Keys() (lkey, rkey uint32)
}

// CQConfig is struct ib_cq_init_attr, and where the queue's events go.
type CQConfig struct {
	Depth               uint32
	Flags               uint64
	Channel             *misuse.Channel // or nil
	Completions, Events *EventSource
}

// CQ is a completion queue.
type CQ interface {
	Resource
	// Depth returns how many completions the queue holds.
	Depth() uint32
}

// QPConfig is struct ib_qp_init_attr.
type QPConfig struct {
	Type                    QPType
	Flags                   uint64
	Capacity                abi.QPCap
	PD, SendCQ, RecvCQ, SRQ Resource // SRQ may be nil
	XRCD                    Resource // which an XRC target has in place of those four
	Events                  *EventSource
}

// QP is a queue pair.
type QP interface {
	Resource
	Number() ib.QPN
	// Modify checks the request with [Transition.Allows], and carries it out.
	// path is the request's address, if it has one, resolved.
	Modify(c *Command, request *abi.ModifyQP, path transport.Path)
	Query() abi.QueryQPResp
}

// SRQConfig is struct ib_srq_init_attr.
type SRQConfig struct {
	PD          Resource
	XRCD, CQ    Resource // nil unless the queue is for XRC
	Depth, SGEs uint32
	Events      *EventSource
}

// SRQ is a shared receive queue.
type SRQ interface {
	Resource
	Number() uint32
	Modify(*Command, abi.ModifySRQ)
	Query() abi.QuerySRQResp
}

// The verbs that not every card has. Without one, its command gets EOPNOTSUPP.
type (
	// ImportableContext can be described again, to a process that imports the file.
	ImportableContext interface{ Query(*Command) }
	// SRQContext has shared receive queues.
	SRQContext interface {
		CreateSRQ(*Command, SRQConfig) SRQ
	}
	// XRCContext has XRC domains, and with them XRC queue pairs and SRQs.
	XRCContext interface{ AllocXRCD(*Command) Resource }
	// WindowContext has memory windows.
	WindowContext interface {
		AllocMW(c *Command, pd Resource, type2 bool) MR
	}
	// ChangeableMR can be registered anew, and keeps its keys.
	ChangeableMR interface{ Change(Region) }
	// ResizableCQ can change its depth.
	ResizableCQ interface {
		Resize(c *Command, depth uint32)
	}
	// TerseQP refuses a query for attributes outside a mask.
	TerseQP interface{ Queryable() uint32 }
	// MulticastQP can join groups.
	MulticastQP interface {
		Attach(*Command, ib.GID)
		Detach(ib.GID)
	}
)

// offered returns v as the interface of an optional verb, or fails the command.
func offered[Verb any](c *Command, v any) Verb {
	verb, ok := v.(Verb)
	c.Require(ok, syscall.EOPNOTSUPP)
	return verb
}
