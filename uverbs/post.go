package uverbs

import (
	"errors"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Work is any request for a send queue. An operation ignores the fields that it has no use for.
type Work struct {
	ID    uint64
	Op    Op
	Flags Flags

	// Buffers are gathered or scattered. An atomic takes one of 8 bytes, for
	// the old value; OpBind takes the one that the window exposes.
	Buffers []Buffer
	// Inline, unless nil, takes the place of Buffers in a send or write. It needs
	// no registration, and is the caller's again at once.
	Inline [][]byte
	Remote Remote      // writes, reads and atomics
	To     Destination // UD and SRD

	SRQ     uint32 // XRCSend: the SRQ.Number at the peer, whose PD the Remote must be of
	Imm     uint32 // OpSendImm and OpWriteImm
	Compare uint64 // OpCompareSwap
	Operand uint64 // the value to swap in or to add
	Key     uint32 // the key to invalidate, with OpSendInv or OpInvalidate
	Window  *MW    // OpBind; afterwards its Remote is what to give the peer
	Access  Access // OpBind
}

// Post posts any request. It is done with w when it returns. Like every post
// that is refused, a refused one rings the requests that More held back.
func (qp *QP) Post(w *Work) error {
	var r provider.Request
	r.ID, r.Op, r.Flags, r.Buffers, r.Inline = w.ID, w.Op, w.Flags, w.Buffers, w.Inline
	r.RemoteAddr, r.RemoteKey, r.Imm, r.Compare, r.Operand, r.Key = w.Remote.Addr, w.Remote.Key, w.Imm, w.Compare, w.Operand, w.Key
	r.SRQ = w.SRQ
	if w.To.AH != nil {
		r.Path, r.QPN, r.QKey = &w.To.AH.path.Path, w.To.QPN, w.To.QKey
	}
	if err := qp.check(w, r.Len()); err != nil {
		if ringErr := qp.Ring(); ringErr != nil {
			return ringErr
		}
		return qp.fail("post", err)
	}
	if w.Op != OpBind {
		return qp.submit(&r)
	}
	r.Key, r.Access = w.Window.Remote().Key, w.Access
	r.NewKey = nextKey(r.Key)
	err := qp.submit(&r)
	if err == nil {
		w.Window.bound(w.Buffers[0], r.NewKey)
	}
	return err
}

// check refuses what a provider cannot see to be wrong, since a provider gets only
// numbers: w's objects, and the length of its Remote.
func (qp *QP) check(w *Work, length uint64) error {
	switch {
	case qp.transport == XRCRecv:
		return errTargetPosts
	case w.To.AH != nil && w.To.AH.usableBy.Load() != qp.pd.id:
		return provider.Invalid("its address handle is closed, or of another PD")
	case w.Op.IsAtomic() && qp.dev.attrs.Atomics == AtomicsNone:
		return provider.Invalid("%w: the device has no atomics; send the operation to the memory's owner, and let it answer", errors.ErrUnsupported)
	case w.Op.HasRemote() && !w.Remote.holds(length):
		return &LimitError{
			What: "bytes in one " + w.Op.String(), Asked: int64(length), Limit: int64(w.Remote.Len),
			Err: ErrInvalidWork, Advice: "the request passes the end of its Remote",
		}
	case w.Op == OpBind && (w.Window == nil || w.Window.closed.Load()):
		return provider.Invalid("a bind needs an open window")
	case w.Op == OpBind && len(w.Buffers) == 1:
		return qp.pd.checkBind(w.Buffers[0])
	}
	return nil
}

// poster is the way into one of a provider's work queues.
type poster struct {
	// The lock is held across a post, which may be a call that names the queue's
	// handle. Only Close competes for it, and then waits for that call to end.
	sync.Mutex

	// What passes through an interface escapes to the heap. The provider therefore
	// gets a copy of each request, and the caller's slices stay on the stack.
	request provider.Request
	buffers []Buffer
	inline  [1][]byte
	path    provider.Path
}

func (p *poster) copyBuffers(buffers []Buffer) []Buffer {
	p.buffers = append(p.buffers[:0], buffers...)
	return p.buffers
}

func (p *poster) copyRequest(r *provider.Request) *provider.Request {
	p.request = provider.Request{Operands: r.Operands, Buffers: p.copyBuffers(r.Buffers)}
	if r.Inline != nil {
		p.inline[0] = p.inline[0][:0]
		for _, data := range r.Inline {
			p.inline[0] = append(p.inline[0], data...)
		}
		p.request.Inline = p.inline[:]
	}
	if r.Path != nil {
		p.path, p.request.Path = *r.Path, &p.path
	}
	return &p.request
}

// awaitPost returns when a post that is under way has ended.
func (p *poster) awaitPost() {
	p.Lock()
	defer p.Unlock()
}

func (qp *QP) submitToProvider(r *provider.Request) error {
	qp.sender.Lock()
	defer qp.sender.Unlock()
	if err := qp.whyNotSend(); err != nil {
		return qp.fail("post", err)
	}
	err := qp.service.Check(r, &qp.capacity)
	if err == nil && qp.service.Type == UD {
		err = qp.checkDatagram(r.Len())
	}
	if err == nil {
		err = qp.config.SendCQ.roomForPost()
	}
	if err == nil {
		err = qp.queue.Post(qp.sender.copyRequest(r))
	}
	if err != nil {
		if ringErr := qp.queue.Ring(); ringErr != nil {
			return qp.fail("ring", ringErr)
		}
	}
	return err
}

// checkDatagram refuses what rxe would drop, and report as sent.
func (qp *QP) checkDatagram(length uint64) error {
	if mtu := qp.Endpoint().MTU.Bytes(); mtu > 0 && length > uint64(mtu) {
		return &LimitError{What: "bytes in one datagram", Asked: int64(length), Limit: int64(mtu), Err: ErrInvalidWork}
	}
	return nil
}

func (qp *QP) ringProvider() error {
	qp.sender.Lock()
	defer qp.sender.Unlock()
	if err := qp.whyNotSend(); err != nil {
		return qp.fail("post", err)
	}
	return qp.fail("ring", qp.queue.Ring())
}

func (qp *QP) postRecv(id uint64, buffers []Buffer) error {
	qp.receiver.Lock()
	defer qp.receiver.Unlock()
	if err := qp.whyNotRecv(); err != nil {
		return qp.fail("post a receive", err)
	}
	if err := provider.CheckBuffers(buffers, qp.capacity.RecvBuffers); err != nil {
		return err
	}
	if qp.checksScatter() {
		if err := qp.pd.checkScatter(buffers); err != nil {
			return qp.fail("post a receive", err)
		}
	}
	if err := qp.config.RecvCQ.roomForPost(); err != nil {
		return err
	}
	return qp.queue.Recv(id, qp.receiver.copyBuffers(buffers))
}

func (s *SRQ) postRecv(id uint64, buffers []Buffer) error {
	s.receiver.Lock()
	defer s.receiver.Unlock()
	if s.closed {
		return s.fail("post a receive", closedError{kindSRQ})
	}
	if err := provider.CheckBuffers(buffers, s.Capacity().Buffers); err != nil {
		return err
	}
	if pd := s.scatteredTo.Load(); pd != nil {
		if err := pd.checkScatter(buffers); err != nil {
			return s.fail("post a receive", err)
		}
	}
	for cq := range s.cqs {
		if err := cq.roomForPost(); err != nil {
			return err
		}
	}
	return s.queue.Recv(id, s.receiver.copyBuffers(buffers))
}
