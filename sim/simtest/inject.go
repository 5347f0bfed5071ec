package simtest

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
)

// Inject starts a fault, and ends the test if the fault makes no sense.
func Inject(t testing.TB, fabric *sim.Fabric, fault sim.Fault) *sim.Injection {
	t.Helper()
	injection, err := fabric.Inject(fault)
	check(t, err)
	return injection
}
