//go:build judge && linux

package sim_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
)

// The stock tools bring libmlx5's own address vectors, and a hop limit of 1
// that the kernel must replace for a connection to cross the router.
func TestJudgeStockPingpongsOnRoCE(t *testing.T) {
	const script = `timeout 20 "$@" -d mlx5_0 >/dev/null &
		for try in $(seq 50); do timeout 20 "$@" -d mlx5_1 localhost && break; sleep 0.1; done; wait $!`
	for _, tc := range []struct {
		kind, spec string
		index      int
	}{
		{"rc", twoSubnets, ipv4V2}, {"uc", twoSubnets, ipv6V2}, {"ud", oneSubnet, ipv4V2}, {"ud", oneSubnet, linkLocalV1},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			free := got(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
			_, port, _ := net.SplitHostPort(free.Addr().String())
			check(t, free.Close())
			out, err := exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), "sim", "run", "--topology", tc.spec, "--", "sh", "-c", script, "sh",
				"ibv_"+tc.kind+"_pingpong", "-n", "20", "-p", port, "-g", fmt.Sprint(tc.index)).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			namesAll(t, string(out), "20 iters in")
		})
	}
}
