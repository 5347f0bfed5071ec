package traffic

import (
	"cmp"
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Endless is a count of messages that only the end of a run stops.
const Endless = math.MaxInt64

// Load is what a flow does in one run.
type Load struct {
	Op    uverbs.Op
	Size  int
	Count int64 // messages to post, or Endless
	From  Slots // where they come from; for reads and atomics, where they go

	Depth  int  // requests in flight; all that the QP holds if zero
	Signal int  // ask for a completion of every so many; of each if zero
	Batch  int  // ring the doorbell for so many at once; for each if zero
	Inline bool // copy the payload into the request

	// Shape, unless nil, may change the n-th request of a run before it is posted. It costs the fast path.
	Shape func(n int64, w *uverbs.Work)

	// Expect is how many messages to receive, or Endless. See [Flow.Listen].
	Expect int64
	// Arrived, unless nil, sees each message that is received. Its error fails the flow.
	Arrived func(c *uverbs.Completion, payload []byte) error

	// Watch, unless nil, is called whenever the flow reads the clock: once in
	// Every messages, and at the last. It sees sends if there are any, and else receives.
	Watch func(Mark)
	// Every is by default as many messages as take the time of 64 KiB.
	Every int64
}

// Slots are the buffers that messages take in turn. A write or a read has the
// same offset in the peer's memory as its slot has from the first.
type Slots struct {
	MR     *uverbs.MR
	Offset int // of the first
	Stride int // from one to the next
	Count  int // one if zero
	// Apart, unless nil, gives each slot a region of its own, at Offset. Requests then need a Shape.
	Apart []*uverbs.MR
}

func (s Slots) region(n int64) *uverbs.MR {
	if s.Apart != nil {
		return s.Apart[n%int64(len(s.Apart))]
	}
	return s.MR
}

// Start returns where in the MR the slot of the n-th message starts.
func (s Slots) Start(n int64) int { return s.Offset + int(n%int64(max(s.Count, 1)))*s.Stride }

// Bytes returns the first size bytes of the n-th message's slot.
func (s Slots) Bytes(n int64, size int) []byte { return s.region(n).Bytes()[s.Start(n):][:size] }

// Buffer is Bytes for a request.
func (s Slots) Buffer(n int64, size int) uverbs.Buffer {
	return s.region(n).Slice(s.Start(n), s.Start(n)+size)
}

// Mark is a reading of the clock, and the messages of the run by then.
type Mark struct {
	At                time.Time
	Posted, Completed int64
}

// Result is what one direction of a flow did in a run.
type Result struct {
	// Completed counts every message of the run.
	Completed int64
	// Start and End are the window of a timed run. Otherwise End is the last
	// completion, and Start the first post or, at a receiver, the first completion.
	Start, End time.Time
	// Messages moved between Start and End. Those that straddle an edge count in
	// part: flows complete in step, so whole ones could add up to more than a link carries.
	Messages float64
}

// Elapsed returns the time from Start to End.
func (r Result) Elapsed() time.Duration { return r.End.Sub(r.Start) }

// Rate returns the messages in a second.
func (r Result) Rate() float64 {
	if r.Messages == 0 {
		return 0
	}
	return r.Messages / max(r.Elapsed(), 1).Seconds()
}

// Gbps returns the rate of payload in 10⁹ bits a second, for messages of that size.
func (r Result) Gbps(size int) float64 { return r.Rate() * float64(size) * 8 / 1e9 }

// With returns the result of two flows that ran together.
func (r Result) With(other Result) Result {
	if r.Start.IsZero() || !other.Start.IsZero() && other.Start.Before(r.Start) {
		r.Start = other.Start
	}
	if other.End.After(r.End) {
		r.End = other.End
	}
	r.Completed += other.Completed
	r.Messages += other.Messages
	return r
}

// meter counts one direction of a flow, and says when the clock is worth reading.
type meter struct {
	completed, goal int64
	due, every      int64 // the count at which the clock is read next, and its step
	last            Mark
}

func (m *meter) reset(load *Load, goal int64) {
	const worth, perMessage = 64 << 10, 64 // in bytes
	*m = meter{goal: goal, every: cmp.Or(load.Every, max(1, worth/int64(load.Size+perMessage)))}
	m.due = min(m.every, goal)
}

// mark adds the messages since the last mark to a result, whose window is fixed in a timed run.
func (m *meter) mark(r *Result, now Mark, timed bool) {
	share := 1.0
	switch from, to := m.last.At, now.At; {
	case from.IsZero(): // nobody knows how long a receiver's first message took
		share = 0
		if !timed {
			r.Start, r.End = to, to
		}
	case !timed:
		r.End = to
	case from.Before(r.Start) || to.After(r.End):
		inside := min(to.Sub(r.Start), r.End.Sub(from), r.Elapsed())
		share = float64(max(inside, 0)) / float64(max(to.Sub(from), 1))
	}
	r.Messages += share * float64(now.Completed-m.last.Completed)
	r.Completed, m.last = now.Completed, now
	m.due = Endless
	if m.completed < m.goal {
		m.due = m.completed + min(m.every, m.goal-m.completed)
	}
}
