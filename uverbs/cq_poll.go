package uverbs

import "github.com/doorbell-rdma/doorbell/uverbs/work"

// A CQ's ring is read in one of two ways. Whoever holds the CQ's lock may read
// it, and may move its completions to the backlog. Or, on mlx5 and EFA, the owner reads
// it with no lock, through CQ.direct. Only the owner changes from one way to the
// other, in a call that holds the lock, so the two never meet.

// pollOrIdle is Poll with the lock.
func (cq *CQ) pollOrIdle(out []Completion) (int, error) {
	n, err := cq.poll(out, cq.idle == nil)
	if n == 0 && err == nil && cq.idle != nil {
		cq.idle()
		n, err = cq.poll(out, false)
	}
	return n, cq.fail("poll", err)
}

// poll is the owner's. With direct, the next Poll may do without the lock.
func (cq *CQ) poll(out []Completion, direct bool) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed.Load() {
		return 0, closedError{kindCQ}
	}
	n := cq.backlog.take(out)
	for more := true; more && n < len(out); {
		var batch []work.Completion
		batch, more = cq.read(len(out) - n)
		for i := range batch {
			out[n+i] = Completion(batch[i])
		}
		n += len(batch)
	}
	failure := cq.failure.Load()
	cq.allowDirect(direct && cq.backlog.count == 0 && !cq.watched && failure == nil)
	if n == 0 && failure != nil {
		return 0, *failure
	}
	return n, nil
}

// allowDirect is the owner's.
func (cq *CQ) allowDirect(allow bool) {
	switch {
	case allow:
		cq.unlocked = cq.direct.open(cq.queue)
	case cq.unlocked:
		cq.unlocked = false
		cq.direct.shut()
	}
}

// read returns some of the ring's completions, which are valid until the next
// read, and whether the ring may hold more.
func (cq *CQ) read(most int) (batch []work.Completion, more bool) {
	batch = cq.scratch[:min(most, len(cq.scratch))]
	n := cq.queue.Poll(batch)
	if cq.watched {
		return cq.inspect(batch[:n]), n == len(batch)
	}
	return batch[:n], n == len(batch)
}

func (cq *CQ) mayAbsorb() bool { return !cq.unlocked && !cq.exposed && !cq.closed.Load() }

// absorb empties the ring into the backlog. It reads no more than a full ring,
// which is all that was there when it began.
func (cq *CQ) absorb() {
	for left, more := 2*cq.Depth(), true; more && left > 0; left -= len(cq.scratch) {
		var batch []work.Completion
		batch, more = cq.read(len(cq.scratch))
		cq.backlog.add(batch, cq.members)
	}
}

// extract is the owner's. It takes the completions of one QP, and leaves the others for Poll.
func (cq *CQ) extract(qp *QP) ([]Completion, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed.Load() {
		return nil, closedError{kindCQ}
	}
	cq.allowDirect(false)
	cq.absorb()
	own := cq.backlog.remove(qp.Number())
	if failure := cq.failure.Load(); failure != nil {
		return own, *failure
	}
	return own, nil
}
