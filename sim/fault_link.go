package sim

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// shortestFlap bounds the work that a flapping link makes.
const shortestFlap = 100 * time.Microsecond

// Cut pulls a port's cable out, until the fault is stopped. Both ends go down
// and lose what was on the way. A switch sends a trap, and the subnet manager
// routes around the link.
func Cut(port *topo.Port) Fault {
	return newFault("cut", func(f *Fabric) (fault.Effect, error) {
		p, err := f.cabledPort(port)
		if err != nil {
			return nil, err
		}
		return func(*fault.Injection) func() { return p.Link.Cut() }, nil
	})
}

// Flap cuts a port's link for down, restores it for up, and so on. Rate, Skip
// and Count choose among the rounds.
func Flap(port *topo.Port, down, up time.Duration) Fault {
	return repeatingFault("flap", func(f *Fabric) (fault.Effect, error) {
		p, err := f.cabledPort(port)
		if err != nil {
			return nil, err
		}
		return fault.Flap(p.Link, down, up), nil
	}).requireTime("the time down", down).requireTime("the time up", up).
		require(down+up >= shortestFlap, "a round takes at least %v, not %v", shortestFlap, down+up)
}

// Slow has a port's link run narrower or slower, as a bad cable does. Zero
// leaves the width or the speed as it is. The link stays up.
func Slow(port *topo.Port, width ib.Width, speed ib.Speed) Fault {
	return newFault("slow", func(f *Fabric) (fault.Effect, error) {
		p, err := f.cabledPort(port)
		if err != nil {
			return nil, err
		}
		if best := p.Link.Config(); width.Lanes() > best.Width.Lanes() || speed.DataGbps() > best.Speed.DataGbps() {
			return nil, fmt.Errorf("the link of %v is %v %v, and cannot be made wider or faster", port, best.Width, best.Speed)
		}
		return func(*fault.Injection) func() { return p.Link.Limit(width, speed) }, nil
	}).require(width != 0 || speed != 0, "give a width or a speed").
		require(width == 0 || width.Lanes() != 0, "%v is not a width", width).
		require(speed == 0 || speed.DataGbps() != 0, "%v is not a speed", speed)
}
