package commands_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func orPanic[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestLinkThatDropsLargePacketsPassesSmallPingpongs(t *testing.T) {
	play := func(size string) clitest.Result {
		return clitest.Run(t, pingpong.Command(), "rc", "--sim", "-n", "20", "-s", size, "--fault", "drop=1,min-size=401")
	}
	play("256").Prints("20 iters")
	play("4096").Fails(1, "transport retry counter exceeded (12)", "send of 4096 bytes", "a fault was injected")
}

// Loss delays completions, which is when a buffer that is reused early shows.
func TestToolsRaiseNoMisuseUnderLoss(t *testing.T) {
	const loss = " --sim --fault drop=0.03"
	for _, flags := range []string{"rc -c", "rc -c -e", "srq -c"} {
		clitest.Run(t, pingpong.Command(), strings.Fields(flags+" -n 100"+loss)...).OK()
	}
	for _, test := range []string{"msg_pingpong", "msg_bw", "rma_pingpong", "rma_bw"} {
		clitest.Run(t, fabtest.Command(), strings.Fields(test+" -I 30 -w 1 -W 4 -v -S 300 -c sread"+loss)...).OK()
	}
}

func TestPingpongsSLPicksTheVLOfItsOwnSide(t *testing.T) {
	settings := smconf.Config{QoS: true, CA: smconf.Options{SLToVL: []ib.VL{0, 0, 1}}}
	for _, kind := range []string{"rc", "uc", "ud", "srq"} {
		synctest.Test(t, func(t *testing.T) {
			fabric := simtest.NewWith(t, sim.Config{SubnetManager: sim.SubnetManager{Settings: settings}})
			var lanes []string
			stop := fabric.Tap(func(c sim.Crossing) {
				if lrh := c.Decode().Layer(packet.LayerTypeLRH).(*packet.LRH); c.From.Node.Type == ib.CA {
					lanes = append(lanes, fmt.Sprintf("%s SL%d VL%d", c.From.Node.Description, lrh.SL, lrh.VL))
				}
			})
			served := make(chan clitest.Result)
			go func() { served <- clitest.Process{Local: fabric.Host(1)}.Run(t, pingpong.Command(), kind, "-n", "20") }()
			synctest.Wait()
			clitest.Process{Local: fabric.Host(0)}.Run(t, pingpong.Command(), kind, "-n", "20", "-l", "2", "host1").OK()
			(<-served).OK()
			stop()
			slices.Sort(lanes)
			if !slices.Equal(slices.Compact(lanes), []string{"host0 SL2 VL1", "host1 SL0 VL0"}) {
				t.Errorf("%s sent on %q", kind, slices.Compact(lanes))
			}
		})
	}
}

func TestPingpongOnADroppedSLNamesTheMapping(t *testing.T) {
	conf := filepath.Join(t.TempDir(), "opensm.conf")
	orPanic(0, os.WriteFile(conf, []byte("qos TRUE\nqos_swe_sl2vl 0,0,15,0,0,0,0,0,0,0,0,0,0,0,0,0\n"), 0o600))
	clitest.Run(t, pingpong.Command(), "rc", "--sim", "--sm-config", conf, "-l", "2").Fails(1, "(12)", `"switch0" port 2`, "maps SL 2 to VL15")
}

func TestSimulatorsOwnErrorCQEDecodes(t *testing.T) {
	dev := orPanic(uverbs.Open(simtest.New(t).Host(0), ""))
	defer dev.Close()
	pd, cq := orPanic(dev.AllocPD()), orPanic(dev.CreateCQ(uverbs.CQConfig{Depth: 8})) // it does not grow, so its first CQE starts the ring
	qp := orPanic(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))
	source, target := orPanic(pd.Register(make([]byte, 8), 0)), orPanic(pd.Register(make([]byte, 8), uverbs.RemoteWrite))
	orPanic(0, target.Close())
	peer := orPanic(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))
	orPanic(0, qp.Connect(peer.Endpoint(), uverbs.ConnectConfig{}))
	orPanic(0, peer.Connect(qp.Endpoint(), uverbs.ConnectConfig{}))
	orPanic(0, qp.Write(1, 0, target.Remote(), source.Slice(0, 8)))
	orPanic(cq.Wait(t.Context(), make([]uverbs.Completion, 1)))

	var dump strings.Builder
	for row := range slices.Chunk(cq.MLX().Config().Memory[:64], 16) {
		fmt.Fprintf(&dump, "%x %x %x %x\n", row[:4], row[4:8], row[8:12], row[12:])
	}
	clitest.Process{Stdin: dump.String()}.Run(t, decode.Command()).Prints("remote access error (10)", "0x13", "RDMA_WRITE", "0x88")
}
