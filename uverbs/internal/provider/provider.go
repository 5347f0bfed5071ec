// Package provider is what uverbs asks of the code for one kind of device.
//
// Only set-up goes through these interfaces. The data path calls the concrete
// queues, because arguments that pass through an interface escape to the heap.
package provider

import (
	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// Context creates the objects that differ between devices. It is safe for concurrent use.
type Context interface {
	CreateCQ(command.CQ) (CQ, error)
	CreateSRQ(command.SRQ) (SRQ, error)
	CreateQP(QPRequest) (QP, error)
	CreateAH(AHRequest) (AH, error)
	// Close releases the context's own mappings. All objects are gone by then.
	Close() error
}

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
	Depth() int
	Resize(depth int) error
	Arm(solicitedOnly bool) error
	// Notified is called for each completion event, on any goroutine.
	Notified()
}

// SRQ is a shared receive queue.
type SRQ interface {
	Object
	Capacity() (recvs, buffers int)
}

// QPRequest is a request for a queue pair.
type QPRequest struct {
	Tag            command.Tag
	PD             command.Handle
	SendCQ, RecvCQ CQ
	SRQ            SRQ // may be nil
	Transport      mlx.Transport
	Capacity       mlx.Capacity
}

// Command returns the core's part of the request, with the given capacity.
func (r *QPRequest) Command(c mlx.Capacity) *command.QP {
	request := &command.QP{
		Tag: r.Tag, PD: r.PD, SendCQ: r.SendCQ.Handle(), RecvCQ: r.RecvCQ.Handle(), Type: uint8(r.Transport),
		Cap: abi.QPCap{
			MaxSendWR: uint32(c.Sends), MaxRecvWR: uint32(c.Recvs),
			MaxSendSGE: uint32(c.SendBuffers), MaxRecvSGE: uint32(c.RecvBuffers), MaxInlineData: uint32(c.Inline),
		},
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
	Capacity() mlx.Capacity
	// Reset empties the queues, after the kernel has moved the QP to RESET.
	Reset()
	// Pending reports whether a receive or a signalled send has yet to complete.
	Pending() bool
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
	// AV is what a WQE says to use this path, in the provider's own form.
	AV mlx.AV
}

// PinError is a failure of a command that pins this many bytes.
type PinError struct {
	Bytes int
	Err   error
}

func (e *PinError) Error() string { return e.Err.Error() }
func (e *PinError) Unwrap() error { return e.Err }
