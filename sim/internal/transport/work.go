package transport

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Operation is what a work request does.
type Operation uint8

// The operations.
const (
	Local Operation = iota // sends nothing; the card carries it out
	Send
	Write
	Read
	CompareSwap
	FetchAdd
)

// awaitsData reports whether the response carries data, and so cannot be
// replaced by a later acknowledgement.
func (o Operation) awaitsData() bool { return o >= Read }

// Extra is what travels with the last packet of a send or write.
type Extra uint8

// The extras.
const (
	Immediate Extra = iota + 1
	Invalidate
)

// Status is how a work request ended.
type Status uint8

// The statuses, numbered as in verbs.
const (
	Success              Status = abi.WCSuccess
	LocalLength          Status = abi.WCLocLenErr
	LocalOperation       Status = abi.WCLocQPOpErr
	LocalProtection      Status = abi.WCLocProtErr
	Flushed              Status = abi.WCWRFlushErr
	BindFailed           Status = abi.WCMWBindErr
	BadResponse          Status = abi.WCBadRespErr
	LocalAccess          Status = abi.WCLocAccessErr
	RemoteInvalidRequest Status = abi.WCRemInvReqErr
	RemoteAccess         Status = abi.WCRemAccessErr
	RemoteOperation      Status = abi.WCRemOpErr
	RetryExceeded        Status = abi.WCRetryExcErr
	RNRRetryExceeded     Status = abi.WCRNRRetryExcErr
)

// Access is a set of rights to memory. Reading locally needs none.
type Access uint8

// The rights, numbered as in verbs.
const (
	LocalWrite   Access = abi.AccessLocalWrite
	RemoteWrite  Access = abi.AccessRemoteWrite
	RemoteRead   Access = abi.AccessRemoteRead
	RemoteAtomic Access = abi.AccessRemoteAtomic
	Bind         Access = abi.AccessMWBind
)

// Segment is a range of memory, named by a key.
type Segment struct {
	Address uint64
	Length  uint32
	Key     uint32
}

// Span is where a segment's key and address lead.
type Span struct {
	Memory memory.Region
	Offset uint64
}

// Request is a send work request.
type Request struct {
	Work
	// Segments is the local memory. Data is the inline bytes that a send or write
	// starts with, or a response that is to go into the completion.
	Segments []Segment
	Data     []byte
	// WQE is the card's own copy of a Local request.
	WQE []byte
	// Loan is the packets that carry the memory of Segments itself.
	Loan wire.Loan

	oneSegment [1]Segment // spares most requests a second object
}

// Work is the part of a [Request] that starts afresh when it is reused.
type Work struct {
	Operation Operation
	Signaled  bool
	Solicited bool
	Fenced    bool
	// ResponseInline keeps a read's or atomic's response in Data.
	ResponseInline bool
	// Status is a failure that was found before the request's turn to complete.
	Status Status

	// Opcode and Index are the card's, for the completion.
	Opcode uint8
	Index  uint16

	Length           uint64
	Extra            Extra
	ExtraValue       uint32
	Remote           Segment // without a length
	SwapAdd, Compare uint64

	SRQ uint32 // at the peer, with XRC

	// A datagram's destination.
	Path    Path
	DestQPN ib.QPN
	QKey    ib.QKey

	next    *Request
	begun   bool
	first   ib.PSN
	packets int
}

func (r *Request) end() ib.PSN { return r.first.Add(r.packets) }

// Receive is a receive work request.
type Receive struct {
	Index    uint16
	Segments []Segment
	Length   uint64
}

// Pool recycles the work requests of an adapter's queue pairs, so that an idle
// one holds none and a busy one allocates none.
type Pool struct {
	requests *Request
	receives []*Receive

	routeHeader [routeHeaderSize]byte // on the stack it would escape
}

func (p *Pool) request() *Request {
	r := p.requests
	if r == nil {
		r = new(Request)
		r.Segments = r.oneSegment[:0]
		return r
	}
	p.requests = r.next
	r.Work, r.Segments, r.Data = Work{}, r.Segments[:0], r.Data[:0]
	return r
}

func (p *Pool) putRequest(r *Request) { r.next, p.requests = p.requests, r }

func (p *Pool) receive() *Receive {
	last := len(p.receives) - 1
	if last < 0 {
		return new(Receive)
	}
	r := p.receives[last]
	p.receives = p.receives[:last]
	r.Segments, r.Length = r.Segments[:0], 0
	return r
}

func (p *Pool) putReceive(r *Receive) { p.receives = append(p.receives, r) }

// translate checks an access, and reports why it is refused.
func (q *QP) translate(s Segment, need Access, responder bool) (Span, bool) {
	span, cause := q.card.Translate(s, need, responder)
	if cause != 0 {
		q.reportAccess(cause, s, need, responder)
	}
	return span, cause == 0
}

func (q *QP) reportAccess(cause incident.Cause, s Segment, need Access, responder bool) {
	q.report(incident.Incident{
		Cause: cause, Responder: responder, Key: s.Key, Address: s.Address, Length: uint64(s.Length), Want: uint64(need),
	})
}

// access copies between data and one segment: into it if need is a right to
// write, and otherwise out of it.
func (q *QP) access(s Segment, need Access, data []byte, responder bool) bool {
	s.Length = uint32(len(data))
	span, ok := q.translate(s, need, responder)
	if !ok {
		return false
	}
	var err error
	if need&(LocalWrite|RemoteWrite) != 0 {
		err = span.Memory.Write(span.Offset, data)
	} else {
		err = span.Memory.Read(span.Offset, data)
	}
	if err != nil {
		q.reportAccess(incident.MemoryGone, s, need, responder)
	}
	return err == nil
}

// writable reports whether a receive's first bytes pass the checks of their keys.
// A card may check none for a message that it hands over in the completion. Here
// a bad buffer fails whatever the message's length, so that a test finds it.
func (q *QP) writable(segments []Segment, length uint32) bool {
	for _, s := range segments {
		s.Length = min(s.Length, length)
		if _, cause := q.card.Translate(s, LocalWrite, true); cause != 0 {
			return false
		}
		if length -= s.Length; length == 0 {
			break
		}
	}
	return true
}

// transfer gathers data from, or with LocalWrite scatters it to, a list of
// segments, starting at an offset into their concatenation.
func (q *QP) transfer(segments []Segment, offset uint64, need Access, data []byte, responder bool) bool {
	for i := 0; len(data) > 0; i++ {
		s := segments[i]
		if offset >= uint64(s.Length) {
			offset -= uint64(s.Length)
			continue
		}
		n := min(uint64(s.Length)-offset, uint64(len(data)))
		s.Address += offset
		if !q.access(s, need, data[:n], responder) {
			return false
		}
		offset, data = 0, data[n:]
	}
	return true
}
