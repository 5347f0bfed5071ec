package mlx

// Completion is the end of one work request.
type Completion struct {
	ID        uint64 // as posted
	Timestamp uint64 // in ticks of the adapter's clock
	Len       uint32 // bytes received, read or fetched
	Imm       uint32 // with HasImm, the immediate; with HasInvalidated, the key
	QPN       uint32
	SourceQPN uint32 // this and the next four describe a received datagram
	SourceLID uint16
	PKeyIndex uint16
	SL        uint8
	PathBits  uint8
	Op        Op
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

	remoteInvalidRDRequest Status = 15 // no ConnectX reports it, but a dump of a work completion may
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
	GeneralError: "general error", remoteInvalidRDRequest: "remote invalid RD request",
}

func (s Status) String() string { return nameIn(statusNames, s) }

// Error lets errors.Is match a failed completion against its status.
func (s Status) Error() string { return s.String() }
