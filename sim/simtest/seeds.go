package simtest

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
)

// usualJitter is about a round trip, so that what usually comes first often does not.
const usualJitter = 2 * time.Microsecond

// Seeds runs a test on n fabrics, in virtual time and with jittered timing. Their
// seeds count up from config.Seed. A config.Jitter of zero means 2 µs.
//
// Each run is a subtest named seed=N, in a synctest bubble of its own. The first
// that fails ends the series, and logs the command that runs it alone. It fails
// again there, unless the test's own goroutines race or it has another source of
// chance than [sim.Host.Seed].
func Seeds(t *testing.T, n int, config sim.Config, test func(t *testing.T, fabric *sim.Fabric)) {
	t.Helper()
	if n < 1 {
		t.Fatalf("simtest: Seeds needs at least one seed, not %d", n)
	}
	config.Jitter = cmp.Or(config.Jitter, usualJitter)
	for range n {
		if !t.Run(fmt.Sprint("seed=", config.Seed), func(t *testing.T) { runSeed(t, config, test) }) {
			return
		}
		config.Seed++
	}
}

func runSeed(t *testing.T, config sim.Config, test func(*testing.T, *sim.Fabric)) {
	advice := fmt.Sprintf("seed %d failed; replay it with: go test -run %s", config.Seed, runPattern(t.Name()))
	// A panic ends the process, and the log may be lost with it.
	advisePanic := func() {
		if failure := recover(); failure != nil {
			fmt.Fprintln(os.Stderr, advice)
			panic(failure)
		}
	}
	defer advisePanic() // a deadlock panics here, outside the bubble
	t.Cleanup(func() {
		if t.Failed() {
			fmt.Fprintln(t.Output(), advice)
		}
	})
	synctest.Test(t, func(t *testing.T) {
		defer advisePanic()
		test(t, NewWith(t, config))
	})
}

// runPattern returns, quoted for a shell, the -run flag that selects one test.
func runPattern(name string) string {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
	return "'" + strings.ReplaceAll(pattern, "'", `'\''`) + "'"
}
