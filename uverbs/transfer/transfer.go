package transfer

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Range is Len bytes, at an offset in a local buffer and an offset in a peer's.
type Range struct {
	Local, Remote, Len int
}

// Write copies a range of a local buffer to the peer's, and returns when all of it is there.
func (p *Peer) Write(ctx context.Context, to Descriptor, from *Buffer, r Range) error {
	return p.WriteBatch(ctx, to, from, []Range{r})
}

// Read copies a range of the peer's buffer to a local one, and returns when all of it is here.
func (p *Peer) Read(ctx context.Context, into *Buffer, from Descriptor, r Range) error {
	return p.ReadBatch(ctx, into, from, []Range{r})
}

// WriteBatch is Write for scattered pages. They land in any order, so their destinations should not overlap.
func (p *Peer) WriteBatch(ctx context.Context, to Descriptor, from *Buffer, ranges []Range) error {
	if err := p.transfer(ctx, &job{op: uverbs.OpWrite, local: from, ranges: ranges}, to); err != nil {
		return fmt.Errorf("transfer: write to %s: %w", p.link.address, err)
	}
	return nil
}

// ReadBatch is to Read as [Peer.WriteBatch] is to Write.
func (p *Peer) ReadBatch(ctx context.Context, into *Buffer, from Descriptor, ranges []Range) error {
	if err := p.transfer(ctx, &job{op: uverbs.OpRead, local: into, ranges: ranges}, from); err != nil {
		return fmt.Errorf("transfer: read from %s: %w", p.link.address, err)
	}
	return nil
}

func (p *Peer) transfer(ctx context.Context, j *job, d Descriptor) error {
	if err := p.check(j, d); err != nil {
		return err
	}
	s, err := p.sessionFor(ctx, d)
	if err != nil {
		return err
	}
	j.peer, j.session, j.done = p, s, make(chan struct{})
	if err := j.start(d); err != nil {
		return err
	}
	select {
	case <-j.done:
	case <-ctx.Done():
		s.engine.mu.Lock()
		j.abort(ctx.Err())
		s.engine.mu.Unlock()
		<-j.done
	}
	return j.result()
}

// check also adds up the job's bytes.
func (p *Peer) check(j *job, d Descriptor) error {
	switch {
	case j.local == nil:
		return invalid("the local buffer is nil")
	case j.local.engine != p.link.engine:
		return invalid("the local buffer is another engine's")
	case j.local.readOnly && j.op == uverbs.OpRead:
		return invalid("the local buffer is read-only")
	case d.engine == 0:
		return invalid("the descriptor is empty")
	}
	for i, r := range j.ranges {
		switch {
		case r.Len < 0 || r.Len > math.MaxInt-j.left:
			return invalid("range %d has a length of %d", i, r.Len)
		case r.Local < 0 || r.Local > j.local.size-r.Len:
			return invalid("range %d has %d bytes at offset %d, and the local buffer has %d", i, r.Len, r.Local, j.local.size)
		case r.Remote < 0 || r.Remote > d.size-r.Len:
			return invalid("range %d has %d bytes at offset %d, and the peer's buffer has %d", i, r.Len, r.Remote, d.size)
		}
		j.left += r.Len
	}
	return nil
}

// start queues the job, and gives its first slices to the lanes.
func (j *job) start(d Descriptor) error {
	s, e := j.session, j.session.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	j.remote = s.remotes[d.buffer]
	switch err := j.peer.whyClosed(); {
	case err != nil:
		return err
	case s.err() != nil:
		return s.err()
	case e.buffers[j.local.id] == nil:
		return errBufferClosed
	case j.remote == nil:
		return errRevoked
	case j.remote.size != d.size:
		return invalid("the descriptor says %d bytes, and the peer's buffer has %d", d.size, j.remote.size)
	case j.op == uverbs.OpWrite && j.remote.readOnly:
		return invalid("the peer's buffer is read-only")
	case j.op == uverbs.OpWrite && !e.canWrite():
		return fmt.Errorf("%w: this host's adapters do no RDMA write; let the peer read", errors.ErrUnsupported)
	case j.left == 0:
		close(j.done)
		return nil
	}
	s.jobs[j] = struct{}{}
	s.rouse()
	j.enter(s.route(j.local.placement, j.remote.placement))
	j.route.deal(j.left)
	return nil
}

func (e *Engine) canWrite() bool {
	for _, r := range e.rails {
		if r.card != nil {
			return r.card.service.Has(uverbs.OpWrite)
		}
	}
	return true
}
