package engine

import (
	"math"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
)

func run(t *testing.T, args string) clitest.Result {
	t.Helper()
	return clitest.Run(t, Command(), strings.Fields(args)...)
}

func TestJSON(t *testing.T) {
	for args, rails := range map[string]int{
		"--topology rail:2x4":                              4,
		"--topology rail:2x4 -d mlx5_1,mlx5_3 --read":      2,
		"--topology roce-rail:2x2 --page 32K --tclass 104": 2,
		"--topology efa:2x4 --page 33333 --read":           4,
	} {
		var r struct {
			OK    bool
			Gbits float64
			Rails []struct {
				Device string
				Bytes  int64
			}
		}
		run(t, args+" -s 4M -n 2 --verify --json").JSON(&r)
		var sum int64
		for _, rail := range r.Rails {
			if sum += rail.Bytes; rail.Device == "" || rail.Bytes == 0 {
				t.Errorf("%s: a rail is %+v", args, rail)
			}
		}
		if share := r.Gbits / 100 / float64(rails); !r.OK || len(r.Rails) != rails || sum != 8<<20 || math.Abs(share-0.85) > 0.15 {
			t.Errorf("%s: %+v", args, r)
		}
	}
}

func TestCutRail(t *testing.T) {
	r := run(t, "--topology rail:2x4 -s 8M --verify --fault cut=leaf-2-0:1,after=50us")
	r.Prints("mlx5_2  1     down", "wrote 1 x 8 MiB", "(modelled)", "Gb/s; every byte verified")
	if !strings.Contains(r.Stderr, "mlx5_2") {
		t.Errorf("no word of the failure: %q", r.Stderr)
	}
}

func TestFailures(t *testing.T) {
	for args, phrase := range map[string]string{
		"-s 0": "above zero", "--page 0": "above zero", "-n 0": "above zero", "-s 1M --page 2M": "more than the --size",
		"--page 1": "limit is 4194304", "-p 0": "outside", "node1": "no SERVER",
	} {
		run(t, "--sim "+args).Fails(2, phrase)
	}
	run(t, "--sim -s 1G").Fails(1, "server: the buffers need at least 1 GiB")
	run(t, "--sim -d mlx5_9").Fails(1, "mlx5_9")
	r := run(t, "--sim -s 1M --json --fault drop=1,traffic=data")
	if r.Fails(1, "no rail reached it"); !strings.Contains(r.Stdout, `"ok": false`) {
		t.Errorf("the result is %s", r.Stdout)
	}
}

func TestVerifySeesWrongBytes(t *testing.T) {
	w := work{Size: 200_000, Page: 70_000}
	client, server := pages{make([]byte, w.Size), w.ranges(), false}, pages{make([]byte, w.Size), w.ranges(), true}
	client.fill(3)
	for _, r := range client.ranges {
		copy(server.memory[r.Remote:], client.memory[r.Local:][:r.Len])
	}
	if err := server.verify(3); err != nil || server.verify(4) == nil {
		t.Errorf("the right round gives %v, or another passes", err)
	}
	server.memory[139_999]++
	if err := server.verify(3); err == nil || !strings.Contains(err.Error(), "byte 139999") {
		t.Errorf("a wrong byte gives %v", err)
	}
}
