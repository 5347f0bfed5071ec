//go:build judge && linux

package simrun_test

import (
	"fmt"
	"testing"
)

func TestJudgePerfClusterUnderMPI(t *testing.T) {
	const payload = 4 * 64 << 10
	for mpi, topology := range map[string]string{"mpich": "star:4", "openmpi": "roce:4"} {
		t.Run(mpi, func(t *testing.T) {
			p := newPlace(t)
			c := p.runCounted("--topology "+topology, fmt.Sprintf("mpirun.%s -n 4 doorbell perf cluster --leader host0 --pattern alltoall -n 4", mpi))
			p.has(c.output, 1, `^alltoall: 12 flows of 4 × 64 KiB among 4 hosts`, `^No suspects\.$`)
			for rank := range 4 {
				host := fmt.Sprint("host", rank)
				c.carried(host, host, 3*payload)
			}
		})
	}
}

func TestJudgePerfClusterOnEachHost(t *testing.T) {
	const test = "doorbell perf cluster -n 2"
	for name, tc := range map[string]struct{ flags, script, flows, suspect string }{
		"slow cable":    {"fattree:4 --host 0,4,8 --fault slow=agg-0-0:3", test, "3", `agg-0-0 port 3 <-> core-0 port 1: its link runs at 25 Gb/s`},
		"absent rank":   {"star:4", "[ $DOORBELL_RANK = 2 ] || " + test + " --timeout 8s", "3", `host2: rank 2 never started`},
		"failed leader": {"star:4", "[ $DOORBELL_RANK != 0 ] && exec " + test, "3", `host0: rank 0 never started`},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlace(t)
			output := p.exits(1, p.script("--each --topology "+tc.flags, tc.script))
			p.has(output, 1, `: pairs: `+tc.flows+` flows`, `: 1 suspect:$`, `:   `+tc.suspect)
		})
	}
}
