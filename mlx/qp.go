package mlx

import "sync/atomic"

// QPConfig is the memory and the numbers of a queue pair that the kernel has created.
type QPConfig struct {
	Layout    QPLayout
	Memory    []byte // Layout.Size() bytes
	Record    *[RecordSize]byte
	Register  Register
	Number    uint32
	UserIndex uint32 // from Directory.Reserve
	Ethernet  bool   // its CQEs hold no LID or SL

	SendCQ, RecvCQ *CQ
	SRQ            *SRQ // may be nil

	Locate     Locator     // needed if the QP was created with scatter-to-CQE
	Trace      func(Event) // may be nil
	RecvPosted func()      // may be nil; called after the receive record has moved
}

// QP is the two work queues of a queue pair.
type QP struct {
	Send SendQueue
	Recv RecvQueue

	user     uint32 // the user index, or noUser once retired
	number   uint32
	datagram bool
	ofSRQ    bool        // it stands for an XRC SRQ in the directory, and has no queues
	returns  *returnLane // where the poller hands back SRQ entries; nil without an SRQ
	config   QPConfig

	failedSend, failedRecv atomic.Pointer[failure] // for FlightRecord
}

// NewQP starts empty queues in the given memory, and enters them in the
// directory of their CQs. It panics if the memory does not fit the layout.
func NewQP(c QPConfig) *QP {
	qp := &QP{config: c, user: c.UserIndex, number: c.Number, datagram: c.Layout.Transport == UD}
	storeRelease(word(c.Record[:4]), 0)
	storeRelease(word(c.Record[4:]), 0)
	qp.Send.init(&qp.config)
	qp.Recv.init(&qp.config)
	if c.SRQ != nil {
		qp.returns = c.RecvCQ.laneTo(c.SRQ)
	}
	c.SendCQ.directory.set(c.UserIndex, qp)
	return qp
}

// Config returns what the queue pair was made from, for code that writes the rings itself.
func (qp *QP) Config() QPConfig { return qp.config }

// Outstanding reports which requests have yet to be polled: receives, signalled
// sends, and unsignalled sends after the last of those. Any goroutine may call
// it, though a post that is under way may be missed.
//
//go:norace
func (qp *QP) Outstanding() (recvs, signaled, unsignaled bool) {
	s := &qp.Send
	tail := atomic.LoadUint32(&s.tail)
	return qp.Recv.head != atomic.LoadUint32(&qp.Recv.tail), s.signaled-tail-1 < s.head-tail, s.head != tail && s.head != s.signaled
}

// Retire takes the queues out of use once the kernel has destroyed or reset the
// queue pair. Its completions that were not polled are dropped. Other goroutines
// may be polling meanwhile: nothing in a CQ is edited.
func (qp *QP) Retire() {
	c := &qp.config
	c.SendCQ.disown(qp)
	if c.RecvCQ != c.SendCQ {
		c.RecvCQ.disown(qp)
	}
	atomic.StoreUint32(&qp.user, noUser)
	c.SendCQ.directory.set(c.UserIndex, nil)
}
