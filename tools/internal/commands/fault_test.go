package commands_test

import (
	"strings"
	"testing"
)

func TestCommandsUnderFaults(t *testing.T) {
	const tree = " --topology fattree:4 --fault "
	for _, c := range []struct {
		line           string
		code           int
		stdout, stderr string
	}{
		{"discover" + tree + "drop=0.02", 0, `"host-3-1-1"`, ""},
		{"discover" + tree + "ignore-mads=core-0", 1, `"host-3-1-1"`, "the node behind it is left out"},
		{"discover" + tree + "remove-device=0,after=20us", 1, "", "mlx5_0 port 1 has failed or was removed"},
		{"route 2 36" + tree + "cut=edge-0-0:4", 0, `"agg-0-0"`, ""},
		{"route 2 36" + tree + "cut=edge-0-0:4 --fault kill-sm", 1, "", "port 4, which is Down"},
		{"counters --errors" + tree + "corrupt=0.02", 1, "PortRcvErrors=", ""},
		{"counters --errors" + tree + "cut=core-0:1", 1, "LinkDownedCounter=1", "2 of 96 ports have errors"},
		{"counters --all" + tree + "ignore-mads=core-0,class=performance", 1, `"host-3-1-1"`, "4 of the ports were out of reach"},
		{"query portinfo 3 --sim --fault slow=1,speed=SDR,width=1x", 0, "1x\n", ""},
		{"query path host1 --sim --fault kill-sm", 1, "", "no answer"},
		{"query path host1 --sim --fault refuse-mads=switch0,class=sa,status=busy", 1, "", "busy"},
		{"qos check --sim --fault refuse-mads=switch0,attribute=VLArbitrationTable", 1, `FAIL  "switch0"`, "the check failed"},
		{"export --once --fabric --sim --fault kill=1", 0, "rdma_up 1", ""},
		{"fabtest msg_pingpong --sim -v -S 4k -I 20 --fault drop=0.05", 0, "4k ", ""},
		{"fabtest msg_pingpong --sim --fault kill=1,after=1ms", 104, "", "diagnosis: host0"},
		{"stat --sim --fault remove-device=0", 0, "0 HCA found", ""},
		{"stat --sim --fault drop", 0, "mlx5_0", `warning: --fault "drop" never struck`},
		{"stat --sim --fault drop=2", 2, "", "not from 0 to 1"},
		{"pingpong rc --topology roce:2 --fault pause-storm=1", 1, "", `"host1" port 1 keeps priority 0 paused`},
		{"pingpong rc -n 9 --topology roce:2 --fault pause-storm=1,for=1ms", 0, "9 iters", "diagnosis: pause storm"},
		{"pingpong rc -n 9 --topology roce:2 --fault pfc-off=switch0 --roce ecn=off --roce buffer=1M", 0, "9 iters", ""},
		{"export --once --topology roce:2", 0, `counter="np_cnp_sent"`, ""},
		{"stat --topology roce:2 --roce buffer=1M,headroom=2M", 2, "", "a buffer of 1048576 bytes is too small for switch0"},
		{"stat --sim --roce pfc=off", 2, "", "applies only to Ethernet"},
		{"sim run --fault cut=9 -- true", 2, "", "the hosts 0 (host0) to 1 (host1)"},
	} {
		stdout, stderr, code := run(t, "doorbell "+c.line)
		if code != c.code || !strings.Contains(stdout, c.stdout) || !strings.Contains(stderr, c.stderr) || c.stderr == "" && strings.Contains(stderr, "--") {
			t.Errorf("%s: exit code %d\n%s%s", c.line, code, stdout, stderr)
		}
	}
}

func TestOnlyTroubleIsDiagnosedAfterASuccess(t *testing.T) {
	const cluster = "doorbell perf cluster --topology roce-fattree:4 -n 4 --host 0,1,2,3,4,5,6,7"
	for flags, want := range map[string]int{"": 0, " --pattern ring": 0, " --roce ecn=on": 1, " --pattern permutation": 1} {
		_, stderr, code := run(t, cluster+flags)
		if code != 0 || strings.Count(stderr, "diagnosis: ") != want || strings.Count(stderr, "diagnosis: ECMP collision") != want {
			t.Errorf("%q: exit code %d, want 0 and %d collisions\n%s", flags, code, want, stderr)
		}
	}
}
