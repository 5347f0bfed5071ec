package sim

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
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
// leaves the width or the speed as it is. The link stays up, and its ports still
// list the width and the speed that they support.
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

// StuckInInit takes a port's link down and up, and has the port refuse to be armed.
// So the link stays in Init, and carries only subnet management.
func StuckInInit(port *topo.Port) Fault {
	return newFault("stuck in Init", func(f *Fabric) (fault.Effect, error) {
		p, err := f.managedPort(port)
		if err != nil {
			return nil, err
		}
		return fault.StuckInInit(p), nil
	})
}

// SwapCables makes two InfiniBand ports of one subnet trade their cables, until the
// fault is stopped. [Fabric.Topology] stays as it was, and so serves as the plan.
func SwapCables(one, other *topo.Port) Fault {
	return newFault("swap cables", func(f *Fabric) (fault.Effect, error) {
		a, b, err := f.twoPorts(one, other)
		switch {
		case err != nil:
			return nil, err
		case a.Link == b.Link:
			return nil, fmt.Errorf("%v and %v are on one cable", one, other)
		}
		return func(*fault.Injection) func() {
			swap := func() {
				if a.Link != b.Link { // which another swap can bring about
					fabric.Swap(a, b)
				}
			}
			swap()
			return swap
		}, nil
	})
}

// RaiseCounter makes one of a port's counters grow by so much in each second, and
// changes nothing else. [inspect.SymbolErrors] then shows a dirty connector, and
// [inspect.XmitWait], which counts in ticks of 4 ns, shows congestion.
func RaiseCounter(port *topo.Port, counter inspect.Counter, perSecond float64) Fault {
	const most = 1e9
	return counterFault("raise counter", port, counter, func(p *fabric.Port, value *uint64) fault.Effect {
		return fault.Raise(p, value, perSecond)
	}).require(perSecond > 0 && perSecond <= most, "a counter grows by more than 0 and at most %g a second, not %v", most, perSecond)
}

// SaturateCounter takes one of a port's counters to its maximum, as years of errors
// do. The counter stays there until it is reset, even if the fault stops.
func SaturateCounter(port *topo.Port, counter inspect.Counter) Fault {
	return counterFault("saturate counter", port, counter, func(_ *fabric.Port, value *uint64) fault.Effect {
		return func(*fault.Injection) func() {
			*value += math.MaxUint32
			return func() {}
		}
	})
}

func counterFault(name string, port *topo.Port, counter inspect.Counter, effect func(*fabric.Port, *uint64) fault.Effect) Fault {
	return newFault(name, func(f *Fabric) (fault.Effect, error) {
		p, err := f.cabledPort(port)
		if err != nil {
			return nil, err
		}
		c := &p.Counters
		value := map[inspect.Counter]*uint64{
			inspect.SymbolErrors: &c.SymbolErrors, inspect.LinkDowned: &c.LinkDowned, inspect.RcvErrors: &c.RcvErrors,
			inspect.RcvSwitchRelayErrors: &c.RcvSwitchRelayErrors, inspect.XmitDiscards: &c.XmitDiscards,
			inspect.VL15Dropped: &c.VL15Dropped, inspect.XmitWait: &c.XmitWait,
		}[counter]
		if value == nil {
			return nil, errors.New("it takes only the counters of symbol, receive and relay errors, link downs, discards, VL15 drops and XmitWait")
		}
		return effect(p, value), nil
	})
}
