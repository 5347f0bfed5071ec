// Package hostflag finds the simulated host that a flag names.
package hostflag

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
)

// Find takes what [sim.Fabric.FindHost] takes.
func Find(fabric *sim.Fabric, name string) (*sim.Host, error) { return fabric.FindHost(name) }

// Range names the first adapter and the last, for a user who named none of them.
func Range(fabric *sim.Fabric) string {
	last := fabric.Topology().Size().Adapters - 1
	return fmt.Sprintf("0 (%v) to %d (%v)", fabric.Host(0), last, fabric.Host(last))
}
