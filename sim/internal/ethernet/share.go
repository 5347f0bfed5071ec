package ethernet

import "math/bits"

// MaxWeight is the highest weight of a priority.
const MaxWeight = 100

// fairQueue shares a link between priorities by their weights, as 802.1Qaz asks.
// It is start-time fair queueing, so a priority that has been idle goes at once.
type fairQueue struct {
	now    uint64             // the start of the frame that was chosen last
	starts [Priorities]uint64 // of each one's next frame, in bytes over its weight
}

// choose returns the highest strict priority among the candidates, or else the one whose turn it is.
func (q *fairQueue) choose(candidates, strict uint8) uint8 {
	if candidates&strict != 0 {
		return uint8(bits.Len8(candidates&strict) - 1)
	}
	best := bits.Len8(candidates) - 1
	for priority := best - 1; priority >= 0; priority-- {
		if candidates>>priority&1 != 0 && max(q.starts[priority], q.now) < max(q.starts[best], q.now) {
			best = priority
		}
	}
	return uint8(best)
}

func (q *fairQueue) charge(priority uint8, size int32, s *Settings) {
	if s.Strict>>priority&1 == 0 {
		q.now = max(q.starts[priority], q.now)
		q.starts[priority] = q.now + uint64(size+gapSize)*MaxWeight/uint64(s.Weights[priority])
	}
}
