package clock

import "time"

// SetJitter bounds what Jitter returns.
func (c *Clock) SetJitter(most time.Duration) { c.jitter = most }

// Jitters reports whether Jitter can return more than zero.
func (c *Clock) Jitters() bool { return c.jitter != 0 }

// Jitter returns how late the next thing is.
func (c *Clock) Jitter() time.Duration {
	if c.jitter == 0 {
		return 0
	}
	return time.Duration(c.rand.Int64N(int64(c.jitter) + 1))
}
