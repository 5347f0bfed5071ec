package capture_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const messages, messageSize = 40, 10_000

// lossyRun moves messages from a fabric's first host to its last. It returns the
// capture of every link, that of the sender's link, and the packets that the two hosts sent.
func lossyRun(t *testing.T, spec string, op uverbs.Op, loss float64) (all, oneLink []byte, sent int) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.Generate(spec))})
		hosts := fabric.Hosts()
		config := simtest.PeerConfig{Memory: messageSize}
		if hosts[0].Node().IsEFA() {
			config.QP.Type = uverbs.SRD
		}
		a, b := simtest.NewPeer(t, hosts[0], config), simtest.NewPeer(t, hosts[len(hosts)-1], config)
		work := uverbs.Work{Op: op, Remote: b.MR.Remote(), Buffers: []uverbs.Buffer{a.MR.Slice(0, messageSize)}}
		if config.QP.Type == uverbs.SRD {
			work.To = must(a.QP.Destination(b.QP.Endpoint(), uverbs.ConnectConfig{}))
			must(b.QP.Destination(a.QP.Endpoint(), uverbs.ConnectConfig{}))
		} else {
			simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{MTU: ib.MTU1024})
		}
		if loss > 0 {
			simtest.Inject(t, fabric, sim.Drop(sim.Packets{Traffic: sim.DataTraffic}).Rate(loss))
		}
		var files [2]bytes.Buffer
		stops := []func() error{fabric.Capture(&files[0]), fabric.Capture(&files[1], hosts[0].Node().Port(1))}
		defer fabric.Tap(func(c sim.Crossing) {
			if c.From.Node.Type == ib.CA && c.Headers().Opcode.Operation() != packet.Acknowledge {
				sent++
			}
		})()
		for range messages / 4 {
			for range 4 {
				ok(a.QP.Post(&work))
			}
			for range 4 {
				ok(simtest.Wait(t, a.CQ).Err())
			}
		}
		for _, stop := range stops {
			ok(stop())
		}
		all, oneLink = files[0].Bytes(), files[1].Bytes()
	})
	return all, oneLink, sent
}

func TestCopiesOnLinksAreNoRetransmissions(t *testing.T) {
	for spec, links := range map[string]int{"pair": 2, "fattree:4": 6, "roce:2": 2} {
		for op, needed := range map[uverbs.Op]int{uverbs.OpWrite: 10 * messages, uverbs.OpRead: 11 * messages} {
			for _, loss := range []float64{0, 0.01} {
				t.Run(fmt.Sprint(spec, op, loss), func(t *testing.T) {
					file, _, sent := lossyRun(t, spec, op, loss)
					r := summarize(file)
					if f := r.Flows[0]; len(r.Flows) != 1 || f.Copies != links || f.Bytes != messages*messageSize || f.Packets != sent || f.Retransmissions != sent-needed || f.From.QPN == nil {
						t.Errorf("%d packets were sent, and %d needed: %+v", sent, needed, r.Flows)
					}
				})
			}
		}
	}
}

func TestSRDIsOneFlow(t *testing.T) {
	for op, needed := range map[uverbs.Op]int{uverbs.OpWrite: 3 * messages, uverbs.OpRead: 6 * messages} {
		for _, loss := range []float64{0, 0.02} {
			file, _, sent := lossyRun(t, "efa:2", op, loss)
			r := summarize(file)
			if f := r.Flows[0]; len(r.Flows) != 1 || f.Transport != "SRD" || f.Bytes != messages*messageSize || f.Packets != sent || f.Retransmissions != sent-needed || f.From.QPN == nil {
				t.Errorf("%v: %d packets were sent, and %d needed:\n%s", op, sent, needed, printed(r))
			}
		}
	}
}

func TestDatagramToQPZeroOfAnEFAIsNoMAD(t *testing.T) {
	var w wire
	w.send(client, packet.UD|packet.SendOnly, 0, 0, &packet.DETH{QKey: 0x11111111}, data(256))
	if r := summarize(w.file(1, whole)); r.Management != 0 || !strings.Contains(printed(r), "10.0.0.1 QP 0x000000  10.0.0.2 QP 0x000000  UD") {
		t.Error(printed(r))
	}
	if line := w.frames[0].String(); !strings.HasSuffix(line, "Q_Key 0x11111111, 256 bytes") {
		t.Error(line)
	}
}

func TestHandshakesOfTheSimulator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		var file bytes.Buffer
		stop := fabric.Capture(&file)
		listener := must(cm.Listen(t.Context(), fabric.Host(1), ":7000", cm.Config{}))
		defer listener.Close()
		go func() { _ = must(listener.Next(context.Background())).Reject(nil) }()
		for _, address := range []string{"host1:7000", "host1:7001"} {
			if _, err := cm.DialStream(t.Context(), fabric.Host(0), address, cm.StreamConfig{}); err == nil {
				t.Fatal("connected to", address)
			}
		}
		ok(stop())
		r := summarize(file.Bytes())
		if c := r.Connections; len(c) != 2 || c[1].Port != 7001 || !strings.Contains(c[0].Reason, "program refused") || !strings.Contains(c[1].Reason, "nothing listens") {
			t.Error(printed(r))
		}
	})
}
