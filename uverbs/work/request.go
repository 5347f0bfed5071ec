package work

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

// Flags change how a request is posted. With none, it is signalled and rung.
type Flags uint8

// The flags.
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

// IsAtomic reports whether o is one of the 64-bit atomics.
func (o Op) IsAtomic() bool { return o == OpCompareSwap || o == OpFetchAdd }

// HasRemote reports whether o reads or writes a peer's memory.
func (o Op) HasRemote() bool { return o == OpWrite || o == OpWriteImm || o == OpRead || o.IsAtomic() }

// AtomicSize is the number of bytes that an atomic reads and writes.
const AtomicSize = 8

// Transport is a queue pair's kind of service, numbered as enum ibv_qp_type.
type Transport uint8

// The transports.
const (
	RC Transport = 2 // reliable connection
	UC Transport = 3 // unreliable connection
	UD Transport = 4 // unreliable datagram

	// The two ends of an extended reliable connection.
	XRCSend Transport = 9
	XRCRecv Transport = 10

	// SRD is EFA's scalable reliable datagram. Its number is that of any driver's own type.
	SRD Transport = 0xff
)

var transportNames = map[Transport]string{RC: "RC", UC: "UC", UD: "UD", XRCSend: "XRC send", XRCRecv: "XRC receive", SRD: "SRD"}

func (t Transport) String() string { return nameIn(transportNames, t) }

// Access is what may be done to memory, numbered as enum ibv_access_flags.
type Access uint32

// The access rights. Local reading is always allowed.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

// Capacity is how much a queue pair holds.
type Capacity struct {
	Sends, Recvs             int // outstanding requests
	SendBuffers, RecvBuffers int // buffers in one request
	Inline                   int // bytes of inline data in one request
}
