package simtest_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
)

// firstToWake wakes two goroutines at one instant, and returns which runs first.
func firstToWake(t *testing.T, fabric *sim.Fabric) int {
	var (
		both  sync.WaitGroup
		order = make(chan int, 2)
		wake  []func() error
	)
	for i := range 2 {
		listener, err := fabric.Host(0).Listen(t.Context(), ":0")
		if err != nil {
			t.Fatal(err)
		}
		wake = append(wake, listener.Close)
		both.Go(func() {
			_, _ = listener.Accept()
			order <- i
		})
	}
	synctest.Wait()
	for _, closeListener := range wake {
		_ = closeListener()
	}
	both.Wait()
	return <-order
}

func TestSeedsVaryTheOrderOfGoroutinesRepeatably(t *testing.T) {
	var runs [2][]int
	for i := range runs {
		simtest.Seeds(t, 20, sim.Config{}, func(t *testing.T, f *sim.Fabric) { runs[i] = append(runs[i], firstToWake(t, f)) })
	}
	if len(runs[0]) != 20 || !slices.Equal(runs[0], runs[1]) || !slices.Contains(runs[0], 0) || !slices.Contains(runs[0], 1) {
		t.Errorf("the first to wake were %v", runs)
	}
}

// failBy, in the environment of a copy of this test, says how that is to fail.
const failBy = "SIMTEST_FAIL_BY"

func TestSeedsSayHowToReplay(t *testing.T) {
	if way := os.Getenv(failBy); way != "" {
		t.Run("a (racy) one", func(t *testing.T) {
			simtest.Seeds(t, 100, sim.Config{Seed: 40}, func(t *testing.T, f *sim.Fabric) {
				switch {
				case f.Host(0).Seed()%8 != 0:
				case way == "deadlock":
					<-make(chan struct{})
				case way == "panic":
					panic(way)
				default:
					t.Fatal(way)
				}
			})
		})
		return
	}
	advice := regexp.MustCompile(`seed \d+ failed; replay it with: go test -run '(.*)'`)
	for _, way := range []string{"error", "panic", "deadlock"} {
		run := func(pattern string) (output string, found []string) {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", pattern)
			cmd.Env = append(os.Environ(), failBy+"="+way)
			text, err := cmd.CombinedOutput()
			all := advice.FindAllStringSubmatch(string(text), -1)
			if err == nil || len(all) != 1 {
				t.Fatalf("%s: want one failure with its advice, got %v:\n%s", way, err, text)
			}
			return string(text), all[0]
		}
		series, first := run("^" + t.Name() + "$")
		replay, second := run(first[1])
		if first[0] != second[0] || strings.Count(replay, "=== RUN") != 3 || strings.Count(series, "=== RUN") <= 3 {
			t.Errorf("%s: the series gave\n%s\nand its replay\n%s", way, series, replay)
		}
	}
}
