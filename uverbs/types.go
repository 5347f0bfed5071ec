package uverbs

import "github.com/doorbell-rdma/doorbell/mlx"

// The data path's own types are those of package mlx, so that nothing is converted on the way.
type (
	// Buffer is a range of registered memory, from [MR.Slice].
	Buffer = mlx.Buffer
	// Receive is one request of a batch of receives.
	Receive = mlx.Receive
	// Flags change how a request is posted. With none, it is signalled and rung.
	Flags = mlx.Flags
	// Op is what a work request does.
	Op = mlx.Op
	// Status is the outcome of a work request. Its numbers and words are libibverbs'.
	Status = mlx.Status
	// CompletionFlags say what came with a received message.
	CompletionFlags = mlx.CompletionFlags
	// QPType is a queue pair's transport.
	QPType = mlx.Transport
	// Capacity is how much a queue pair holds.
	Capacity = mlx.Capacity
	// Access is what may be done to memory. Local reading is always allowed.
	Access = mlx.Access
)

// The types of queue pair.
const (
	RC = mlx.RC // reliable connection
	UC = mlx.UC // unreliable connection
	UD = mlx.UD // unreliable datagram
)

// The flags of a send.
const (
	More       = mlx.More       // hold the doorbell back for a later request, or QP.Ring
	Unsignaled = mlx.Unsignaled // make no completion unless the request fails
	Solicited  = mlx.Solicited  // wake a receiver that waits for solicited messages only
	Fence      = mlx.Fence      // start only after earlier reads and atomics have ended
)

// The access rights. RemoteWrite and RemoteAtomic imply LocalWrite.
const (
	LocalWrite             = mlx.LocalWrite
	RemoteWrite            = mlx.RemoteWrite
	RemoteRead             = mlx.RemoteRead
	RemoteAtomic           = mlx.RemoteAtomic
	BindWindows     Access = 1 << 4  // memory windows may be bound to the region
	RelaxedOrdering Access = 1 << 20 // the adapter may reorder its accesses, where that is faster
)

// The operations. The last two appear in completions only.
const (
	OpSend        = mlx.OpSend
	OpSendImm     = mlx.OpSendImm // send with an immediate
	OpSendInv     = mlx.OpSendInv // send, and invalidate a key at the peer
	OpWrite       = mlx.OpWrite
	OpWriteImm    = mlx.OpWriteImm // write with an immediate, which uses up a receive
	OpRead        = mlx.OpRead
	OpCompareSwap = mlx.OpCompareSwap
	OpFetchAdd    = mlx.OpFetchAdd
	OpBind        = mlx.OpBind       // bind a memory window
	OpInvalidate  = mlx.OpInvalidate // invalidate a local key
	OpRecv        = mlx.OpRecv       // a send arrived
	OpRecvWrite   = mlx.OpRecvWrite  // a write with an immediate arrived
)

// The completion flags.
const (
	HasGRH         = mlx.HasGRH // the first GRHSize bytes of a datagram's buffer hold its header
	HasImm         = mlx.HasImm
	HasInvalidated = mlx.HasInvalidated
)

// The statuses of a completion.
const (
	Success              = mlx.Success
	LocalLengthError     = mlx.LocalLengthError
	LocalQPError         = mlx.LocalQPError
	LocalProtectionError = mlx.LocalProtectionError
	Flushed              = mlx.Flushed
	BindError            = mlx.BindError
	BadResponse          = mlx.BadResponse
	LocalAccessError     = mlx.LocalAccessError
	RemoteInvalidRequest = mlx.RemoteInvalidRequest
	RemoteAccessError    = mlx.RemoteAccessError
	RemoteOperationError = mlx.RemoteOperationError
	RetryExceeded        = mlx.RetryExceeded
	RNRRetryExceeded     = mlx.RNRRetryExceeded
	RemoteAborted        = mlx.RemoteAborted
	FatalError           = mlx.FatalError
	ResponseTimeout      = mlx.ResponseTimeout
	GeneralError         = mlx.GeneralError
)

// GRHSize is the room for a header at the start of every UD receive buffer.
const GRHSize = 40
