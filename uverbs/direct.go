package uverbs

import (
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/efa"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// This file is the one place that knows a provider. A call through an interface
// costs more than a whole post, so each queue holds a pointer to its ring. On mlx5
// the common calls are compiled into their callers, and on EFA they are one call away.
//
// A pointer is nil on other devices, and whenever a call needs more than the ring.
// The call then takes the general path in post.go or cq_poll.go, which every provider shares.
type (
	directQP struct {
		sends    atomic.Pointer[mlx.SendQueue]
		recvs    atomic.Pointer[mlx.RecvQueue]
		efaSends atomic.Pointer[efa.SendQueue]
		efaRecvs atomic.Pointer[efa.RecvQueue]
	}
	directSRQ = atomic.Pointer[mlx.SRQ]
	directCQ  struct {
		mlx atomic.Pointer[mlx.CQ]
		efa atomic.Pointer[efa.CQ]
	}
)

const maxScatter = mlx.MaxScatter

// inlined returns f(), and lets a post be compiled into its caller: see mlx's function of this name.
func inlined(f func() error) error { return f() }

// Send posts a SEND on a connected QP. With no buffers, the message is empty.
func (qp *QP) Send(id uint64, flags Flags, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return mlx5.Neutral(q.Send(id, mlx.Flags(flags), mlx5.Buffers(buffers)...))
		}
		return qp.Post(&Work{ID: id, Op: OpSend, Flags: flags, Buffers: buffers})
	})
}

// SendInline posts a SEND whose data is copied at once, and needs no registration.
func (qp *QP) SendInline(id uint64, flags Flags, data ...[]byte) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil {
			return mlx5.Neutral(q.SendInline(id, mlx.Flags(flags), data...))
		}
		return qp.Post(&Work{ID: id, Op: OpSend, Flags: flags, Inline: data})
	})
}

// SendTo posts a datagram, of at most [Service]'s MaxSend bytes. On UD that is the path's MTU.
func (qp *QP) SendTo(id uint64, flags Flags, to Destination, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil && to.AH != nil && to.AH.usableBy.Load() == qp.pd.id {
			datagram := mlx.Datagram{AV: (*mlx.AV)(&to.AH.path.Path), QPN: uint32(to.QPN), QKey: uint32(to.QKey)}
			return mlx5.Neutral(q.SendTo(id, mlx.Flags(flags), datagram, mlx5.Buffers(buffers)...))
		}
		return qp.sendTo(id, flags, to, buffers)
	})
}

func (qp *QP) sendTo(id uint64, flags Flags, to Destination, buffers []Buffer) error {
	if q := qp.efaSends.Load(); q != nil && len(buffers) == 1 && qp.reaches(to) && q.Takes(OpSend, flags, to.QPN, buffers[0].Len) {
		q.Send(id, flags, efaPeer(to), buffers[0])
		return nil
	}
	return qp.Post(&Work{ID: id, Op: OpSend, Flags: flags, To: to, Buffers: buffers})
}

// SendInlineTo is SendTo for data that is copied at once, and needs no registration.
func (qp *QP) SendInlineTo(id uint64, flags Flags, to Destination, data []byte) error {
	if q := qp.efaSends.Load(); q != nil && qp.reaches(to) && q.TakesInline(flags, to.QPN, len(data)) {
		q.SendInline(id, flags, efaPeer(to), data)
		return nil
	}
	return qp.Post(&Work{ID: id, Op: OpSend, Flags: flags, To: to, Inline: [][]byte{data}})
}

func (qp *QP) reaches(to Destination) bool { return to.AH != nil && to.AH.usableBy.Load() == qp.pd.id }

func efaPeer(to Destination) efa.Peer {
	return efa.Peer{Path: &to.AH.path.Path, QPN: to.QPN, QKey: to.QKey}
}

// Write posts an RDMA WRITE of the buffers to the peer's memory.
func (qp *QP) Write(id uint64, flags Flags, to Remote, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil && len(buffers) == 1 && to.holds(uint64(buffers[0].Len)) {
			return mlx5.Neutral(q.Write(id, mlx.Flags(flags), mlx.Remote{Addr: to.Addr, Key: to.Key}, mlx5.Buffers(buffers)...))
		}
		return qp.Post(&Work{ID: id, Op: OpWrite, Flags: flags, Remote: to, Buffers: buffers})
	})
}

// Read posts an RDMA READ of the peer's memory into the buffers.
func (qp *QP) Read(id uint64, flags Flags, from Remote, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.sends.Load(); q != nil && len(buffers) == 1 && from.holds(uint64(buffers[0].Len)) {
			return mlx5.Neutral(q.Read(id, mlx.Flags(flags), mlx.Remote{Addr: from.Addr, Key: from.Key}, mlx5.Buffers(buffers)...))
		}
		return qp.Post(&Work{ID: id, Op: OpRead, Flags: flags, Remote: from, Buffers: buffers})
	})
}

// WriteTo is Write for SRD, where each request names its peer. That peer must have
// a Destination for this end too. On a connected QP, peer is zero.
func (qp *QP) WriteTo(id uint64, flags Flags, peer Destination, to Remote, buffer Buffer) error {
	if q := qp.efaSends.Load(); q != nil && qp.reaches(peer) && to.holds(uint64(buffer.Len)) && q.Takes(OpWrite, flags, peer.QPN, buffer.Len) {
		q.RDMA(id, OpWrite, flags, efaPeer(peer), to.Addr, to.Key, buffer)
		return nil
	}
	return qp.Post(&Work{ID: id, Op: OpWrite, Flags: flags, To: peer, Remote: to, Buffers: []Buffer{buffer}})
}

// ReadFrom is to Read as [QP.WriteTo] is to Write.
func (qp *QP) ReadFrom(id uint64, flags Flags, peer Destination, from Remote, buffer Buffer) error {
	if q := qp.efaSends.Load(); q != nil && qp.reaches(peer) && from.holds(uint64(buffer.Len)) && q.Takes(OpRead, flags, peer.QPN, buffer.Len) {
		q.RDMA(id, OpRead, flags, efaPeer(peer), from.Addr, from.Key, buffer)
		return nil
	}
	return qp.Post(&Work{ID: id, Op: OpRead, Flags: flags, To: peer, Remote: from, Buffers: []Buffer{buffer}})
}

// submit gives a request to the send queue.
func (qp *QP) submit(r *provider.Request) error {
	if q := qp.sends.Load(); q != nil {
		return mlx5.Post(q, r)
	}
	if q := qp.efaSends.Load(); q != nil {
		return q.Post(r)
	}
	return qp.submitToProvider(r)
}

// Ring rings one doorbell for all the requests that More held back.
func (qp *QP) Ring() error {
	if q := qp.sends.Load(); q != nil {
		q.Ring()
		return nil
	}
	if q := qp.efaSends.Load(); q != nil {
		q.Ring()
		return nil
	}
	return qp.ringProvider()
}

// Recv posts a receive. On UD the first [GRHSize] bytes are for the header.
func (qp *QP) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		if q := qp.recvs.Load(); q != nil {
			return mlx5.Neutral(q.Recv(id, mlx5.Buffers(buffers)...))
		}
		return qp.recv(id, buffers)
	})
}

func (qp *QP) recv(id uint64, buffers []Buffer) error {
	switch q := qp.efaRecvs.Load(); {
	case q == nil:
		return qp.postRecv(id, buffers)
	case len(buffers) == 1 && q.TryPost(id, buffers[0]):
		return nil
	default:
		return q.Post(id, buffers)
	}
}

// RecvBatch posts receives of one buffer each, faster than as many calls of
// Recv. It returns how many it posted, and why it stopped if that was not all.
func (qp *QP) RecvBatch(batch []Receive) (n int, err error) {
	if q := qp.recvs.Load(); q != nil {
		n, err = q.RecvBatch(mlx5.Receives(batch))
		return n, mlx5.Neutral(err)
	}
	if q := qp.efaRecvs.Load(); q != nil {
		n = q.TryBatch(batch)
	}
	for ; n < len(batch); n++ {
		if err := qp.recv(batch[n].ID, []Buffer{batch[n].Buffer}); err != nil {
			return n, err
		}
	}
	return n, nil
}

// Recv posts a receive.
func (s *SRQ) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		if q := s.direct.Load(); q != nil {
			return mlx5.Neutral(q.Recv(id, mlx5.Buffers(buffers)...))
		}
		return s.postRecv(id, buffers)
	})
}

// RecvBatch is like [QP.RecvBatch].
func (s *SRQ) RecvBatch(batch []Receive) (n int, err error) {
	if q := s.direct.Load(); q != nil {
		n, err = q.RecvBatch(mlx5.Receives(batch))
		return n, mlx5.Neutral(err)
	}
	for ; n < len(batch); n++ {
		if err := s.postRecv(batch[n].ID, []Buffer{batch[n].Buffer}); err != nil {
			return n, err
		}
	}
	return n, nil
}

// Poll moves completions to out and returns how many. It does not wait. A CQ
// that has failed gives what it still holds, and then its error.
func (cq *CQ) Poll(out []Completion) (n int, err error) {
	err = inlined(func() (err error) {
		if ring := cq.direct.mlx.Load(); ring != nil {
			if ring.Ready() && len(out) > 0 { // not ring.Poll, which would convert out for an empty poll too
				n = ring.Take(mlx5.Completions(asWork(out)))
			}
		} else {
			n, err = cq.pollOther(out)
		}
		return err
	})
	return n, err
}

func (cq *CQ) pollOther(out []Completion) (int, error) {
	if ring := cq.direct.efa.Load(); ring != nil {
		return ring.Poll(asWork(out)), nil
	}
	return cq.pollOrIdle(out)
}

// open reports whether the queue has a direct path.
func (d *directCQ) open(queue provider.CQ) bool {
	switch queue := queue.(type) {
	case *mlx5.CQ:
		d.mlx.Store(queue.Ring)
	case *efa.CQ:
		d.efa.Store(queue)
	default:
		return false
	}
	return true
}

func (d *directCQ) shut() {
	d.mlx.Store(nil)
	d.efa.Store(nil)
}

func asWork(c []Completion) []work.Completion { return *(*[]work.Completion)(unsafe.Pointer(&c)) }

// MLX returns the rings, for direct use by their owners. It is nil unless the
// device is mlx5. A move to RESET replaces them.
func (qp *QP) MLX() *mlx.QP {
	if queue, ok := qp.queue.(*mlx5.QP); ok {
		return queue.Rings.Load()
	}
	return nil
}

// MLX returns the ring, for direct use by the queue's owner. It is nil unless the device is mlx5.
func (s *SRQ) MLX() *mlx.SRQ {
	if queue, ok := s.queue.(*mlx5.SRQ); ok {
		return queue.Ring
	}
	return nil
}

// MLX returns the ring, for direct use by the CQ's owner. It is nil unless the
// device is mlx5. Call it before the first post, and give a Depth to a CQ whose
// memory you read yourself, since growth moves that memory.
func (cq *CQ) MLX() *mlx.CQ {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	ring := cq.ring()
	cq.exposed = ring != nil
	return ring
}

func (cq *CQ) ring() *mlx.CQ {
	if queue, ok := cq.queue.(*mlx5.CQ); ok {
		return queue.Ring
	}
	return nil
}

// peekSends finds the outcome of the sends in a ring that only its owner may empty.
func (qp *QP) peekSends() (outcome Completion, found bool) {
	out := make([]work.Completion, 1)
	if rings := qp.MLX(); rings != nil {
		mlx5.Completions(out)[0], found = rings.PeekSends()
	}
	return Completion(out[0]), found
}

// setDirect opens or shuts the QP's direct paths.
func (qp *QP) setDirect(sends, recvs bool) {
	switch queue := qp.queue.(type) {
	case *mlx5.QP:
		rings := queue.Rings.Load()
		qp.sends.Store(onlyIf(sends, &rings.Send))
		qp.recvs.Store(onlyIf(recvs && !qp.checksScatter(), &rings.Recv))
	case *efa.QP:
		rings := queue.Rings.Load()
		qp.efaSends.Store(onlyIf(sends, &rings.Send))
		qp.efaRecvs.Store(onlyIf(recvs, &rings.Recv))
	}
}

func onlyIf[T any](open bool, ring *T) *T {
	if open {
		return ring
	}
	return nil
}
