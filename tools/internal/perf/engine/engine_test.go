package engine

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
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
		"--page 1": "limit is 4194304", "-p 0": "outside", "node1": "no SERVER", "node1:7": "as -p 7",
		"-S 16": "outside", "-d mlx5_0,": "empty name",
	} {
		run(t, "--sim "+args).Fails(2, phrase)
	}
	for args, phrase := range map[string]string{
		"-s 1G": "server: the buffers need at least 1 GiB", "-d mlx5_9": "mlx5_9", "--tclass 104": "--tclass is for RoCE",
		"-s 1M --fault drop=1,traffic=data": "no rail reached it",
	} {
		wantFailure(t, run(t, "--sim --json "+args), phrase)
	}
}

// wantFailure requires the cause in the JSON too.
func wantFailure(t *testing.T, r clitest.Result, phrase string) {
	t.Helper()
	r.Fails(1, phrase)
	got := verdict{OK: true}
	if err := json.Unmarshal([]byte(r.Stdout), &got); err != nil || got.OK || !strings.Contains(got.Error, phrase) {
		t.Errorf("the result is %q (%v); want a failure with %q", r.Stdout, err, phrase)
	}
}

func TestEachEndReportsTheServersFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric, served := simtest.New(t), make(chan clitest.Result)
		go func() {
			time.Sleep(time.Second) // a script starts both ends at once
			served <- clitest.Process{Local: fabric.Host(0)}.Run(t, Command(), "--json", "--budget=1M")
		}()
		wantFailure(t, clitest.Process{Local: fabric.Host(1)}.Run(t, Command(), "--json", "-s2M", "host0"), "server: the buffers need")
		wantFailure(t, <-served, "the buffers need")
	})
}

func TestSaysHowItMarksPackets(t *testing.T) {
	run(t, "--topology roce:2 -s 4K --tclass 104").Fails(0, "using P_Key 0xffff, traffic class 104")
	run(t, "--topology roce:2 -s 4K --tclass 104 --json").Prints(`"pkey": `, `"tclass": 104`)
	path := filepath.Join(t.TempDir(), "opensm.conf")
	if err := os.WriteFile(path, []byte("qos TRUE\nqos_sl2vl 0,0,0,15\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "--sim -s 4K -S 2 --sm-config "+path).OK()
	run(t, "--sim -s 4K -S 3 --timeout 1s --sm-config "+path).Fails(1, "no rail reached it")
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
