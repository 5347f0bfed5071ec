package sim

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// PauseStorm has a host's selected RoCE adapter pause every lossless priority without
// end, as one does that has stopped receiving. The pauses spread to all who send
// through the same queues, until the switch's watchdog drops what waits for the host.
func PauseStorm(h *Host) Fault {
	return newFault("pause storm", func(f *Fabric) (fault.Effect, error) {
		if err := f.owns(h); err != nil {
			return nil, err
		}
		if h.adapter.Node.LinkLayer != ib.Ethernet {
			return nil, fmt.Errorf("%v is on InfiniBand, which has no pause frames", h)
		}
		return func(*fault.Injection) func() { return ethernet.Storm(h.adapter.Node) }, f.needPFC()
	})
}

// PFCOff has an Ethernet switch or router neither send nor obey pauses, as one does
// that was left out of a lossless network's set-up. It drops packets when it is
// full, and so do its neighbours.
func PFCOff(node *topo.Node) Fault {
	return newFault("PFC off", func(f *Fabric) (fault.Effect, error) {
		n, err := f.simulatedNode(node)
		if err != nil {
			return nil, err
		}
		if n.Switch == nil || n.LinkLayer != ib.Ethernet {
			return nil, fmt.Errorf("%v is not an Ethernet switch or router", node)
		}
		return func(*fault.Injection) func() { return ethernet.TurnPFCOff(n) }, f.needPFC()
	})
}

func (f *Fabric) needPFC() error {
	if f.ethernet.Lossless == 0 {
		return errors.New("PFC is off in the whole fabric")
	}
	return nil
}
