//go:build judge && linux

package bridge_test

import (
	"bufio"
	"context"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
)

// BenchmarkIdle reports the CPU time that it takes to serve a program which
// has opened a device and waits. Each iteration is a second.
func BenchmarkIdle(b *testing.B) {
	used := func() time.Duration {
		var usage unix.Rusage
		check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	ctx, cancel := context.WithCancel(b.Context())
	cmd, hosts := exec.Command("ibv_asyncwatch"), simtest.New(b).Hosts()
	stdout, ended := must(cmd.StdoutPipe()), make(chan error)
	go func() { ended <- bridge.Run(ctx, cmd, bridge.Config{Hosts: hosts}) }()
	must(bufio.NewReader(stdout).ReadString('\n'))

	before := used()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed()), "%core")
	cancel()
	<-ended
}
