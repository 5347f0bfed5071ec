//go:build judge

package commands_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Under a cap on memory, each command must end with the limit named, and not with Go's stack dump.
func TestJudgeMemoryCap(t *testing.T) {
	for line, want := range map[string]string{
		"pingpong srq -c -s 1073741824":       "the limit is 256 MiB",
		"pingpong rc -s 1G --budget 8G":       "ulimit -v",
		"fabtest msg_bw -S 1G --budget 8G":    "ulimit -v",
		"limits --budget 8G":                  "limited by this process's limit on memory",
		"fabtest msg_bw -v -S all -I 1 -w 0 ": "lower -W",
	} {
		out, _ := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -v 1048576; exec "$0" `+line+" --sim", os.Getenv("DOORBELL")).CombinedOutput()
		if !strings.Contains(string(out), want) || strings.Contains(string(out), "goroutine") {
			t.Errorf("%s printed:\n%.1000s", line, out)
		}
	}
}

func TestJudgeTopologiesUnderMemoryCap(t *testing.T) {
	const wide = `seq -f 'Ca 254 "%g"' 8000 | `
	for _, c := range []struct{ input, topology, want string }{
		{wide, "/dev/stdin", "limit of 131072 adapter ports"},
		{"", "/dev/zero", "limit of 128 MiB"},
		{"", "fattree:56", "ulimit -v"},
		{"", "fattree:24", "host-0-0-0"},
	} {
		script := c.input + `(ulimit -v 1048576; exec "$0" query nodedesc --topology "$1")`
		out, _ := exec.CommandContext(t.Context(), "sh", "-c", script, os.Getenv("DOORBELL"), c.topology).CombinedOutput()
		if !strings.Contains(string(out), c.want) || strings.Contains(string(out), "goroutine") {
			t.Errorf("%s printed:\n%.1000s", c.topology, out)
		}
	}
}
