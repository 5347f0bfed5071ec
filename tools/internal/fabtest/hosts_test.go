package fabtest_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// These tests run one command on each host, as on real machines.

// launch starts a command, and returns once it waits or has ended.
func launch(ctx context.Context, t *testing.T, on host.Host, line string) <-chan clitest.Result {
	result := make(chan clitest.Result, 1)
	go func() {
		result <- clitest.Process{Local: on, Context: ctx}.Run(t, fabtest.Command(), strings.Fields(line)...)
	}()
	time.Sleep(time.Millisecond)
	return result
}

func TestServerStaysForItsClients(t *testing.T) {
	for _, setup := range []string{"", " -b"} {
		synctest.Test(t, func(t *testing.T) {
			fabric := simtest.New(t)
			call := func(test string) clitest.Result {
				return <-launch(t.Context(), t, fabric.Host(1), test+setup+" "+fabric.Host(0).Name())
			}
			server := launch(t.Context(), t, fabric.Host(0), "msg -C 3"+setup)
			call("msg").Prints("Send completion received")
			call("dgram").Fails(22, "different tests: dgram here, msg there")
			call("msg").OK()
			served := <-server
			served.Fails(22, "Waiting for a client on ", "client 2: the two ends")
			if n := strings.Count(served.Stdout, "Data check OK"); n != 2 {
				t.Errorf("the server was greeted %d times:\n%s", n, served.Stdout)
			}
		})
	}
}

func TestInterruptedServerBlamesNoClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const test = "msg_pingpong -S 1m -I 1000000 -b "
		fabric := simtest.New(t)
		ctx, interrupt := context.WithCancel(t.Context())
		server := launch(ctx, t, fabric.Host(0), test+"-C 2")
		client := launch(t.Context(), t, fabric.Host(1), test+fabric.Host(0).Name())
		interrupt()
		served := <-server
		served.Fails(130)
		if strings.Contains(served.Stderr, "warning") {
			t.Error(served.Stderr)
		}
		if r := <-client; r.Code == 0 {
			t.Errorf("the client passed: %s", r.Stdout)
		}
	})
}
