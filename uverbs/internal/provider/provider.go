// Package provider is what uverbs asks of the code for one kind of device.
//
// A provider is a folder beside this one, and a line in uverbs/providers.go. It
// imports no other provider. Package uverbs checks each request before a provider
// sees it, lets one goroutine at a time into each queue, and keeps Close out meanwhile.
package provider

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Driver is a provider's entry in the registry.
type Driver struct {
	ID  host.Driver
	ABI int // the version of the kernel driver's private commands that the provider speaks
	// NeedsFences says that a real adapter reads the rings, which takes assembly for each processor.
	NeedsFences bool
	// Open creates the device's context, and returns its number of completion vectors.
	Open func(*command.Conn) (Context, int, error)
}

// Context creates the objects that differ between devices. It is safe for concurrent use.
type Context interface {
	Offer() Offer
	CreateCQ(command.CQ) (CQ, error)
	CreateSRQ(SRQRequest) (SRQ, error)
	CreateQP(QPRequest) (QP, error)
	CreateAH(AHRequest) (AH, error)
	// Close releases the context's own mappings. All objects are gone by then.
	Close() error
}

// Offer is what one device can do, beyond what the kernel reports of every device.
type Offer struct {
	Services []Service
	// FixedCQDepth, unless zero, says that a CQ cannot be resized, and is the depth of one that names none.
	FixedCQDepth int
}

// ErrNoEvents is the answer to [CQ.Arm] on a device that can only be polled.
var ErrNoEvents = fmt.Errorf("%w: the device has no completion events", errors.ErrUnsupported)

// Object is a kernel object with memory on our side.
type Object interface {
	Handle() command.Handle
	// Release frees our side, after the kernel has destroyed its own. A call on
	// the data path that races with it must not fault.
	Release() error
}

// CQ is a completion queue.
type CQ interface {
	Object
	Number() uint32 // the adapter's own, or zero
	Depth() int
	// Resize keeps the completions that the queue holds.
	Resize(depth int) error
	// Poll moves completions to out. A count below len(out) means that the queue is empty.
	Poll(out []work.Completion) int
	// Stale returns how many of the queue's entries, at most, complete nothing for
	// a live queue pair. Polling frees their room.
	Stale() int
	Arm(solicitedOnly bool) error
	// Notified is called for each completion event, on any goroutine.
	Notified()
}

// SRQ is a shared receive queue.
type SRQ interface {
	Object
	Number() uint32 // the adapter's own, or zero
	Capacity() (recvs, buffers int)
	Recv(id uint64, buffers []work.Buffer) error
	SetLimit(recvs int) error
}

// SRQRequest is a request for a shared receive queue.
type SRQRequest struct {
	command.SRQ
	Completions CQ // of an XRC SRQ: the queue that the command names
	Locate      Locator
}

// QPRequest is a request for a queue pair.
type QPRequest struct {
	Tag            command.Tag
	PD             command.Handle
	SendCQ, RecvCQ CQ
	SRQ            SRQ            // may be nil
	XRCD           command.Handle // which an XRC target has in place of the four above
	Transport      work.Transport
	Capacity       work.Capacity
	Locate         Locator // if nil, the adapter must write every message to its buffers itself
}

// Locator returns the bytes that a receive buffer names, or nil if they may not be
// written. It is for an adapter that hands short messages over in their completions.
type Locator func(work.Buffer) []byte

// Command returns the core's part of the request, with the given capacity.
func (r *QPRequest) Command(c work.Capacity) *command.QP {
	request := &command.QP{
		Tag: r.Tag, PD: r.PD, XRCD: r.XRCD, Type: uint8(r.Transport),
		Cap: abi.QPCap{
			MaxSendWR: uint32(c.Sends), MaxRecvWR: uint32(c.Recvs),
			MaxSendSGE: uint32(c.SendBuffers), MaxRecvSGE: uint32(c.RecvBuffers), MaxInlineData: uint32(c.Inline),
		},
	}
	if r.Transport != work.XRCRecv {
		request.SendCQ, request.RecvCQ = r.SendCQ.Handle(), r.RecvCQ.Handle()
	}
	if r.SRQ != nil {
		request.SRQ = new(r.SRQ.Handle())
	}
	return request
}

// QP is a queue pair.
type QP interface {
	Object
	Number() ib.QPN
	Capacity() work.Capacity
	// Reset empties the queues, after the kernel has moved the QP to RESET.
	Reset()
	// Post posts a request, and is done with it on return. Unless the request has
	// the flag More, Post rings the doorbell.
	Post(*Request) error
	// Ring rings the doorbell, if More has held any request back.
	Ring() error
	Recv(id uint64, buffers []work.Buffer) error
	// Pending may be called on any goroutine.
	Pending() Pending
}

// Pending says which kinds of request a queue pair holds.
type Pending struct {
	Recvs  bool
	Sends  bool // these will leave the queue by themselves, or when the CQ is polled
	Silent bool // the last send is unsignalled, and only a later completion can free it
}

// AHRequest is a request for an address handle.
type AHRequest struct {
	PD       command.Handle
	Attr     abi.AHAttr
	Ethernet bool
	GIDType  ib.GIDType // of the source GID, on Ethernet
}

// AH is an address handle.
type AH struct {
	Handle *command.Handle // nil if the kernel does not know of it
	Path   Path
}

// PinError is a failure of a command that pins this many bytes.
type PinError struct {
	Bytes int
	Err   error
}

func (e *PinError) Error() string { return e.Err.Error() }
func (e *PinError) Unwrap() error { return e.Err }
