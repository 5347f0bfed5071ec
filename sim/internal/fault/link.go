package fault

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// Raise makes one of a port's counters grow steadily. It works out the growth when
// the counters are read, since a timer would keep a virtual clock from resting.
func Raise(p *fabric.Port, counter *uint64, perSecond float64) Effect {
	return func(in *Injection) (end func()) {
		start, added := in.clock.Now(), uint64(0)
		update := func() {
			due := uint64(perSecond * (in.clock.Now() - start).Seconds())
			*counter, added = *counter+due-added, due
		}
		remove := enlist(&p.BeforeRead, &update)
		return func() { update(); remove() }
	}
}

// Flap cuts a link for down, restores it for up, and so on.
func Flap(link *fabric.Link, down, up time.Duration) Effect {
	return func(in *Injection) (end func()) {
		var (
			turn    clock.Event
			restore func() // nil while the link is not cut
		)
		turn.Fire = func() {
			switch {
			case restore != nil:
				restore()
				restore = nil
				in.clock.Pause(&turn, up)
			case in.strikes():
				restore = link.Cut()
				in.clock.Pause(&turn, down)
			case !in.spent():
				in.clock.Pause(&turn, down+up)
			}
		}
		turn.Fire()
		return func() {
			in.clock.Cancel(&turn)
			if restore != nil {
				restore()
			}
		}
	}
}
