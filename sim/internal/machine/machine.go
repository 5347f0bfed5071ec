// Package machine is how package sim hands its insides to package bridge,
// without exporting them.
package machine

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Machine is one kernel with the adapters of several hosts.
type Machine struct {
	Clock    *clock.Clock
	Kernel   *kernel.Kernel
	Adapters []*hca.Adapter
}

// Join makes a machine of one or more simulated hosts, which stay usable.
// Package sim sets it.
var Join func([]host.Host) (*Machine, error)
