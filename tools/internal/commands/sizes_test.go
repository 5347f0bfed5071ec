package commands_test

import (
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/commands"
)

func TestEverySizeTakesUnits(t *testing.T) {
	aboutSize := regexp.MustCompile(`^(size|mtu|buffer|budget|inject) |\bSIZE\b|BYTES|\bbytes\b|many .?[KMG]iB`)
	found := 0
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Name == "fault" || flag.Name == "roce" || flag.Value.Type() == "bool" || !aboutSize.MatchString(flag.Name+" "+flag.Usage) {
				return
			}
			found++
			for text, want := range map[string]int64{"4K": 4 << 10, "1M": 1 << 20, "8192": 8192} {
				err := flag.Value.Set(text)
				if got, _ := bytesize.Parse(flag.Value.String()); err != nil || got != want {
					t.Errorf("%s --%s %s gives %d: %v", cmd.CommandPath(), flag.Name, text, got, err)
				}
			}
		})
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(commands.Root())
	if found < 17 {
		t.Errorf("found only %d flags for a size", found)
	}
	out, errs, code := run(t, "doorbell pingpong uc --sim -n 2 -s 8K -m 4K --fault delay=1us,min-size=4K,max-size=1M")
	if code != 0 || !strings.Contains(out, "32768 bytes") || strings.Contains(errs, "never struck") {
		t.Errorf("exit code %d\n%s%s", code, out, errs)
	}
}

func TestFlagsCannotExhaustMemory(t *testing.T) {
	const budget = "the limit is 256 MiB"
	for line, want := range map[string]string{
		"pingpong srq -c -s 1073741824":        "33 GiB, and " + budget,
		"pingpong srq -c -q 255 -s 1M":         budget,
		"pingpong uc -s 1G":                    budget,
		"pingpong rc -s 1M --budget 64K":       "the limit is 64 KiB",
		"pingpong rc -r 4000000":               "limit is 32768 receives",
		"pingpong srq -r 4000000":              "receives in a queue",
		"fabtest msg_bw -S 1G":                 budget,
		"fabtest msg_bw -v -S all":             budget,
		"fabtest rma_bw -v -W 4096":            budget,
		"fabtest shared_ctx -S 64M":            budget,
		"fabtest multi_ep -S 1M --budget 8M":   "the limit is 8 MiB",
		"fabtest msg_bw -W 4096 -j 4K -S 4000": "",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, errs, code := run(t, "doorbell "+line+" --sim")
		runtime.ReadMemStats(&after)
		if taken := (after.TotalAlloc - before.TotalAlloc) >> 20; code == 0 || !strings.Contains(errs, want) || taken > 64 {
			t.Errorf("%s: exit code %d after allocating %d MiB\n%s", line, code, taken, errs)
		}
	}
}
