package transfer

import (
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file is the data path. It allocates nothing, and but for poll it runs under the engine's lock.

const sliceSize = 64 << 10

// slot is a slice that a QP has. A request's ID is its lane's, and then slotBits for its slot.
type slot struct {
	job *job
	Range
}

const slotBits = 16

// deal gives the route's jobs to its lanes, the least loaded first, until one or
// the other runs out. The portions are small enough to spread a job of that many bytes.
func (r *route) deal(bytes int) {
	for r.queue.Len() > 0 {
		var best *lane
		r.turn++
		for i := range r.lanes {
			if l := r.lanes[(r.turn+i)%len(r.lanes)]; l.hasRoom() && (best == nil || l.load() < best.load()) {
				best = l
			}
		}
		if best == nil {
			return
		}
		best.fill(max(bytes/(4*len(r.lanes)), sliceSize))
	}
}

func (l *lane) hasRoom() bool {
	return l.state == laneReady && l.inFlight < l.window && len(l.free[0])+len(l.free[1]) > 0
}

// load is about how long one more slice would take.
func (l *lane) load() float64 { return float64(l.inFlight+sliceSize) / l.weight }

// fill posts about that many bytes at most, with one doorbell for each QP. QPs take turns, and so do jobs.
func (l *lane) fill(bytes int) {
	j := l.nextJob()
	if j != nil && l.inFlight == 0 {
		l.since = time.Now()
	}
	limit := min(l.window, l.inFlight+bytes)
	for range l.queues {
		if j == nil || l.inFlight >= limit || l.state != laneReady {
			return
		}
		l.nextQueue = (l.nextQueue + 1) % len(l.queues)
		var err error
		for ; j != nil && err == nil && l.inFlight < limit && len(l.free[l.nextQueue]) > 0; j = l.nextJob() {
			err = l.post(j, l.nextQueue, limit)
		}
		if err == nil {
			err = l.queues[l.nextQueue].qp.Ring()
		}
		if err != nil {
			l.fail(err)
		}
	}
}

// nextJob returns the job whose turn it is. post moves the turn on.
func (l *lane) nextJob() *job {
	for range l.routes {
		l.nextRoute %= len(l.routes)
		if first := l.routes[l.nextRoute].queue.Front(); first != nil {
			return first.Value.(*job)
		}
		l.nextRoute++
	}
	return nil
}

// post gives one QP slices of one job, until the lane has limit bytes in flight.
func (l *lane) post(j *job, queue, limit int) (err error) {
	q, free := &l.queues[queue], l.free[queue]
	region, key := j.local.regions[l.local.index], j.remote.keys[l.remote]
	for err == nil && l.inFlight < limit && len(free) > 0 {
		r := j.next()
		if r.Len == 0 {
			break
		}
		index := free[len(free)-1]
		free = free[:len(free)-1]
		s := &l.slots[index]
		s.job, s.Local, s.Remote, s.Len = j, r.Local, r.Remote, r.Len // a copy of the whole would stall on r's stores
		l.inFlight += r.Len
		j.out++

		id, local := l.id<<slotBits|uint64(index), region.Slice(r.Local, r.Local+r.Len)
		remote := uverbs.Remote{Addr: key.Addr + uint64(r.Remote), Key: key.Key}
		switch {
		case q.to.AH != nil && j.op == uverbs.OpWrite:
			err = q.qp.WriteTo(id, uverbs.More, q.to, remote, local)
		case q.to.AH != nil:
			err = q.qp.ReadFrom(id, uverbs.More, q.to, remote, local)
		case j.op == uverbs.OpWrite:
			err = q.qp.Write(id, uverbs.More, remote, local)
		default:
			err = q.qp.Read(id, uverbs.More, remote, local)
		}
	}
	l.free[queue] = free
	l.nextRoute++
	if j.hasUnsent() {
		j.route.queue.MoveToBack(j.place)
	} else {
		j.leaveQueue()
	}
	return err
}

// poll takes a card's completions until it fails or the engine closes.
func (e *Engine) poll(c *card) error {
	done := make([]uverbs.Completion, 64)
	for {
		n, err := c.cq.Wait(e.ctx, done)
		if err != nil {
			return err
		}
		e.complete(done[:n])
	}
}

func (e *Engine) complete(done []uverbs.Completion) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for len(done) > 0 {
		id, n := done[0].ID>>slotBits, 1
		for n < len(done) && done[n].ID>>slotBits == id {
			n++
		}
		// The slices of a stopped lane are sent again, whatever became of them.
		if l := e.lanes[id]; l != nil && l.state != laneStopped {
			l.complete(done[:n], now)
		}
		done = done[n:]
	}
}

func (l *lane) complete(done []uverbs.Completion, now time.Time) {
	if l.state == laneProbing && done[0].Status == uverbs.Success {
		l.probed()
		return
	}
	landed, depth := 0, len(l.slots)/len(l.queues)
	for i := range done {
		index := int(uint16(done[i].ID))
		s, queue := &l.slots[index], 0
		if index >= depth {
			queue = 1
		}
		if done[i].Status != uverbs.Success {
			l.refused(s.job, l.queues[queue].qp.Explain(done[i]), done[i].Status)
			break
		}
		j := s.job
		s.job, l.free[queue] = nil, append(l.free[queue], uint16(index))
		l.silentTicks[queue] = 0
		landed += s.Len
		j.left -= s.Len
		j.route.moved = true
		if j.out--; j.out == 0 {
			j.endIfOver()
		}
	}
	l.inFlight -= landed
	l.local.Bytes += int64(landed)
	if l.state == laneReady {
		l.failures = 0
		l.measure(landed, now)
		l.fill(maxWindow)
	}
}

// refused ends the lane. If the fault lies with the memory, it ends the job too, since no other rail would do better.
func (l *lane) refused(j *job, err error, status uverbs.Status) {
	if j != nil && (status == uverbs.RemoteAccessError || status == uverbs.LocalProtectionError) {
		j.abort(err)
		l.stop(err)
	} else {
		l.fail(err)
	}
}
