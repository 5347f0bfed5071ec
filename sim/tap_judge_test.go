//go:build judge

package sim_test

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// postEveryOperation sends each operation of each transport, in one packet and in three.
func postEveryOperation(t *testing.T, f *sim.Fabric) {
	connected := []uverbs.Op{uverbs.OpSend, uverbs.OpSendImm, uverbs.OpWrite, uverbs.OpWriteImm}
	for kind, ops := range map[uverbs.QPType][]uverbs.Op{
		uverbs.RC: append(connected, uverbs.OpSendInv, uverbs.OpRead, uverbs.OpCompareSwap, uverbs.OpFetchAdd),
		uverbs.UC: connected,
		uverbs.UD: connected[:2],
	} {
		const room = 1 << 14
		a, b := newPeer(t, f.Host(0), uverbs.QPConfig{Type: kind}, room), newPeer(t, f.Host(1), uverbs.QPConfig{Type: kind}, room)
		copy(a.buf, bytes.Repeat([]byte{0x7b}, room)) // tshark would take some random bytes for another protocol
		copy(b.buf, a.buf)
		var to uverbs.Destination
		if kind == uverbs.UD {
			to = got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{SL: 3}))
		} else {
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{SL: 3})
		}
		for _, op := range ops {
			for _, size := range []int{101, 9000} {
				w := uverbs.Work{Op: op, Remote: b.mr.Remote(), To: to, Imm: 7}
				switch {
				case kind == uverbs.UD || op == uverbs.OpCompareSwap || op == uverbs.OpFetchAdd:
					size = 8
				case op == uverbs.OpSendInv:
					window := got(b.pd.AllocMW())
					check(t, b.qp.Post(&uverbs.Work{Op: uverbs.OpBind, Window: window, Access: uverbs.RemoteRead, Buffers: []uverbs.Buffer{b.mr.Slice(0, 8)}}))
					b.next(uverbs.Success)
					w.Key = window.Remote().Key
				}
				w.Buffers = []uverbs.Buffer{a.mr.Slice(0, size)}
				check(t, b.qp.Recv(0, b.mr.Slice(0, room)))
				check(t, a.qp.Post(&w))
				a.next(uverbs.Success)
			}
		}
	}
}

func manage(t *testing.T, f *sim.Fabric) {
	port := got(umad.Open(f.Host(0), umad.Config{}))
	defer port.Close()
	graph, _, err := topo.Discover(t.Context(), port, topo.DiscoverConfig{})
	check(t, err)
	far := umad.Target{LID: graph.Nodes[len(graph.Nodes)-1].Port(1).LID}
	check(t, port.Get(t.Context(), far, &mad.PortInfo{}, 0))
	check(t, port.Get(t.Context(), far, &mad.PortCounters{PortSelect: 1}, 0))
	got(sa.Table(t.Context(), &sa.Client{Port: port}, mad.NodeRecord{}))
}

func connectThroughCM(t *testing.T, f *sim.Fabric) {
	listener := got(cm.ListenStream(t.Context(), f.Host(1), ":7000", cm.StreamConfig{}))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			conn.Close()
		}
	}()
	conn := got(cm.DialStream(t.Context(), f.Host(0), f.Host(1).Name()+":7000", cm.StreamConfig{}))
	defer conn.Close()
	got(io.ReadAll(conn))
}

// ourReading returns the values of judgedFields, as this project decodes them.
func ourReading(f packet.Frame) (values [len(judgedFields)]string) {
	for _, layer := range f.Decode().Layers() {
		switch h := layer.(type) {
		case *packet.BTH:
			values[0], values[1], values[2] = fmt.Sprint(uint8(h.Opcode)), fmt.Sprint(h.DestQP), fmt.Sprint(h.PSN)
		case *packet.LRH:
			values[3], values[4] = fmt.Sprint(h.SL), fmt.Sprint(h.VL)
		case packet.MAD:
			values[5], values[6] = fmt.Sprint(uint8(mad.Message(h).Class())), fmt.Sprint(uint16(mad.Message(h).AttributeID()))
		}
	}
	return values
}

var judgedFields = [...]string{"bth.opcode", "bth.destqp", "bth.psn", "lrh.sl", "lrh.vl", "mad.mgmtclass", "mad.attributeid"}

func TestJudgeTsharkReadsLiveCaptures(t *testing.T) {
	const opcodes = 23 + 12 + 2 // of RC, UC and UD
	for spec, classes := range map[string]int{"pair": 5, "roce:2": 1} {
		var capture bytes.Buffer
		var frames []packet.Frame
		synctest.Test(t, func(t *testing.T) {
			f := simtest.NewWith(t, sim.Config{Topology: got(topo.Generate(spec))})
			stop := f.Capture(&capture)
			defer f.Tap(func(c sim.Crossing) { frames = append(frames, c.Frame) })()
			postEveryOperation(t, f)
			if spec == "pair" {
				manage(t, f)
			}
			connectThroughCM(t, f)
			synctest.Wait()
			check(t, stop())
		})

		args := []string{"-r", "-", "-T", "fields", "-E", "occurrence=f", "-e", "_ws.malformed"}
		for _, name := range judgedFields {
			args = append(args, "-e", "infiniband."+name)
		}
		tshark := exec.CommandContext(t.Context(), "tshark", args...)
		tshark.Stdin = &capture
		rows := strings.Split(strings.TrimSuffix(string(got(tshark.Output())), "\n"), "\n")
		if len(rows) != len(frames) {
			t.Fatalf("%s: tshark read %d of %d frames", spec, len(rows), len(frames))
		}
		seenOpcodes, seenClasses := map[string]bool{}, map[string]bool{"": true}
		for i, row := range rows {
			malformed, rest, _ := strings.Cut(row, "\t")
			theirs := [len(judgedFields)]string(strings.Split(rest, "\t"))
			for j, text := range theirs {
				if n, err := strconv.ParseUint(text, 0, 32); err == nil {
					theirs[j] = fmt.Sprint(n)
				}
			}
			if ours := ourReading(frames[i]); theirs != ours || malformed != "" {
				t.Errorf("%s: frame %d, %v: we read %q, and tshark %q %s", spec, i+1, frames[i], ours, theirs, malformed)
			}
			seenOpcodes[theirs[0]], seenClasses[theirs[5]] = true, true
		}
		if len(seenOpcodes) != opcodes || len(seenClasses)-1 != classes {
			t.Errorf("%s: the capture has opcodes %v and classes %v", spec, seenOpcodes, seenClasses)
		}
	}
}
