package transfer

import (
	"container/list"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// job is one transfer. Each of its bytes is unsent, in a lane's slot, or has landed.
type job struct {
	op      uverbs.Op
	peer    *Peer
	session *session
	local   *Buffer
	remote  *remote
	route   *route
	place   *list.Element // in the route's queue, while it has unsent bytes

	ranges []Range // the caller's that are not wholly sent
	offset int     // bytes of ranges[0] that are
	again  []Range // slices that a failed lane gave back
	out    int     // slices in slots
	left   int     // bytes that have not landed

	// For the session's watch.
	lastLeft  int
	idleTicks int
	setBack   bool // it has lost a slice, and landed none since

	err       error
	unsettled bool
	done      chan struct{}
}

// next takes the job's next slice, which is empty if there is none.
func (j *job) next() Range {
	if last := len(j.again) - 1; last >= 0 {
		r := j.again[last]
		j.again = j.again[:last]
		return r
	}
	for len(j.ranges) > 0 {
		r := j.ranges[0]
		r = Range{r.Local + j.offset, r.Remote + j.offset, r.Len - j.offset}
		if r.Len > sliceSize {
			r.Len = sliceSize
			j.offset += sliceSize
			return r
		}
		j.ranges, j.offset = j.ranges[1:], 0
		if r.Len > 0 {
			return r
		}
	}
	return Range{}
}

func (j *job) hasUnsent() bool { return j.err == nil && len(j.ranges)+len(j.again) > 0 }

// enter queues the job in a route, in place of any other.
func (j *job) enter(r *route) {
	j.leaveQueue()
	if j.route = r; j.hasUnsent() {
		j.place = r.queue.PushBack(j)
	}
}

func (j *job) leaveQueue() {
	if j.place != nil {
		j.route.queue.Remove(j.place)
		j.place = nil
	}
}

// giveBack returns a slice that may not have landed, and never will.
func (j *job) giveBack(r Range) {
	j.out--
	j.again, j.setBack = append(j.again, r), true
	if j.place == nil {
		j.enter(j.route)
	}
	j.endIfOver()
}

// abort sends no more. The job ends when its slices have left their slots.
func (j *job) abort(err error) {
	if _, running := j.session.jobs[j]; running && j.err == nil {
		j.err = err
		j.leaveQueue()
		j.endIfOver()
	}
}

func (j *job) endIfOver() {
	if j.out == 0 && (j.left == 0 || j.err != nil) {
		j.leaveQueue()
		delete(j.session.jobs, j)
		close(j.done)
	}
}

// result is nil if every byte landed, even after an abort.
func (j *job) result() error {
	switch {
	case j.left == 0:
		return nil
	case j.unsettled:
		return fmt.Errorf("%w; %w", j.err, ErrUnsettled)
	}
	return j.err
}

// abort ends the chosen jobs of every session, and returns them for await.
func (e *Engine) abort(err error, chosen func(*job) bool) (jobs []*job) {
	for s := range e.sessions {
		jobs = append(jobs, s.abort(err, chosen)...)
	}
	return jobs
}

func (s *session) abort(err error, chosen func(*job) bool) (jobs []*job) {
	for j := range s.jobs {
		if chosen(j) {
			jobs = append(jobs, j)
			j.abort(err)
		}
	}
	return jobs
}

func await(jobs []*job) {
	for _, j := range jobs {
		<-j.done
	}
}
