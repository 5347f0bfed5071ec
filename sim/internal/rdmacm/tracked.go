package rdmacm

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Tracked is an id as Linux's resource tracker knows it.
type Tracked struct {
	ID            uint32
	Owner         *kernel.Process
	Port          ib.Port // zero for a listener on every address
	Space         uint16
	Datagram      bool
	State         uint8 // enum rdma_cm_state
	QPN           ib.QPN
	Local, Remote netip.AddrPort
}

// stateNumbers follows enum rdma_cm_state in Linux's core/cma_priv.h.
var stateNumbers = [...]uint8{
	idle: 0, resolvingAddress: 1, addressResolved: 2, resolvingRoute: 3, routeResolved: 4,
	connecting: 5, disconnected: 6, bound: 7, listening: 8, evicted: 9, destroyed: 10,
}

// Tracked lists the ids that use a device. One that listens on every address uses them all.
func (s *Stack) Tracked(device *kernel.Device) (all []Tracked) {
	for _, number := range slices.Sorted(maps.Keys(s.ids)) {
		i := s.ids[number]
		t := Tracked{
			ID: number, Owner: i.file.opener, Space: i.space, Datagram: i.datagram,
			State: stateNumbers[i.state], QPN: i.qpn, Local: i.local, Remote: i.remote,
		}
		switch {
		case i.link != nil && i.Node == device.Identity.Node:
			t.Port = i.Number
		case i.link != nil || i.state != listening:
			continue
		}
		all = append(all, t)
	}
	return all
}
