package work

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

// Completion is the end of one work request. Of a failed one only ID, QPN,
// Status and Vendor are set and, on mlx5 and EFA, Op.
type Completion struct {
	ID        uint64 // as posted
	Timestamp uint64 // in device ticks, if the CQ asked; see DeviceAttrs.Elapsed
	Len       uint32 // bytes received, read or fetched; a datagram's include GRHSize
	Imm       uint32 // with HasImm, the immediate; with HasInvalidated, the key
	QPN       ib.QPN
	SourceQPN ib.QPN // this and the next four describe a received datagram
	SourceLID ib.LID // on EFA, the adapter's number for the sender; see QP.ReplyAddress
	PKeyIndex uint16
	SL        ib.SL // zero on RoCE, as are SourceLID and PathBits
	PathBits  uint8
	Op        Op // rxe reports OpSendInv as OpSend
	Status    Status
	Flags     CompletionFlags
	Vendor    uint8 // the vendor's own code for a failure
}

// CompletionFlags say what came with a received message.
type CompletionFlags uint8

// The completion flags.
const (
	HasGRH CompletionFlags = 1 << iota
	HasImm
	HasInvalidated
)

// Status is the outcome of a work request, numbered as enum ibv_wc_status.
type Status uint8

// The statuses that adapters report.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalQPError         Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	BindError            Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
	RemoteAborted        Status = 16
	FatalError           Status = 19
	ResponseTimeout      Status = 20
	GeneralError         Status = 21

	RemoteInvalidRDRequest Status = 15 // SRD: the peer has no such QP
)

// statusNames are libibverbs' words, because those are what people search for.
var statusNames = map[Status]string{
	Success: "success", LocalLengthError: "local length error", LocalQPError: "local QP operation error",
	LocalProtectionError: "local protection error", Flushed: "Work Request Flushed Error",
	BindError: "memory management operation error", BadResponse: "bad response error",
	LocalAccessError: "local access error", RemoteInvalidRequest: "remote invalid request error",
	RemoteAccessError: "remote access error", RemoteOperationError: "remote operation error",
	RetryExceeded: "transport retry counter exceeded", RNRRetryExceeded: "RNR retry counter exceeded",
	RemoteAborted: "aborted error", FatalError: "fatal error", ResponseTimeout: "response timeout error",
	GeneralError: "general error", RemoteInvalidRDRequest: "remote invalid RD request",
}

func (s Status) String() string { return nameIn(statusNames, s) }

// Error lets errors.Is match a failed completion against its status.
func (s Status) Error() string { return s.String() }
