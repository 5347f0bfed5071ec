//go:build judge && linux

package simrun_test

import (
	"fmt"
	"testing"
)

var ucxTransports = []string{"rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5"}

func TestJudgeUCXInfo(t *testing.T) {
	for _, topology := range []string{"pair", "roce:2"} {
		p := newPlace(t)
		output := p.run("--topology "+topology, "doorbell sim on host1 -- ucx_info -d")
		p.has(output, 0, `UCX +(WARN|ERROR)`, `failed to`)
		for _, transport := range ucxTransports {
			p.has(output, 1, `Transport: `+transport+`\n# +Device: mlx5_0:1\n.*\n# +System device: mlx5_0 `)
		}
	}
}

func TestJudgeUCXPerftest(t *testing.T) {
	const size, count = 20000, 20 // which takes a header inline, and the payload by address
	for topology, tests := range map[string][]string{"pair": {"tag_bw", "ucp_put_bw", "ucp_get"}, "roce:2": {"tag_bw"}} {
		for _, transport := range ucxTransports {
			for _, test := range tests {
				t.Run(topology+"/"+transport+"/"+test, func(t *testing.T) {
					// UCX sets RC connections up over UD.
					program := fmt.Sprintf("UCX_TLS=%s,ud_%s ucx_perftest", transport, transport[3:])
					if test == "ucp_get" { // one test has the verbs make the queues
						program = "UCX_IB_MLX5_DEVX=n " + program
					}
					p := newPlace(t)
					c := p.runCounted("--topology "+topology,
						fmt.Sprintf("between '%s' '%[1]s host0 -t %s -s %d -n %d -w 2'", program, test, size, count))
					p.has(c.output, 1, fmt.Sprintf(`^Final: +%d `, count))
					p.has(c.output, 0, `UCX +(WARN|ERROR)`)
					if test == "ucp_get" {
						c.carried("host0", "host1", size*count)
					} else {
						c.carried("host1", "host0", size*count)
					}
				})
			}
		}
	}
}

// From 1.16 on, UCX's default fence reads through a key that only DEVX can make. hack/install has the program.
func TestJudgeCurrentUCX(t *testing.T) {
	const size, count, warmUp = 20000, 20, 2
	for _, c := range []struct {
		topology, test, flags string
		payload               int
	}{
		{"pair", "ucp_put_bw", fmt.Sprint("-s ", size), size * count},
		{"roce:2", "ucp_put_bw", fmt.Sprint("-s ", size), size * count},
		{"pair", "tag_bw", fmt.Sprint("-E sleep -s ", size), size * count}, // which waits on a channel of DEVX
		{"pair", "ucp_fadd", "-s 8", 8 * count},                            // through a key with an offset
	} {
		t.Run(c.topology+"/"+c.test, func(t *testing.T) {
			const program = "UCX_TLS=rc_mlx5,ud_mlx5 ucx_perftest_current"
			p := newPlace(t)
			run := p.runCounted("--trace cmd --topology "+c.topology,
				fmt.Sprintf("between '%s' '%[1]s host0 -t %s %s -n %d -w %d'", program, c.test, c.flags, count, warmUp))
			p.has(run.output, 1, fmt.Sprintf(`^Final: +%d `, count))
			p.has(run.output, 0, `UCX +(WARN|ERROR)`)
			for _, host := range []string{"host0", "host1"} {
				if len(matches(run.output, host+` .* RTR2RTS_QP .*-> OK`)) == 0 {
					t.Errorf("%s connected no queue pair by DEVX:\n%.3000s", host, run.output)
				}
			}
			run.carried("host1", "host0", c.payload)
		})
	}
}
