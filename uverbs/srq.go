package uverbs

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	Recvs   int // outstanding receives; 128 if zero
	Buffers int // buffers in one receive; 1 if zero
}

// SRQ is a receive queue that many QPs share. One goroutine at a time may post to it.
type SRQ struct {
	direct directSRQ

	object
	queue provider.SRQ

	receiver poster // its lock guards what follows
	closed   bool
	cqs      map[*CQ]int // how many of its QPs receive on each
}

// CreateSRQ creates a shared receive queue, to name in [QPConfig].
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	d, srq := pd.dev, &SRQ{cqs: map[*CQ]int{}}
	recvs, buffers := cmp.Or(config.Recvs, defaultDepth), cmp.Or(config.Buffers, 1)
	return created(srq, d.create("create an SRQ", &srq.object, kindSRQ, srq, func() error {
		err := cmp.Or(within("shared receives", recvs, d.attrs.MaxSRQWR), within("buffers in one shared receive", buffers, d.attrs.MaxSRQSGE))
		if err != nil {
			return err
		}
		srq.queue, err = d.provider.CreateSRQ(command.SRQ{Tag: srq.tag, PD: pd.handle, MaxWR: uint32(recvs), MaxSGE: uint32(buffers)})
		if err == nil {
			srq.number = srq.queue.Number()
			srq.direct.Store(srq.MLX())
		}
		return err
	}, &pd.object))
}

// Capacity returns what the queue holds, which may be more than was asked for.
func (s *SRQ) Capacity() SRQConfig {
	recvs, buffers := s.queue.Capacity()
	return SRQConfig{Recvs: recvs, Buffers: buffers}
}

// SetLimit asks for one [EventSRQLimit] when fewer than n receives are left.
func (s *SRQ) SetLimit(n int) error {
	return s.do("set the limit", func() error {
		if err := within("receives as the limit", n, s.Capacity().Recvs); err != nil {
			return err
		}
		return s.queue.SetLimit(n)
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
	s.receiver.Lock()
	defer s.receiver.Unlock()
	s.closed = true
	s.direct.Store(nil)
}

func (s *SRQ) destroy() error { return s.dev.conn.DestroySRQ(s.queue.Handle()) }
func (s *SRQ) release() error { return s.queue.Release() }
