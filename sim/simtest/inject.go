package simtest

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
)

// Inject starts a fault, and ends the test if the fault makes no sense. A test that fails
// logs how often the fault struck, since not every fault leaves a finding.
func Inject(t testing.TB, fabric *sim.Fabric, fault sim.Fault) *sim.Injection {
	t.Helper()
	injection, err := fabric.Inject(fault)
	check(t, err)
	_, file, line, _ := runtime.Caller(1) // in a bubble, the log gives no cleanup's origin
	t.Cleanup(func() {
		t.Helper()
		if t.Failed() {
			t.Logf("a fault was injected at %s:%d; hits: %d", filepath.Base(file), line, injection.Hits())
		}
	})
	return injection
}
