//go:build amd64 || arm64

package bridge_test

import (
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
)

func expectRefusal(t *testing.T, want string, hosts ...*sim.Host) {
	t.Helper()
	cmd := exec.Command("true")
	err := bridge.Run(t.Context(), cmd, bridge.Config{Hosts: hosts})
	if err == nil || !strings.Contains(err.Error(), want) || cmd.Process != nil {
		t.Errorf("Run = %v with process %v, want %q and none", err, cmd.Process, want)
	}
}

func TestUnusableHostsStartNothing(t *testing.T) {
	one, other := simtest.New(t), simtest.New(t)
	expectRefusal(t, "simulated hosts, not 0")
	expectRefusal(t, "host0 is named twice", one.Host(0), one.Host(0))
	expectRefusal(t, "different fabrics", one.Host(0), other.Host(1))
	synctest.Test(t, func(t *testing.T) { expectRefusal(t, "synctest bubble", simtest.New(t).Host(0)) })
}
