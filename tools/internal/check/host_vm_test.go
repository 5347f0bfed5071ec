//go:build vm && linux

package check_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/counters"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestVMHost(t *testing.T) {
	ip := func(args string) {
		if out, err := exec.Command("ip", strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", args, err, out)
		}
	}
	local := clitest.Process{Local: host.Local()}
	local.Run(t, check.Command()).Prints("healthy: 0 errors, 0 warnings; checked this host alone")
	local.Run(t, counters.Command(), "-d", "rxe1").Prints(`# "rxe1" port 1`, "PortXmitPkts", "retry_exceeded_err", "carrier_down_count")

	// A third device has a cable of its own, so that other tests keep theirs.
	ip("link add spare0 type veth peer name spare1")
	defer ip("link del spare0")
	ip("link set spare0 mtu 1000 up")
	ip("link set spare1 up")
	if out, err := exec.Command("rdma", strings.Fields("link add rxe9 type rxe netdev spare0")...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	expect := func(phrases ...string) {
		t.Helper()
		r := local.Run(t, check.Command(), "-d", "rxe9")
		r.Fails(1)
		for _, phrase := range phrases {
			if !strings.Contains(r.Stdout, phrase) {
				t.Errorf("want %q in\n%s", phrase, r.Stdout)
			}
		}
	}
	expect("warning: roce-gid", `warning: roce-mtu`, `512 on "rxe9"`)

	ip("addr add 198.51.100.1/24 dev spare0")
	before, err := hoststate.Read(host.Local(), "rxe9", 0)
	ip("link set spare1 down")
	if err != nil || before.Resample(t.Context(), host.Local(), 0) != nil {
		t.Fatal(err)
	}
	if moved, _ := before.Devices[0].Ports[0].Moved(); moved.Driver["carrier_down_count"] != 1 {
		t.Errorf("the lost carrier moved %v", moved.Driver)
	}
	expect("error: host-port", `"rxe9" port 1 has an IP address, but is down`)
}
