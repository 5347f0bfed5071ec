//go:build judge && linux

package simrun_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestJudgeDevinfo(t *testing.T) {
	p := newPlace(t)
	output := p.run("", "ibv_devinfo -v")
	p.has(output, 1, `hca_id:\smlx5_0`, `hca_id:\smlx5_1`, `port_lid:\s+2$`, `port_lid:\s+3$`, `GID\[  0\]:\s+fe80:.*:0001$`)
	p.has(output, 2, `state:\s+PORT_ACTIVE`, `active_mtu:\s+4096`, `link_layer:\s+InfiniBand`, `vendor_part_id:\s+4123`, `active_speed:\s+25.0 Gbps`)
	p.has(p.run("--no-sm", "ibv_devinfo"), 2, "PORT_INIT", `port_lid:\s+0$`)
	p.has(p.run("--topology roce:2", "ibv_devinfo -v"), 2, `link_layer:\s+Ethernet`, `::ffff:10.0.0.\d, RoCE v2`)
}

// both returns a script that runs a server on mlx5_0 and its client on mlx5_1.
func both(server, client string) string {
	return fmt.Sprintf("both '%s -d mlx5_0' '%s -d mlx5_1 127.0.0.1'\n", server, client)
}

func TestJudgePingpongs(t *testing.T) {
	for _, kind := range []string{"rc", "uc", "ud", "srq"} {
		stock, ours := "ibv_"+kind+"_pingpong -e -c -n 50", "doorbell pingpong "+kind+" -e -c -n 50"
		polled := "ibv_" + kind + "_pingpong -c -n 50"
		for name, tc := range map[string]struct{ flags, server, client string }{
			"events":     {"", stock, stock},
			"polled":     {"", polled, polled},
			"our server": {"", ours, stock},
			"our client": {"", stock, ours},
			"RoCE":       {"--topology roce:2", stock + " -g 3", ours + " -g 3"},
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				p := newPlace(t)
				output := p.run(tc.flags, both(tc.server, tc.client))
				p.has(output, 2, `^50 iters in`, `^[1-9]\d+ bytes in`)
				p.has(output, 0, "invalid data")
			})
		}
	}
}

func TestJudgePerftest(t *testing.T) {
	commands := []string{"ib_write_bw -q 32", "ib_send_lat -e", "ib_send_bw -c UD", "ib_send_bw --use-srq", "ib_write_bw -c UC", "ib_send_bw -c UD -g"}
	for _, operation := range []string{"send", "write", "read", "atomic"} {
		commands = append(commands, "ib_"+operation+"_bw", "ib_"+operation+"_lat")
	}
	for _, command := range commands {
		t.Run(command, func(t *testing.T) {
			p := newPlace(t)
			command += " -F -n 20"
			p.run("", both(command, command))
			p.has(p.read("client.out"), 1, `^ \d+\s+(20|640)\s+[\d.]+\s+[\d.]*[1-9]`) // size, iterations and figures
		})
	}
}

func TestJudgePeerOfAKilledProgram(t *testing.T) {
	p := newPlace(t)
	output := p.run("", `
		ib_write_bw -F -D 600 -d mlx5_0 >/dev/null & server=$!
		await listening
		ib_write_bw -F -D 600 -d mlx5_1 127.0.0.1 & client=$!
		await received mlx5_0 5000
		kill -KILL $server
		wait $client || echo the client failed
		`+both("ibv_rc_pingpong -e -n 5", "ibv_rc_pingpong -e -n 5"))
	p.has(output, 1, "Failed status 12:", "the client failed")
	p.has(output, 2, "^5 iters")
}

func TestJudgeFaults(t *testing.T) {
	p := newPlace(t)
	const pingpong = "ibv_rc_pingpong -e -c -n 20"
	output := p.run("--fault drop,traffic=data,skip=10,count=3", both(pingpong, pingpong))
	p.has(output, 2, "^20 iters")
	p.has(output, 0, "never struck", "invalid data")

	output = p.exits(1, p.script("--fault drop,traffic=data", both(pingpong, pingpong)))
	p.has(output, 1, "^Failed status transport retry counter exceeded", "diagnosis: .*host1.*inject")
}

func TestJudgeTraceAndCapture(t *testing.T) {
	p := newPlace(t)
	const pingpong = "ibv_rc_pingpong -e -n 3 -s 100"
	output := p.run("--trace all --capture run.pcap", both(pingpong, pingpong)+"smpquery -C mlx5_1 -D nodedesc 0,1")
	for _, who := range []string{"host0 uverbs0", "host1 uverbs1"} {
		p.has(output, 1, who+` REG_MR .*Length=100 .*-> .*LKey=`, who+` MODIFY_QP .*QPState=RTS`)
		p.has(output, 3, who+` send WQE: SEND.* 100 bytes`, who+` receive WQE: .* 100 bytes`, who+` CQE: requester`, who+` CQE: responder.* 100 bytes`)
	}
	p.has(output, 1, `host1 umad1 MAD to .*SubnGet\(NodeDescription\)`, `host1 umad1 MAD from .*SubnGetResp\(NodeDescription\)`)

	packets := p.exits(0, p.command("tshark", "-r", "run.pcap"))
	p.has(packets, 6*2, "RC Send Only") // on each of two links
	p.has(packets, 1, `SubnGetResp\(NodeDescription\)`)
	p.has(packets, 0, "Malformed")
}

// This is the only test of the seam's Linux side together with the mlx5 provider.
func TestJudgeConformance(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "conformance.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", binary, "../../../uverbs/conformance")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	newPlace(t).exits(0, build)
	for _, topology := range []string{"pair", "roce:2"} {
		t.Run(topology, func(t *testing.T) {
			p := newPlace(t)
			output := p.run("--topology "+topology, binary+" -test.v -test.run '^TestConformance$' -devices mlx5_0,mlx5_1")
			p.has(output, 0, "--- (SKIP|FAIL)")
			passed := strings.Count(output, "--- PASS: TestConformance/mlx5_0,mlx5_1/")
			t.Logf("%d cases pass", passed)
			if passed < 50 {
				t.Errorf("too few cases ran:\n%s", output)
			}
		})
	}
}
