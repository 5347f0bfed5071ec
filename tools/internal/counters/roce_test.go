package counters_test

import (
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/counters"
)

func TestRoCE(t *testing.T) {
	run := func(args string) clitest.Result {
		return clitest.Run(t, counters.Command(), strings.Fields("--topology roce:2 "+args)...)
	}
	run("").Prints(`# "mlx5_0" port 1`+"\n", "PortXmitData", "out_of_buffer")
	run("--json").Prints(`"driver_counters"`, `"local_ack_timeout_err": 0`)
	run("--errors").Fails(0, "0 of 1 ports have errors")
	run("host1").Fails(1, "only this host's ports")
	run("--reset").Fails(1, "cannot be reset")
	run("-w 1s --fault remove-device=host0,after=1500ms").Fails(1, "its device has gone")

	r := run("--errors -w 1s -n 3 --fault cut=host0,after=1500ms,for=1ms")
	if r.Fails(1); strings.Count(r.Stdout, `"mlx5_0"`) != 1 || !strings.Contains(r.Stdout, "LinkDownedCounter=1") {
		t.Errorf("want the error in one interval alone:\n%s", r.Stdout)
	}
}
