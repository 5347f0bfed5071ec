package sim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func writeOnce(t *testing.T, f *sim.Fabric, from, to int) {
	config := uverbs.QPConfig{Type: uverbs.RC}
	a, b := newPeer(t, f.Host(from), config, 1<<13), newPeer(t, f.Host(to), config, 1<<13)
	connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
	check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 100)))
	a.next(uverbs.Success)
}

func TestTapSeesEachLinkOrOnePort(t *testing.T) {
	f := simtest.NewWith(t, sim.Config{Topology: got(topo.FatTree(4))})
	var path []sim.Crossing
	var atTarget, elsewhere int
	stop := f.Tap(func(c sim.Crossing) { path = append(path, c) })
	f.Tap(func(sim.Crossing) { atTarget++ }, f.Host(15).Node().Port(1))
	f.Tap(func(sim.Crossing) { elsewhere++ }, f.Host(7).Node().Port(1))
	writeOnce(t, f, 0, 15)
	stop()
	writeOnce(t, f, 0, 1)

	// The WRITE goes up three links and down three, and so does its ACK.
	if len(path) != 12 || atTarget != 2 || elsewhere != 0 {
		t.Fatalf("%d crossings, %d at the target and %d elsewhere", len(path), atTarget, elsewhere)
	}
	at := f.Host(0).Node()
	for i, c := range path {
		if c.From.Node != at || c.From.Peer != c.To || i > 0 && !c.Time.After(path[i-1].Time) || packet.Verify(c.Decode()) != nil {
			t.Errorf("crossing %d at %v: %v", i, c.Time, c)
		}
		at = c.To.Node
	}
}

func TestSeedDecidesTheCapture(t *testing.T) {
	capture := func(seed uint64) []byte {
		var file bytes.Buffer
		synctest.Test(t, func(t *testing.T) {
			f := simtest.NewWith(t, sim.Config{Seed: seed})
			stop := f.Capture(&file)
			writeOnce(t, f, 0, 1)
			check(t, stop())
		})
		return file.Bytes()
	}
	if first := capture(1); !bytes.Equal(first, capture(1)) || bytes.Equal(first, capture(2)) {
		t.Error("the capture does not follow from the seed alone")
	}
}

func TestCaptureReportsAFailedWrite(t *testing.T) {
	_, closed := io.Pipe()
	closed.Close()
	if err := simtest.New(t).Capture(closed)(); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func ExampleFabric_Tap() {
	fabric, err := sim.New(sim.Config{})
	if err != nil {
		panic(err)
	}
	defer fabric.Close()
	stop := fabric.Tap(func(c sim.Crossing) { fmt.Println(c.Frame) })
	defer stop()

	port, err := umad.Open(fabric.Host(0), umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()
	if err := port.Get(context.Background(), umad.Target{Route: mad.Route{1}}, &mad.NodeInfo{}, 0); err != nil {
		panic(err)
	}
	// Output:
	// LID 65535 > 65535 SL 0 VL 15: QP 0, SubnGet(NodeInfo) route 0,1
	// LID 65535 > 65535 SL 0 VL 15: QP 0, SubnGetResp(NodeInfo) route 0,1
}
