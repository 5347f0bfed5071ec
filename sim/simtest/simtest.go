// Package simtest gives a test a simulated fabric in one line.
//
//	func TestSend(t *testing.T) {
//		fabric := simtest.New(t)
//		dev, err := uverbs.Open(fabric.Host(0), "")
//		...
//	}
//
// It needs no root, no device and no environment. Called inside a
// testing/synctest bubble, it gives a fabric in virtual time.
package simtest

import (
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
)

// mostLeaks is how many leaks a failed test lists.
const mostLeaks = 20

// New returns a fabric of two hosts and a switch. See [NewWith].
func New(t testing.TB) *sim.Fabric {
	t.Helper()
	return NewWith(t, sim.Config{})
}

// NewWith returns a fabric that is closed when the test ends. If anything is
// still open on its hosts by then, the test fails and names it.
func NewWith(t testing.TB, config sim.Config) *sim.Fabric {
	t.Helper()
	fabric, err := sim.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		t.Helper()
		// A test that stopped early had no chance to close things.
		if !t.Failed() && !t.Skipped() {
			reportLeaks(t, fabric.Leaks())
		}
		if t.Failed() {
			logDiagnosis(t, fabric.Diagnose())
		}
		if err := fabric.Close(); err != nil {
			t.Error(err)
		}
	})
	return fabric
}

func logDiagnosis(t testing.TB, d sim.Diagnosis) {
	t.Helper()
	if len(d.Findings) > 0 {
		t.Log("the fabric's diagnosis:\n" + d.String())
	}
	if len(d.Packets) > 0 {
		t.Log("the last packets:\n" + strings.Join(d.Packets, "\n"))
	}
}

func reportLeaks(t testing.TB, leaks []sim.Leak) {
	t.Helper()
	for _, leak := range leaks[:min(len(leaks), mostLeaks)] {
		t.Error(leak)
	}
	if len(leaks) > mostLeaks {
		t.Errorf("and %d more were never closed", len(leaks)-mostLeaks)
	}
}
