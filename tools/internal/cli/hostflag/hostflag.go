// Package hostflag finds the simulated host that a flag names.
package hostflag

import (
	"fmt"
	"strconv"

	"github.com/doorbell-rdma/doorbell/sim"
)

// Find takes a host's number from 0, or what [sim.Fabric.FindHost] takes.
func Find(fabric *sim.Fabric, name string) (*sim.Host, error) {
	hosts := fabric.Hosts()
	if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(hosts) {
		return hosts[i], nil
	}
	return fabric.FindHost(name)
}

// Range names the first host and the last, for a user who named none of them.
func Range(fabric *sim.Fabric) string {
	hosts := fabric.Hosts()
	return fmt.Sprintf("0 (%s) to %d (%s)", hosts[0].Name(), len(hosts)-1, hosts[len(hosts)-1].Name())
}
