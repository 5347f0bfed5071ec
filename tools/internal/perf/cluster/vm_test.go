//go:build vm && linux

package cluster

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestVMClusterOfTwoRanks(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	rank := func(number string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Getenv("DOORBELL"), "perf", "cluster", "--json", "-b", "--ranks=2", "--rank", number, "--leader=127.0.0.1")
		cmd.Stderr = os.Stderr
		return cmd
	}
	second := rank("1")
	if err := second.Start(); err != nil {
		t.Fatal(err)
	}
	out, err := rank("0").Output()
	var d document
	if err != nil || json.Unmarshal(out, &d) != nil || !d.OK || d.Modelled || len(d.Flows) != 2 || d.Flows[0].Gbits*d.Flows[1].Gbits == 0 {
		t.Errorf("%v: %s", err, out)
	}
	if err := second.Wait(); err != nil {
		t.Errorf("rank 1: %v", err)
	}
}
