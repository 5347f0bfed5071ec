//go:build judge && linux

package bridge_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// meetByTCP connects the two ranks' QPs, and returns the peer's region.
func meetByTCP(e end) (conn net.Conn, there uverbs.Remote) {
	if os.Getenv("DOORBELL_RANK") == "0" {
		conn = must(must(net.Listen("tcp", ":7000")).Accept())
	} else {
		await(func() bool { conn, _ = net.Dial("tcp", "host0:7000"); return conn != nil })
	}
	fmt.Fprintf(conn, "%q %q\n", must(e.Endpoint().MarshalText()), must(e.mr.Remote().MarshalText()))
	var peer uverbs.Endpoint
	var endpoint, region []byte
	must(fmt.Fscanf(conn, "%q %q\n", &endpoint, &region))
	check(peer.UnmarshalText(endpoint))
	check(there.UnmarshalText(region))
	check(e.Connect(peer, uverbs.ConnectConfig{}))
	return conn, there
}

func TestJudgeEachFromGo(t *testing.T) {
	if isInside() {
		e := newEnd(t, host.Local(), "")
		conn, there := meetByTCP(e)
		if os.Getenv("DOORBELL_RANK") == "0" {
			must(conn.Write([]byte("connected")))
			_, _ = conn.Read(make([]byte, 1)) // until the peer has ended
			return
		}
		must(conn.Read(make([]byte, 1)))
		expect(t, "a write", e.write(there), uverbs.Success)
		check(bridge.Inject("drop"))
		expect(t, "a write after the fault", e.write(there), uverbs.RetryExceeded)
		if status, err := bridge.On("host0", "sh", "-c", `[ $(hostname) = host0 ] && exit 3`); status != 3 || err != nil {
			t.Errorf("On = %d, %v", status, err)
		}
		return
	}

	var output strings.Builder
	fabric, cmd := simtest.New(t), again(t)
	cmd.Stdout, cmd.Stderr = &output, &output
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	received := map[string]uint64{}
	err := bridge.Run(ctx, cmd, bridge.Config{
		Hosts: fabric.Hosts(), Each: true,
		Fault: func(string) error {
			_, err := fabric.Inject(sim.Drop(sim.Packets{}))
			return err
		},
		Traffic: func(h *sim.Host, _, bytes uint64) { received[h.Name()] = bytes },
	})
	if err != nil || !strings.Contains(output.String(), "host0: --- PASS") || !strings.Contains(output.String(), "host1: --- PASS") {
		t.Fatalf("%v\n%s", err, &output)
	}
	if n := received["host0"]; n < regionSize || n > regionSize*11/10 {
		t.Errorf("host0 received %d bytes of a write of %d", n, regionSize)
	}
}

func TestJudgeEachFailsWithItsCopy(t *testing.T) {
	cmd := exec.Command("sh", "-c", "exit $((DOORBELL_RANK * 6))")
	err := bridge.Run(t.Context(), cmd, bridge.Config{Hosts: simtest.New(t).Hosts(), Each: true})
	if err == nil || cmd.ProcessState.ExitCode() != 6 {
		t.Errorf("Run = %v", err)
	}
}
