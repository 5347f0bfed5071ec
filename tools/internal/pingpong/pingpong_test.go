package pingpong_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
)

func run(t *testing.T, args string) clitest.Result {
	t.Helper()
	return clitest.Run(t, pingpong.Command(), strings.Fields(args)...)
}

func TestStockOutputOnEveryRun(t *testing.T) {
	const address = ` LID 0x000\d, QPN 0x[0-9a-f]{6}, PSN 0x[0-9a-f]{6}`
	for _, v := range []struct {
		name, beforeGID string
		qps, bytes      int
	}{{"rc", ",", 1, 819200}, {"uc", ",", 1, 819200}, {"ud", ":", 1, 204800}, {"srq", ",", 16, 819200}} {
		want := regexp.MustCompile(fmt.Sprintf(`^(  local address: %s%s GID ::\n){%d}(  remote address:%[1]s, GID ::\n){%[3]d}`+
			`%d bytes in 0.00 seconds = \d+\.\d\d Mbit/sec\n100 iters in 0.00 seconds = \d+\.\d\d usec/iter\n$`, address, v.beforeGID, v.qps, v.bytes))
		for _, flags := range []string{"", "-e", "-l 3 -c", "-e -l 3"} {
			args := v.name + " --sim -n 100 -r 40 " + flags
			first := run(t, args).OK()
			if !want.MatchString(first) {
				t.Errorf("%s printed:\n%s", args, first)
			}
			if again := run(t, args).OK(); again != first {
				t.Errorf("%s printed:\n%s\nand then:\n%s", args, first, again)
			}
		}
	}
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]string{
		"rc -s 0 -n 3":             "0 bytes in",
		"rc -s 1 -c -r 1 -n 5":     "10 bytes in",
		"uc -s 0x2001 -m 256 -n 2": "32772 bytes in",
		"ud -s 4096 -r 1 -n 3 -c":  "24576 bytes in",
		"ud -s 8 -g 0 -n 3":        "GID fe80::",
		"srq -q 255 -n 7 -s 16":    "7 iters in",
		"srq -q 3 -r 3 -n 50 -c":   "50 iters in",
		"rc -t -n 3 -d mlx5_0":     "Average receive completion clock cycles = 29",
	} {
		t.Run(args, func(t *testing.T) { run(t, args+" --sim").Prints(want) })
	}
}

func TestJSON(t *testing.T) {
	var got struct {
		Local, Remote []struct{ LID int }
		Bytes         int
		Seconds       float64
		Modelled      bool
	}
	run(t, "srq --sim --json -q 2 -n 10").JSON(&got)
	if len(got.Local) != 2 || slices.Equal(got.Local, got.Remote) || got.Bytes != 81920 || got.Seconds <= 0 || !got.Modelled {
		t.Errorf("got %+v", got)
	}
}

func TestLink(t *testing.T) {
	clitest.Process{Name: "/usr/bin/ibv_ud_pingpong"}.Run(t, pingpong.Command(), "--sim", "-n", "2").Prints("4096 bytes in")
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		args   string
		code   int
		phrase string
	}{
		{"rc -l 16", 2, "--sl 16 is outside 0-15"},
		{"rc -n 0", 2, "--iters"},
		{"rc -p 65536", 2, "--port"},
		{"uc -m 1500", 2, "--mtu"},
		{"srq -q 256", 2, "--num-qp"},
		{"srq -r 15", 2, "too small for 16 QPs"},
		{"rc -o", 2, "--odp"},
		{"rc --timeout 0", 2, "--timeout"},
		{"rc --sim host1", 2, "--peer"},
		{"rc", 1, "--sim"},
		{"rc --sim -d mlx5_9", 1, `named "mlx5_9"; there are mlx5_0`},
		{"rc --sim -i 2", 1, "no port 2"},
		{"rc --sim -g 5", 1, "GID index 5"},
		{"rc --sim --no-sm", 1, "no subnet manager"},
		{"rc --sim -s 2000000000", 1, "longest message"},
		{"ud --sim -s 4097", 1, "larger than port MTU (4096)"},
	} {
		t.Run(tc.args, func(t *testing.T) { run(t, tc.args).Fails(tc.code, tc.phrase) })
	}
}
