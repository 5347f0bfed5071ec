package provider

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Request is any request for a send queue. An operation ignores the fields that it has no use for.
type Request struct {
	Operands
	Buffers []work.Buffer // for OpBind, the one range that the window exposes
	Inline  [][]byte      // unless nil, copied at once in place of Buffers
	Path    *Path         // of a datagram; otherwise nil
}

// Operands are the parts of a Request that hold no pointer.
type Operands struct {
	ID    uint64
	Op    work.Op
	Flags work.Flags

	RemoteAddr uint64 // writes, reads and atomics
	RemoteKey  uint32
	QPN        ib.QPN // datagrams
	QKey       ib.QKey

	Imm     uint32
	Compare uint64 // OpCompareSwap
	Operand uint64 // the value to swap in or to add

	Key    uint32      // the key to invalidate, or the present key of the window to bind
	NewKey uint32      // OpBind
	Access work.Access // OpBind
	SRQ    uint32      // XRC
}

// Path is how a request names an address handle. Only the provider that made it can read it.
type Path [48]byte

// Len returns the number of bytes that the request moves.
func (r *Request) Len() (n uint64) {
	if r.Op.IsAtomic() {
		return work.AtomicSize
	}
	for i := range r.Buffers {
		n += uint64(r.Buffers[i].Len)
	}
	for _, data := range r.Inline {
		n += uint64(len(data))
	}
	return n
}

// Service is a type of queue pair that a provider offers.
// Sizes and limits that it leaves zero are those that the kernel reports of every device.
type Service struct {
	work.Service
	RNRRetries     bool // a datagram service takes that attribute on its move to RTS
	RefusesInError bool // a QP in the error state takes no request, where others flush it
}

// The services of the InfiniBand specification.
var (
	UD = Service{Service: work.Service{Type: work.UD, Ops: []work.Op{work.OpSend, work.OpSendImm}, Datagram: true, Ordered: true, Header: 40}}
	UC = connected(work.UC, slices.Concat(UD.Ops, []work.Op{work.OpWrite, work.OpWriteImm, work.OpBind, work.OpInvalidate}))
	RC = connected(work.RC, slices.Concat(UC.Ops, []work.Op{work.OpSendInv, work.OpRead, work.OpCompareSwap, work.OpFetchAdd}))

	// A window is bound to one queue pair, and none can serve both ends of XRC.
	XRCSend = connected(work.XRCSend, slices.DeleteFunc(slices.Clone(RC.Ops), func(op work.Op) bool { return op == work.OpBind || op == work.OpInvalidate }))
	XRCRecv = connected(work.XRCRecv, nil)
)

func connected(t work.Transport, ops []work.Op) Service {
	return Service{Service: work.Service{Type: t, Ops: ops, Reliable: t != work.UC, Ordered: true}}
}

// maxBufferLen is the longest buffer that any provider takes.
const maxBufferLen = 1<<31 - 1

// Check returns why a queue pair of this service and capacity could never carry r out, or nil.
func (s *Service) Check(r *Request, capacity *work.Capacity) error {
	switch {
	case r.Op == 0:
		return Invalid("it has no Op")
	case !slices.Contains(s.Ops, r.Op):
		return s.lacks(r.Op)
	case !s.Ordered && r.Flags&(work.Unsignaled|work.Fence) != 0:
		return Invalid("%v keeps no order on this device, so a request takes neither Unsignaled nor Fence; wait for each completion", s.Type)
	case s.Datagram && r.Path == nil && s.MaxRDMA > 0:
		return Invalid("%v needs a destination; use SendTo, WriteTo or ReadFrom", s.Type)
	case s.Datagram && r.Path == nil:
		return Invalid("a datagram needs a destination; use SendTo")
	case !s.Datagram && r.Path != nil:
		return Invalid("%v sends to its peer, and takes no destination", s.Type)
	case (s.Type == work.XRCSend) != (r.SRQ != 0):
		return Invalid("a request names one of the peer's SRQs on XRC, and only there; this one on %v has %#x", s.Type, r.SRQ)
	case r.Op == work.OpBind && (len(r.Buffers) != 1 || r.Buffers[0].Len == 0 || r.Buffers[0].Len > maxBufferLen):
		return Invalid("a window is bound to one buffer of 1 byte to 2 GiB")
	case r.Op == work.OpBind, r.Op == work.OpInvalidate:
		return nil
	case r.Op.IsAtomic() && (len(r.Buffers) != 1 || r.Buffers[0].Len < work.AtomicSize):
		return Invalid("%v needs one buffer of 8 bytes for the old value", r.Op)
	case r.Inline == nil:
		return CheckBuffers(r.Buffers, capacity.SendBuffers)
	case r.Op == work.OpRead || r.Op.IsAtomic():
		return Invalid("%v takes no inline data", r.Op)
	case len(r.Buffers) > 0:
		return Invalid("both buffers and inline data")
	case r.Len() > uint64(capacity.Inline):
		return &work.LimitError{What: "inline bytes", Asked: int64(r.Len()), Limit: int64(capacity.Inline), Err: work.ErrInlineTooLong}
	}
	return nil
}

func (s *Service) lacks(op work.Op) error {
	if s.Type == work.SRD && op.HasRemote() {
		return Invalid("%w: this generation of EFA has no %v; use a send", errors.ErrUnsupported, op)
	}
	return Invalid("%v has no %v", s.Type, op)
}

// CheckBuffers returns why a request that takes up to limit buffers would refuse these, or nil.
func CheckBuffers(buffers []work.Buffer, limit int) error {
	if len(buffers) > limit {
		return &work.LimitError{What: "buffers in one request", Asked: int64(len(buffers)), Limit: int64(limit), Err: work.ErrTooManyBuffers}
	}
	if i := slices.IndexFunc(buffers, func(b work.Buffer) bool { return b.Len > maxBufferLen }); i >= 0 {
		return &work.LimitError{What: "bytes in one buffer", Asked: int64(buffers[i].Len), Limit: maxBufferLen, Err: work.ErrInvalidWork}
	}
	return nil
}

// Invalid returns an error that matches [work.ErrInvalidWork].
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", work.ErrInvalidWork, fmt.Errorf(format, args...))
}

// QueueFull returns the error of a queue that holds that many requests. A queue makes it once.
func QueueFull(what string, depth int) error {
	return &work.LimitError{What: "outstanding " + what, Asked: int64(depth + 1), Limit: int64(depth), Err: work.ErrQueueFull}
}
