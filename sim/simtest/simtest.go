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
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
)

const (
	// mostLeaks is how many leaks a failed test lists.
	mostLeaks = 20
	// lastWords is how long before go test's timeout a test that hangs is diagnosed.
	lastWords = time.Second
)

var stderr io.Writer = os.Stderr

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
// last packets. So does one in real time that is about to hit go test's timeout.
func NewWith(t testing.TB, config sim.Config) *sim.Fabric {
	t.Helper()
	fabric, err := sim.New(config)
	if err != nil {
		t.Fatal(err)
	}
	checks := sim.AllChecks
	if _, measures := t.(*testing.B); measures {
		checks = sim.CheckLeaks
	}
	fabric.SetChecks(checks)
	diagnoseHang(t, fabric)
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
	d := fabric.Diagnose()
	// A test that stopped early had no chance to close things, or to close them in order.
	if !t.Failed() && !t.Skipped() {
		for _, f := range d.Findings {
			if isMisuse(f) {
				t.Error(f)
			}
		}
		d.Findings = slices.DeleteFunc(d.Findings, isMisuse)
		if fabric.Checks()&sim.CheckLeaks != 0 {
			reportLeaks(t, fabric.Leaks())
		}
	}
	if text := describe(d); t.Failed() && text != "" {
		t.Log(text)
	}
}

func isMisuse(f sim.Finding) bool { return f.Outcome == sim.Misused }

func describe(d sim.Diagnosis) string {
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

// diagnoseHang writes to stderr, because go test's timeout runs no cleanup and
// prints no log. A bubble has no deadline.
func diagnoseHang(t testing.TB, fabric *sim.Fabric) {
	test, limited := t.(interface{ Deadline() (time.Time, bool) })
	if now := time.Now(); !limited || now == now.Round(0) { //nolint:staticcheck // only a bubble's time lacks a monotonic reading
		return
	}
	if deadline, set := test.Deadline(); set {
		timer := time.AfterFunc(time.Until(deadline)-lastWords, func() {
			fmt.Fprintf(stderr, "%s is about to time out\n%s\n", t.Name(), describe(fabric.Diagnose()))
		})
		t.Cleanup(func() { timer.Stop() })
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
