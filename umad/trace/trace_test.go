package trace_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

// sendToSelf sends one message between two QPs of a device, and returns the trace.
func sendToSelf(ctx context.Context, h host.Host, kinds trace.Kinds) string {
	var text strings.Builder
	dev := must(uverbs.Open(trace.Wrap(h, kinds, trace.Print(&text)), ""))
	pd := must(dev.AllocPD())
	mr := must(pd.Register(make([]byte, 4096), uverbs.LocalWrite))
	cq := must(dev.CreateCQ(uverbs.CQConfig{Depth: 8}))
	config := uverbs.QPConfig{Type: uverbs.RC, SendCQ: cq, RecvCQ: cq}
	a, b := must(pd.CreateQP(config)), must(pd.CreateQP(config))
	ok(a.Connect(b.Endpoint(), uverbs.ConnectConfig{SL: 2}))
	ok(b.Connect(a.Endpoint(), uverbs.ConnectConfig{}))
	ok(b.Recv(1, mr.Slice(0, 1000)))
	ok(a.Send(2, 0, mr.Slice(1000, 1500)))
	for range 2 {
		must(cq.Wait(ctx, make([]uverbs.Completion, 1)))
	}
	ok(dev.Close())
	return text.String()
}

// inOrder fails unless lines of the trace match the patterns in turn.
func inOrder(t *testing.T, text string, patterns ...string) {
	t.Helper()
	rest := text
	for _, pattern := range patterns {
		at := regexp.MustCompile(pattern).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("no %q where it belongs in:\n%s", pattern, text)
		}
		rest = rest[at[1]:]
	}
}

var setUp = []string{
	`GET_CONTEXT`, `ALLOC_PD.* -> .*PDHandle=`, `REG_MR .*Length=4096 .* -> .*LKey=0x`, `CQ_CREATE .*CQE=.* -> .*Handle=`,
	`QP_CREATE .*Type=2.* -> .*QPNum=`, `MODIFY_QP .*Dest.SL=2 .*QPState=RTR`, `MODIFY_QP .*QPState=RTS`,
}

func TestOneSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inOrder(t, sendToSelf(t.Context(), simtest.New(t).Host(0), trace.All), append(setUp,
			`host0 uverbs0 receive WQE: .* 1000 bytes at`, `send WQE: SEND, .*index 0, completion requested, 500 bytes at`, `doorbell: .*record 1`,
			`CQ 0x\w+ armed`, `CQE: responder send, .* 500 bytes`, `CQE: requester, SEND`, `QP_DESTROY`)...)
	})
}

func TestOnlyTheKindsAskedFor(t *testing.T) {
	h := simtest.New(t).Host(0)
	for list, want := range map[string]string{"wqe": `WQE: |doorbell: QPN`, "CQE": `CQE: |armed`, "ioctl, mad": `uverbs0 ([A-Z_]{4,}|open)\b`} {
		text := sendToSelf(t.Context(), h, must(trace.ParseKinds(list)))
		for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
			if !regexp.MustCompile(want).MatchString(line) {
				t.Errorf("%s shows %q", list, line)
			}
		}
	}
	if _, err := trace.ParseKinds("wqe,"); err == nil {
		t.Error("an empty kind was accepted")
	}
}

func TestFailuresAreShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text strings.Builder
		h := trace.Wrap(simtest.NewWith(t, sim.Config{Limits: sim.Limits{Memlock: 64 << 10}}).Host(0), trace.All, trace.Print(&text))
		dev, port := must(uverbs.Open(h, "")), must(umad.Open(h, umad.Config{}))
		defer dev.Close()
		defer port.Close()
		_, _ = must(dev.AllocPD()).Register(make([]byte, 1<<20), 0)
		_ = port.Get(t.Context(), umad.Target{LID: 99}, &mad.PortInfo{}, 0)
		inOrder(t, text.String(), `REG_MR .* -> error: `, `REGISTER_AGENT2`, `MAD to LID 99: SubnGet\(PortInfo\)`, `MAD to LID 99: .* -> error: .*timed out`)
	})
}

func FuzzCommands(f *testing.F) {
	f.Add(append(abi.Bytes(&abi.IoctlHdr{NumAttrs: 1}), abi.Bytes(&abi.Attr{AttrID: abi.AttrWriteCmd, Len: 4, Data: abi.CmdRegMR})...))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, text := range []string{
			trace.ParseIoctl(abi.VerbsIoctl, b, nil, nil).Name, trace.ParseWrite("uverbs0", b, nil, nil).Name, trace.ParseWrite("rdma_cm", b, nil, nil).Name, trace.ParseDatagram(b).String(),
		} {
			if text == "" || strings.Contains(text, "PANIC") {
				t.Errorf("%x reads %q", b, text)
			}
		}
	})
}

func ExampleWrap() {
	fabric, err := sim.New(sim.Config{})
	if err != nil {
		panic(err)
	}
	defer fabric.Close()
	watched := trace.Wrap(fabric.Host(0), trace.MAD, func(e trace.Event) { fmt.Println(e.Datagram.Message) })

	port, err := umad.Open(watched, umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()
	if err := port.Get(context.Background(), umad.Target{}, &mad.NodeInfo{}, 0); err != nil {
		panic(err)
	}
	// Output:
	// SubnGet(NodeInfo) route 0
	// SubnGetResp(NodeInfo) route 0
}
