package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	Recvs   int // outstanding receives; 128 if zero
	Buffers int // buffers in one receive; 1 if zero

	// An SRQ for XRC needs both of these. It serves every target of the domain,
	// and all its receives complete on the CQ.
	Domain *XRCDomain
	CQ     *CQ
}

// SRQ is a receive queue that many QPs share. One goroutine at a time may post to it.
type SRQ struct {
	direct directSRQ

	object
	queue provider.SRQ
	xrcCQ *CQ // nil unless it is for XRC

	scatteredTo atomic.Pointer[PD] // set once its receives need that PD's checkScatter

	receiver poster // its lock guards what follows
	closed   bool
	cqs      map[*CQ]int // how many of its QPs receive on each
}

// CreateSRQ creates a shared receive queue, to name in [QPConfig] or for XRC.
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	const op = "create an SRQ"
	d, srq := pd.dev, &SRQ{cqs: map[*CQ]int{}, xrcCQ: config.CQ}
	if (config.Domain == nil) != (config.CQ == nil) {
		return nil, d.fail(op, fmt.Errorf("%w: an SRQ for XRC needs both a Domain and a CQ", syscall.EINVAL))
	}
	recvs, buffers := cmp.Or(config.Recvs, defaultDepth), cmp.Or(config.Buffers, 1)
	request := provider.SRQRequest{SRQ: command.SRQ{PD: pd.handle, MaxWR: uint32(recvs), MaxSGE: uint32(buffers)}, Locate: pd.locate}
	uses := []*object{&pd.object}
	if cq := config.CQ; cq != nil {
		request.XRCD, request.CQ, request.Completions = &config.Domain.handle, new(cq.queue.Handle()), cq.queue
		uses, srq.cqs[cq] = append(uses, &config.Domain.object, &cq.object), 1
	}
	var noRoom error
	err := d.create(op, &srq.object, kindSRQ, srq, func() error {
		if d.attrs.MaxSRQ == 0 && d.attrs.MaxSRQWR == 0 {
			return fmt.Errorf("%w: the device has no SRQs; on EFA one SRD QP receives from every peer", errors.ErrUnsupported)
		}
		err := cmp.Or(within("shared receives", recvs, d.attrs.MaxSRQWR), within("buffers in one shared receive", buffers, d.attrs.MaxSRQSGE))
		if err != nil {
			return err
		}
		request.Tag = srq.tag
		if srq.queue, err = d.provider.CreateSRQ(request); err != nil {
			return err
		}
		srq.number = srq.queue.Number()
		srq.direct.Store(srq.MLX())
		if config.CQ != nil {
			noRoom = config.CQ.reserve(srq.Capacity().Recvs)
		}
		return nil
	}, uses...)
	if noRoom != nil {
		err = errors.Join(noRoom, srq.Close())
	}
	return created(srq, err)
}

// Number returns the number by which a peer's [Work] names an XRC SRQ.
func (s *SRQ) Number() uint32 { return s.number }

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

// Close closes the queue and the QPs that were created with it. An XRC SRQ may
// lose the completions that were not polled.
func (s *SRQ) Close() error { return s.close() }

func (s *SRQ) shut() {
	s.receiver.Lock()
	defer s.receiver.Unlock()
	s.closed = true
	s.direct.Store(nil)
}

func (s *SRQ) destroy() error { return s.dev.conn.DestroySRQ(s.queue.Handle()) }

func (s *SRQ) release() error {
	err := s.queue.Release()
	if s.xrcCQ != nil {
		_ = s.xrcCQ.reserve(-s.Capacity().Recvs) // the SRQ is gone in any case; the next to join tries again, and reports
	}
	return err
}
