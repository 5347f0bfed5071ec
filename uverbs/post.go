package uverbs

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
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
	To     Destination // UD

	Imm     uint32 // OpSendImm and OpWriteImm
	Compare uint64 // OpCompareSwap
	Operand uint64 // the value to swap in or to add
	Key     uint32 // the key to invalidate, with OpSendInv or OpInvalidate
	Window  *MW    // OpBind; afterwards its Remote is what to give the peer
	Access  Access // OpBind
}

// Recv posts a receive. On UD the first [GRHSize] bytes are for the header.
func (qp *QP) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.recvs.Load(); q != nil {
			return q.Recv(id, buffers...)
		}
		return qp.recvIndirectly(id, buffers)
	})
}

// RecvBatch posts receives of one buffer each, faster than as many calls of
// Recv. It returns how many it posted, and why it stopped if that was not all.
func (qp *QP) RecvBatch(batch []Receive) (int, error) {
	if q := qp.recvs.Load(); q != nil {
		return q.RecvBatch(batch)
	}
	for i := range batch {
		if err := qp.Recv(batch[i].ID, batch[i].Buffer); err != nil {
			return i, err
		}
	}
	return len(batch), nil
}

// Send posts a SEND on a connected QP. With no buffers, the message is empty.
func (qp *QP) Send(id uint64, flags Flags, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return q.Send(id, flags, buffers...)
		}
		return qp.post(&mlx.Work{ID: id, Op: OpSend, Flags: flags, Buffers: buffers})
	})
}

// SendInline posts a SEND whose data is copied at once, and needs no registration.
func (qp *QP) SendInline(id uint64, flags Flags, data ...[]byte) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return q.SendInline(id, flags, data...)
		}
		return qp.post(&mlx.Work{ID: id, Op: OpSend, Flags: flags, Inline: data})
	})
}

// SendTo posts a datagram, of at most the path's MTU.
func (qp *QP) SendTo(id uint64, flags Flags, to Destination, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil && to.AH != nil && to.AH.usableBy.Load() == qp.pd.id {
			return q.SendTo(id, flags, to.datagram(), buffers...)
		}
		return qp.Post(&Work{ID: id, Op: OpSend, Flags: flags, To: to, Buffers: buffers})
	})
}

// Write posts an RDMA WRITE of the buffers to the peer's memory.
func (qp *QP) Write(id uint64, flags Flags, to Remote, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return q.Write(id, flags, to.place(), buffers...)
		}
		return qp.post(&mlx.Work{ID: id, Op: OpWrite, Flags: flags, Remote: to.place(), Buffers: buffers})
	})
}

// Read posts an RDMA READ of the peer's memory into the buffers.
func (qp *QP) Read(id uint64, flags Flags, from Remote, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return q.Read(id, flags, from.place(), buffers...)
		}
		return qp.post(&mlx.Work{ID: id, Op: OpRead, Flags: flags, Remote: from.place(), Buffers: buffers})
	})
}

func (r Remote) place() mlx.Remote { return mlx.Remote{Addr: r.Addr, Key: r.Key} }

// Post posts any request. It is done with w when it returns. Like every post
// that is refused, a refused one rings the requests that More held back.
func (qp *QP) Post(w *Work) error {
	work := mlx.Work{
		ID: w.ID, Op: w.Op, Flags: w.Flags, Buffers: w.Buffers, Inline: w.Inline, Remote: w.Remote.place(),
		Imm: w.Imm, Compare: w.Compare, Operand: w.Operand, Key: w.Key, Access: w.Access,
	}
	if ah := w.To.AH; ah != nil {
		if ah.usableBy.Load() != qp.pd.id {
			return qp.refuse("its address handle is closed, or of another PD")
		}
		work.To = w.To.datagram()
	}
	if w.Op != OpBind {
		return qp.post(&work)
	}
	if w.Window == nil || w.Window.closed.Load() {
		return qp.refuse("a bind needs an open window")
	}
	work.Key = w.Window.Remote().Key
	work.NewKey = nextKey(work.Key)
	err := qp.post(&work)
	if err == nil {
		w.Window.bound(w.Buffers[0], work.NewKey)
	}
	return err
}

func (qp *QP) refuse(why string) error {
	if err := qp.Ring(); err != nil {
		return err
	}
	return qp.fail("post", fmt.Errorf("%w: %s", ErrInvalidWork, why))
}

// Ring rings one doorbell for all the requests that More held back.
func (qp *QP) Ring() error {
	if q := qp.sends.Load(); q != nil {
		q.Ring()
		return nil
	}
	return qp.post(nil)
}

// post posts w, or for nil only rings.
func (qp *QP) post(w *mlx.Work) error {
	if q := qp.sends.Load(); q != nil && w != nil {
		return q.Post(w)
	}
	if err := qp.whyNotSend(); err != nil {
		return qp.fail("post", err)
	}
	queue, ok := qp.queue.(*rxe.QP)
	if !ok { // the state is changing under the caller
		return qp.fail("post", ErrNotReady)
	}
	// rxe's doorbell is a call that names the QP's handle.
	if err := qp.dev.hold(&qp.object); err != nil {
		return qp.fail("post", err)
	}
	defer qp.dev.unhold(&qp.object)
	if w == nil {
		return qp.fail("ring", queue.Ring())
	}
	return queue.Post(w)
}

func (qp *QP) recvIndirectly(id uint64, buffers []Buffer) error {
	err := qp.whyNotRecv()
	if queue, ok := qp.queue.(*rxe.QP); ok && err == nil {
		return queue.Recv(id, buffers)
	} else if err == nil {
		err = ErrNotReady
	}
	return qp.fail("post a receive", err)
}

func (qp *QP) whyNotSend() error {
	switch state := qp.state.Load(); {
	case state == stateClosed:
		return closedError{kindQP}
	case QPState(state) < QPReadyToSend:
		return fmt.Errorf("%w: it is in %v; Connect it first", ErrNotReady, QPState(state))
	}
	return nil
}

func (qp *QP) whyNotRecv() error {
	switch state := qp.state.Load(); {
	case state == stateClosed:
		return closedError{kindQP}
	case qp.config.SRQ != nil:
		return fmt.Errorf("%w: the QP receives through its SRQ", ErrInvalidWork)
	case QPState(state) == QPReset:
		return fmt.Errorf("%w: it is in %v", ErrNotReady, QPReset)
	}
	return nil
}
