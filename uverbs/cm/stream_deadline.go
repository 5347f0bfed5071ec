package cm

import (
	"sync"
	"time"
)

// deadline wakes the waiters of a condition, whose lock guards it.
type deadline struct {
	waiters *sync.Cond
	at      time.Time
	timer   *time.Timer
	passed  bool
}

func (d *deadline) set(t time.Time) {
	d.at, d.passed = t, false
	if d.timer != nil {
		d.timer.Stop()
	}
	d.check()
}

// check goes by the clock, since a timer may fire for a deadline that has been replaced.
func (d *deadline) check() {
	if d.at.IsZero() {
		return
	}
	switch left := time.Until(d.at); {
	case left <= 0:
		d.passed = true
		d.waiters.Broadcast()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			d.waiters.L.Lock()
			defer d.waiters.L.Unlock()
			d.check()
		})
	}
}
