package mlx

// Buffer is a range of registered memory: one scatter/gather entry.
type Buffer struct {
	Addr uint64
	Len  uint32
	Key  uint32 // the region's local key
}

// Receive is one request of a batch of receives.
type Receive struct {
	ID     uint64
	Buffer Buffer
}

// Remote is a place in a peer's memory.
type Remote struct {
	Addr uint64
	Key  uint32
}

// Flags change how a request is posted. With none, it is signalled and rung.
type Flags uint8

// The flags. Three of them have the values of their bits in the control segment.
const (
	More       Flags = 0x01 // hold the doorbell back for a later request, or Ring
	Solicited  Flags = 0x02 // wake a receiver that waits for solicited messages only
	Unsignaled Flags = 0x08 // make no completion unless the request fails
	Fence      Flags = 0x80 // start only after earlier reads and atomics have ended
)

// Op is what a work request does.
type Op uint8

// The operations. The last two appear in completions only.
const (
	OpSend        Op = iota + 1
	OpSendImm        // send with an immediate
	OpSendInv        // send, and invalidate a key at the peer
	OpWrite          // RDMA WRITE
	OpWriteImm       // RDMA WRITE with an immediate, which uses up a receive
	OpRead           // RDMA READ
	OpCompareSwap    // 64-bit atomic
	OpFetchAdd       // 64-bit atomic
	OpBind           // bind a type 2 memory window
	OpInvalidate     // invalidate a local key
	OpRecv           // a send arrived
	OpRecvWrite      // an RDMA WRITE with an immediate arrived
)

var opNames = map[Op]string{
	0: "request", OpSend: "send", OpSendImm: "send with immediate", OpSendInv: "send with invalidate",
	OpWrite: "RDMA write", OpWriteImm: "RDMA write with immediate", OpRead: "RDMA read",
	OpCompareSwap: "compare-and-swap", OpFetchAdd: "fetch-and-add", OpBind: "window bind",
	OpInvalidate: "local invalidate", OpRecv: "receive", OpRecvWrite: "receive of an RDMA write",
}

func (o Op) String() string { return nameIn(opNames, o) }

// Transport is a queue pair's kind of service, numbered as enum ibv_qp_type.
type Transport uint8

// The transports.
const (
	RC      Transport = 2 // reliable connection
	UC      Transport = 3 // unreliable connection
	UD      Transport = 4 // unreliable datagram
	XRCSend Transport = 9 // the sending end of an extended reliable connection
)

var transportNames = map[Transport]string{RC: "RC", UC: "UC", UD: "UD", XRCSend: "XRC send"}

func (t Transport) String() string { return nameIn(transportNames, t) }

// supports reports whether a send queue of this transport can post op.
func (t Transport) supports(op Op) bool {
	switch op {
	case OpSend, OpSendImm:
		return true
	case OpWrite, OpWriteImm:
		return t != UD
	case OpBind, OpInvalidate:
		return t == RC || t == UC
	case OpSendInv, OpRead, OpCompareSwap, OpFetchAdd:
		return t == RC || t == XRCSend
	}
	return false
}

// Access is what may be done to memory, numbered as enum ibv_access_flags.
type Access uint32

// The access rights. Local reading is always allowed.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

// Work is any request for a send queue. An operation ignores the fields that
// it has no use for.
type Work struct {
	ID    uint64
	Op    Op
	Flags Flags

	Buffers []Buffer // for OpBind, the one range that the window exposes
	Inline  [][]byte // unless nil, copied into the WQE in place of Buffers
	Remote  Remote   // writes, reads and atomics
	To      Datagram // UD

	SRQ     uint32 // XRCSend: the number of the peer's SRQ
	Imm     uint32
	Compare uint64 // OpCompareSwap
	Operand uint64 // the value to swap in or to add

	Key    uint32 // the key to invalidate, or the present key of the window to bind
	NewKey uint32 // OpBind
	Access Access // OpBind
}

// Datagram is where a UD send goes.
type Datagram struct {
	AV   *AV
	QPN  uint32
	QKey uint32
}
