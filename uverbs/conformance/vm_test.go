//go:build vm && linux

package conformance_test

import "testing"

// An emulated processor moves a few megabytes a second. 8 MiB is the port's maximum on Linux 6.1.
func TestVMConformance(t *testing.T) { local("rxe0,rxe1", 8<<20).runAll(t) }
