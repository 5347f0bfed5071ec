package uverbs

import "github.com/doorbell-rdma/doorbell/uverbs/work"

// The data path's own types are those of package work, which every provider shares.
type (
	// Buffer is a range of registered memory, from [MR.Slice].
	Buffer = work.Buffer
	// Receive is one request of a batch of receives.
	Receive = work.Receive
	// Flags change how a request is posted. With none, it is signalled and rung.
	Flags = work.Flags
	// Op is what a work request does.
	Op = work.Op
	// Status is the outcome of a work request. Its numbers and words are libibverbs'.
	Status = work.Status
	// CompletionFlags say what came with a received message.
	CompletionFlags = work.CompletionFlags
	// QPType is a queue pair's transport.
	QPType = work.Transport
	// Capacity is how much a queue pair holds.
	Capacity = work.Capacity
	// Access is what may be done to memory. Local reading is always allowed.
	Access = work.Access
)

// The types of queue pair.
const (
	RC = work.RC // reliable connection
	UC = work.UC // unreliable connection
	UD = work.UD // unreliable datagram

	SRD = work.SRD // EFA's reliable datagram, which keeps no order

	XRCSend = work.XRCSend // the sending end of an extended reliable connection
	XRCRecv = work.XRCRecv // its receiving end, from XRCDomain.CreateTarget
)

// The flags of a send.
const (
	More       = work.More       // hold the doorbell back for a later request, or QP.Ring
	Unsignaled = work.Unsignaled // make no completion unless the request fails
	Solicited  = work.Solicited  // wake a receiver that waits for solicited messages only
	Fence      = work.Fence      // start only after earlier reads and atomics have ended
)

// The access rights. RemoteWrite and RemoteAtomic imply LocalWrite.
const (
	LocalWrite             = work.LocalWrite
	RemoteWrite            = work.RemoteWrite
	RemoteRead             = work.RemoteRead
	RemoteAtomic           = work.RemoteAtomic
	BindWindows     Access = 1 << 4  // memory windows may be bound to the region
	RelaxedOrdering Access = 1 << 20 // the adapter may reorder its accesses, where that is faster
)

// The operations. The last two appear in completions only.
const (
	OpSend        = work.OpSend
	OpSendImm     = work.OpSendImm // send with an immediate
	OpSendInv     = work.OpSendInv // send, and invalidate a key at the peer
	OpWrite       = work.OpWrite
	OpWriteImm    = work.OpWriteImm // write with an immediate, which uses up a receive
	OpRead        = work.OpRead
	OpCompareSwap = work.OpCompareSwap
	OpFetchAdd    = work.OpFetchAdd
	OpBind        = work.OpBind       // bind a memory window
	OpInvalidate  = work.OpInvalidate // invalidate a local key
	OpRecv        = work.OpRecv       // a send arrived
	OpRecvWrite   = work.OpRecvWrite  // a write with an immediate arrived
)

// The completion flags.
const (
	HasGRH         = work.HasGRH // the first GRHSize bytes of a datagram's buffer hold its header
	HasImm         = work.HasImm
	HasInvalidated = work.HasInvalidated
)

// The statuses of a completion.
const (
	Success              = work.Success
	LocalLengthError     = work.LocalLengthError
	LocalQPError         = work.LocalQPError
	LocalProtectionError = work.LocalProtectionError
	Flushed              = work.Flushed
	BindError            = work.BindError
	BadResponse          = work.BadResponse
	LocalAccessError     = work.LocalAccessError
	RemoteInvalidRequest = work.RemoteInvalidRequest
	RemoteAccessError    = work.RemoteAccessError
	RemoteOperationError = work.RemoteOperationError
	RetryExceeded        = work.RetryExceeded
	RNRRetryExceeded     = work.RNRRetryExceeded
	RemoteAborted        = work.RemoteAborted
	FatalError           = work.FatalError
	ResponseTimeout      = work.ResponseTimeout
	GeneralError         = work.GeneralError

	RemoteInvalidRDRequest = work.RemoteInvalidRDRequest // SRD: the peer has no such QP
)

// GRHSize is the room for a header at the start of every UD receive buffer.
const GRHSize = 40
