//go:build judge && linux

package simrun_test

import (
	"fmt"
	"path/filepath"
	"testing"
)

// Debian installs each MPI's programs under these suffixes.
var mpis = []string{"mpich", "openmpi"}

// buildCollective makes ./collective for one MPI.
func (p place) buildCollective(mpi string) {
	p.Helper()
	source, err := filepath.Abs("../../../hack/mpi/collective.c")
	p.check(err)
	p.exits(0, p.command("mpicc."+mpi, "-O1", "-o", "collective", source))
}

func TestJudgeMPICollective(t *testing.T) {
	const hosts, rounds, block = 4, 3, 64 << 10
	for _, mpi := range mpis {
		for _, topology := range []string{"star:4", "roce:4"} {
			t.Run(mpi+"/"+topology, func(t *testing.T) {
				p := newPlace(t)
				p.buildCollective(mpi)
				c := p.runCounted("--topology "+topology, fmt.Sprintf("mpirun.%s -n %d ./collective %d", mpi, hosts, rounds))
				for rank := range hosts {
					host := fmt.Sprint("host", rank)
					p.has(c.output, 1, fmt.Sprintf("^rank %d of %d on %s checked %d rounds$", rank, hosts, host, rounds))
					// A block goes to each other rank, and no all-reduce moves less than one more.
					c.carried(host, host, rounds*hosts*block)
				}
			})
		}
	}
}

// Debian's MPICH has only UCX, whose release knows no EFA.
func TestJudgeOpenMPIOnEFA(t *testing.T) {
	const rounds, block = 2, 64 << 10
	p := newPlace(t)
	p.buildCollective("openmpi")
	c := p.runCounted(onEFA, fmt.Sprint("mpirun.openmpi -n 2 ./collective ", rounds))
	p.has(c.output, 2, fmt.Sprintf(`^rank \d of 2 on host\d checked %d rounds$`, rounds))
	c.exchanged(rounds * block)
}

func TestJudgeNetPIPE(t *testing.T) {
	const repeats = 5
	for mpi, program := range map[string]string{"mpich": "NPmpich2", "openmpi": "NPopenmpi"} {
		t.Run(mpi, func(t *testing.T) {
			p := newPlace(t)
			c := p.runCounted("", fmt.Sprintf("mpirun.%s -n 2 %s -i -n %d -u 65536 -o /dev/null >/dev/null", mpi, program, repeats))
			const passed = `(\d+) bytes +5 times --> +Integrity check passed$`
			p.has(c.output, 28, passed)
			payload := 0
			for _, text := range matches(c.output, passed) {
				payload += repeats * p.number(text)
			}
			c.exchanged(payload)
		})
	}
}

func TestJudgeMPIMeetsACutCable(t *testing.T) {
	// UCX would wait a second for each of its retries.
	const script = `UCX_RC_TIMEOUT=100ms mpirun.%s -n 4 ./collective 1000000 >job.out 2>&1 & job=$!
		until grep -qs 'first round' job.out; do kill -0 $job; sleep 0.05; done
		doorbell sim fault cut=host2
		wait $job || exit 9`
	for _, mpi := range mpis {
		t.Run(mpi, func(t *testing.T) {
			p := newPlace(t)
			p.buildCollective(mpi)
			output := p.exits(9, p.script("--topology star:4", fmt.Sprintf(script, mpi)))
			p.has(output, 4, `^host\d: sent \d{6,} bytes, received \d{6,} bytes$`)
			const cable = `^diagnosis: .*retry counter exceeded.*(the link of "host2" port 1 is down|"host2" port 1 .*link)`
			if job := p.read("job.out"); matches(job, "Transport retry count exceeded") == nil || matches(output, cable) == nil {
				t.Errorf("the job or the diagnosis misses the cause:\n%.2000s\n%s", job, output)
			}
		})
	}
}
