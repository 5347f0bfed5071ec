//go:build judge && linux

package bridge_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// The program asks for each step of the fault by a line, and goes on when it gets one back.
func TestJudgeDeviceIsRemovedAndReturns(t *testing.T) {
	const request = "next"
	if isInside() {
		next := func(present bool) {
			fmt.Println(request)
			must(fmt.Scanln())
			for _, name := range []string{"/dev/infiniband/uverbs0", "/dev/infiniband/umad0", "/sys/class/infiniband/mlx5_0/device/net/lo"} {
				await(func() bool { _, err := os.Stat(name); return (err == nil) == present })
			}
		}
		device := must(uverbs.Open(host.Local(), "mlx5_0"))
		pd := must(device.AllocPD())
		qp := must(pd.CreateQP(uverbs.QPConfig{SendCQ: must(device.CreateCQ(uverbs.CQConfig{}))}))
		check(qp.Connect(qp.Endpoint(), uverbs.ConnectConfig{}))
		next(false)
		_ = qp.SendInline(0, 0, []byte("rings a card that is gone"))
		if _, err := device.AllocPD(); err == nil {
			t.Error("a removed device makes a PD")
		}
		_ = device.Close()
		next(true)
		await(func() bool {
			return string(must(os.ReadFile("/sys/class/infiniband/mlx5_0/ports/1/state"))) == "4: ACTIVE\n"
		})
		expectTraffic(t)
		return
	}

	fabric, cmd := simtest.New(t), again(t)
	reader, writer, err := os.Pipe()
	check(err)
	defer reader.Close()
	cmd.Stdout, cmd.Stderr = writer, writer
	stdin, ended := must(cmd.StdinPipe()), make(chan error, 1)
	go func() {
		defer writer.Close()
		ended <- run(t, cmd, fabric.Hosts()...)
	}()
	var removal *sim.Injection
	var output strings.Builder
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		switch {
		case lines.Text() != request:
			fmt.Fprintln(&output, lines.Text())
			continue
		case removal == nil:
			removal = simtest.Inject(t, fabric, sim.RemoveDevice(fabric.Host(0)))
		default:
			removal.Stop()
		}
		fmt.Fprintln(stdin)
	}
	if err := <-ended; err != nil || !strings.Contains(output.String(), "--- PASS") {
		t.Fatalf("%v\n%s", err, &output)
	}
}
