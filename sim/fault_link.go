package sim

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// shortestFlap bounds the work that a flapping link makes.
const shortestFlap = 100 * time.Microsecond

// Cut pulls a port's cable out, until the fault is stopped. Both ends go down
// and lose what was on the way. A switch sends a trap, and the subnet manager
// routes around the link.
func Cut(port *topo.Port) Fault {
	return newFault("cut", func(in *Injection) (effect, error) {
		p, err := in.fabric.cabledPort(port)
		if err != nil {
			return nil, err
		}
		return p.Link.Cut, nil
	})
}

// Flap cuts a port's link for down, restores it for up, and so on. Rate, Skip
// and Count choose among the rounds.
func Flap(port *topo.Port, down, up time.Duration) Fault {
	return repeatingFault("flap", func(in *Injection) (effect, error) {
		p, err := in.fabric.cabledPort(port)
		if err != nil {
			return nil, err
		}
		return (&flapper{Injection: in, link: p.Link, down: down, up: up}).begin, nil
	}).requireTime("the time down", down).requireTime("the time up", up).
		require(down+up >= shortestFlap, "a round takes at least %v, not %v", shortestFlap, down+up)
}

type flapper struct {
	*Injection
	link     *fabric.Link
	down, up time.Duration
	turn     clock.Event
	restore  func() // nil while the link is not cut
}

func (f *flapper) begin() (end func()) {
	f.turn.Fire = f.flip
	f.flip()
	return func() {
		if f.fabric.clock.Cancel(&f.turn); f.restore != nil {
			f.restore()
		}
	}
}

func (f *flapper) flip() {
	switch c := f.fabric.clock; {
	case f.restore != nil:
		f.restore()
		f.restore = nil
		c.Pause(&f.turn, f.up)
	case f.strikes():
		f.restore = f.link.Cut()
		c.Pause(&f.turn, f.down)
	case !f.spent():
		c.Pause(&f.turn, f.down+f.up)
	}
}

// Slow has a port's link run narrower or slower, as a bad cable does. Zero
// leaves the width or the speed as it is. The link stays up.
func Slow(port *topo.Port, width ib.Width, speed ib.Speed) Fault {
	return newFault("slow", func(in *Injection) (effect, error) {
		p, err := in.fabric.cabledPort(port)
		if err != nil {
			return nil, err
		}
		if best := p.Link.Config(); width.Lanes() > best.Width.Lanes() || speed.DataGbps() > best.Speed.DataGbps() {
			return nil, fmt.Errorf("the link of %v is %v %v, and cannot be made wider or faster", port, best.Width, best.Speed)
		}
		return func() func() { return p.Link.Limit(width, speed) }, nil
	}).require(width != 0 || speed != 0, "give a width or a speed").
		require(width == 0 || width.Lanes() != 0, "%v is not a width", width).
		require(speed == 0 || speed.DataGbps() != 0, "%v is not a speed", speed)
}
