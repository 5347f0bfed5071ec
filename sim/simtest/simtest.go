// Package simtest gives a test a simulated fabric in one line.
//
//	func TestSend(t *testing.T) {
//		fabric := simtest.New(t)
//		dev, err := uverbs.Open(fabric.Host(0), "")
//		...
//	}
//
// [Pair] also opens two devices and connects them, and [Wait] takes a completion.
//
// It needs no root, no device and no environment. Called inside a
// testing/synctest bubble, it gives a fabric in virtual time.
package simtest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// mostLeaks is how many leaks a failed test lists.
const mostLeaks = 20

// New returns a fabric of two hosts and a switch. See [NewWith].
func New(t testing.TB) *sim.Fabric {
	t.Helper()
	return NewWith(t, sim.Config{})
}

// NewWith returns a fabric that is closed when the test ends.
//
// Its [sim.Checks] are on: misuse fails the test, and so does anything that is
// still open at its end. [sim.Fabric.SetChecks] turns them off. A benchmark gets
// only the check for leaks, which costs it no time.
//
// A test that fails, for whatever reason, logs the fabric's diagnosis and its
// last packets. One that panics, deadlocks, is stopped by a mutex in its bubble or
// is about to hit go test's timeout writes them to standard error.
func NewWith(t testing.TB, config sim.Config) *sim.Fabric {
	t.Helper()
	fabric, err := sim.New(config)
	check(t, err)
	checks := sim.AllChecks
	if _, measures := t.(*testing.B); measures {
		checks = sim.CheckLeaks
	}
	fabric.SetChecks(checks)
	watchForHang(t, fabric)
	t.Cleanup(func() {
		t.Helper()
		report(t, fabric)
		if err := fabric.Close(); err != nil {
			t.Error(err)
		}
	})
	return fabric
}

func report(t testing.TB, fabric *sim.Fabric) {
	t.Helper()
	// A test that stopped early had no chance to close things, or to close them in order.
	switch {
	case panicking():
		sayLastWords(t, fabric, "panicked")
	case t.Failed():
		t.Log(describe(fabric.Diagnose()))
	case !t.Skipped():
		reportMisuse(t, fabric)
	}
}

func reportMisuse(t testing.TB, fabric *sim.Fabric) {
	t.Helper()
	d := fabric.Diagnose()
	for _, f := range d.Findings {
		if isMisuse(f) {
			t.Error(f)
		}
	}
	if fabric.Checks()&sim.CheckLeaks != 0 {
		endClosedStreams(fabric)
		reportLeaks(t, fabric.Leaks())
	}
	if t.Failed() && len(d.Findings) > 0 { // the last packets say nothing of a leak
		d.Findings = slices.DeleteFunc(d.Findings, isMisuse)
		t.Log(list(d))
	}
}

// endClosedStreams stops the streams that still deliver after their Close, which are no leak.
func endClosedStreams(fabric *sim.Fabric) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, h := range fabric.Hosts() {
		for _, adapter := range h.Adapters() {
			_ = cm.Flush(ended, adapter) // Close has said whether bytes may be lost
		}
	}
}

func isMisuse(f sim.Finding) bool { return f.Outcome == sim.Misused }

// allWell tells whoever waits in vain to look at the program, and not at the fabric.
const allWell = `the fabric's diagnosis: no request has failed, is held up or was lost
  if a wait got nothing, check that the request or message that it waited for was posted
`

func describe(d sim.Diagnosis) string {
	if len(d.Findings) == 0 {
		return strings.TrimSpace(allWell + list(d))
	}
	return list(d)
}

func list(d sim.Diagnosis) string {
	var parts []string
	if len(d.Findings) > 0 {
		parts = append(parts, "the fabric's diagnosis:", indent(d.String()))
	}
	if len(d.Packets) > 0 {
		parts = append(parts, "the last packets:", indent(strings.Join(d.Packets, "\n")))
	}
	return strings.Join(parts, "\n")
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }

func reportLeaks(t testing.TB, leaks []sim.Leak) {
	t.Helper()
	for _, leak := range leaks[:min(len(leaks), mostLeaks)] {
		t.Error(leak)
	}
	if len(leaks) > mostLeaks {
		t.Errorf("and %d more were never closed", len(leaks)-mostLeaks)
	}
}
