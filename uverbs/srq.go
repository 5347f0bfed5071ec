package uverbs

import (
	"cmp"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	Recvs   int // outstanding receives; 128 if zero
	Buffers int // buffers in one receive; 1 if zero
}

// SRQ is a receive queue that many QPs share. One goroutine at a time may post to it.
type SRQ struct {
	direct atomic.Pointer[mlx.SRQ] // nil if the device is not mlx5, or the queue is closed

	object
	queue  provider.SRQ
	closed atomic.Bool
}

// CreateSRQ creates a shared receive queue, to name in [QPConfig].
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	d, srq := pd.dev, &SRQ{}
	recvs, buffers := cmp.Or(config.Recvs, defaultDepth), cmp.Or(config.Buffers, 1)
	return created(srq, d.create("create an SRQ", &srq.object, kindSRQ, srq, func() error {
		err := cmp.Or(within("shared receives", recvs, d.attrs.MaxSRQWR), within("buffers in one shared receive", buffers, d.attrs.MaxSRQSGE))
		if err != nil {
			return err
		}
		srq.queue, err = d.provider.CreateSRQ(command.SRQ{Tag: srq.tag, PD: pd.handle, MaxWR: uint32(recvs), MaxSGE: uint32(buffers)})
		if ring := srq.MLX(); ring != nil {
			srq.number = ring.Config().Number
			srq.direct.Store(ring)
		}
		return err
	}, &pd.object))
}

// Capacity returns what the queue holds, which may be more than was asked for.
func (s *SRQ) Capacity() SRQConfig {
	recvs, buffers := s.queue.Capacity()
	return SRQConfig{Recvs: recvs, Buffers: buffers}
}

// MLX returns the ring, for direct use by the queue's owner. It is nil unless the device is mlx5.
func (s *SRQ) MLX() *mlx.SRQ {
	if queue, ok := s.queue.(*mlx5.SRQ); ok {
		return queue.Ring
	}
	return nil
}

// Recv posts a receive.
func (s *SRQ) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		if ring := s.direct.Load(); ring != nil {
			return ring.Recv(id, buffers...)
		}
		if queue, ok := s.queue.(*rxe.SRQ); ok && !s.closed.Load() {
			return queue.Recv(id, buffers)
		}
		return s.fail("post a receive", closedError{kindSRQ})
	})
}

// RecvBatch is like [QP.RecvBatch].
func (s *SRQ) RecvBatch(batch []Receive) (int, error) {
	if ring := s.direct.Load(); ring != nil {
		return ring.RecvBatch(batch)
	}
	for i := range batch {
		if err := s.Recv(batch[i].ID, batch[i].Buffer); err != nil {
			return i, err
		}
	}
	return len(batch), nil
}

// SetLimit asks for one [EventSRQLimit] when fewer than n receives are left.
func (s *SRQ) SetLimit(n int) error {
	return s.do("set the limit", func() error {
		if err := within("receives as the limit", n, s.Capacity().Recvs); err != nil {
			return err
		}
		var private command.Private
		if _, ok := s.queue.(*rxe.SRQ); ok {
			private.In = make([]byte, 8) // where a resize would put the new ring's place; required all the same
		}
		return s.dev.conn.SetSRQLimit(s.queue.Handle(), uint32(n), private)
	})
}

// Limit returns the limit, which is zero once its event has fired.
func (s *SRQ) Limit() (n int, err error) {
	err = s.do("query", func() error {
		r, err := s.dev.conn.QuerySRQ(s.queue.Handle())
		n = int(r.SRQLimit)
		return err
	})
	return n, err
}

// Close closes the queue and the QPs that use it.
func (s *SRQ) Close() error { return s.close() }

func (s *SRQ) shut() {
	s.closed.Store(true)
	s.direct.Store(nil)
}

func (s *SRQ) destroy() error { return s.dev.conn.DestroySRQ(s.queue.Handle()) }
func (s *SRQ) release() error { return s.queue.Release() }
