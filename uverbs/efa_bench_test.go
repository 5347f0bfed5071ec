package uverbs_test

import (
	"fmt"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// efaWorkloads are those of hack/libefa/bench.h.
var efaWorkloads = []struct {
	name string
	workload
}{
	{"PostSend/op=send", workload{timed: postSRDSends, after: finishSRDSends}},
	{"PostSend/op=inline32", workload{timed: postSRDInline, after: finishSRDSends}},
	{"PostSend/op=write", workload{timed: postSRDWrites, after: finishSRDSends}},
	{"PostSend/op=read", workload{timed: postSRDReads, after: finishSRDSends}},
	{"PostRecv/op=recv", workload{timed: postRecvs, after: func(r *nullRig) { completeWindow(r, true); r.drain(window) }}},
	{"PollCQ/op=send", workload{before: func(r *nullRig) { postSRDSends(r, maxBatch); completeWindow(r, false) }, timed: pollSends}},
	{"PollCQ/op=recv", workload{before: func(r *nullRig) { postRecvs(r, maxBatch); completeWindow(r, true) }, timed: pollRecvs}},
	{"PollCQ/op=empty", workload{timed: pollEmpty}},
}

func newEFARig(tb testing.TB) *nullRig {
	e := &nullEFA{subCQs: 2, maxBatch: 16, leastSends: 32}
	return e.rig(tb, uverbs.CQConfig{Depth: window}, uverbs.QPConfig{Sends: window, Recvs: window})
}

func BenchmarkEFA(b *testing.B) {
	for _, w := range efaWorkloads {
		for batch := 1; batch <= maxBatch && (w.name != "PollCQ/op=empty" || batch == 1); batch *= maxBatch {
			b.Run(fmt.Sprintf("%s/batch=%d/impl=doorbell", w.name, batch), func(b *testing.B) { w.report(b, newEFARig(b), batch) })
		}
	}
}

func TestEFADataPathAllocatesNothing(t *testing.T) {
	for _, w := range efaWorkloads {
		r := newEFARig(t)
		if n := testing.AllocsPerRun(20, func() { w.run(r, 1); w.run(r, maxBatch) }); n != 0 {
			t.Errorf("%s allocates %v times in two windows", w.name, n)
		}
	}
}

// moreAt rings the last of each batch.
func moreAt(i, batch int) uverbs.Flags { return flagsAt(i, batch) & uverbs.More }

func postSRDSends(r *nullRig, batch int) {
	first := r.mr.Slice(0, 64)
	for i := range window {
		if err := r.qp.SendTo(uint64(i), moreAt(i, batch), r.to, bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postSRDInline(r *nullRig, batch int) {
	payload := r.mr.Bytes()
	for i := range window {
		if err := r.qp.SendInlineTo(uint64(i), moreAt(i, batch), r.to, payload[payloadAt(i):][:32]); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postSRDWrites(r *nullRig, batch int) {
	first, there := r.mr.Slice(0, 64), uverbs.Remote{Addr: 0x100000, Key: 0x2222}
	for i := range window {
		if err := r.qp.WriteTo(uint64(i), moreAt(i, batch), r.to, there, bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postSRDReads(r *nullRig, batch int) {
	first, there := r.mr.Slice(0, 64), uverbs.Remote{Addr: 0x100000, Key: 0x2222}
	for i := range window {
		if err := r.qp.ReadFrom(uint64(i), moreAt(i, batch), r.to, there, bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

// completeWindow completes the requests of the last window, which fills its ring.
func completeWindow(r *nullRig, recvs bool) {
	for i := range window {
		r.efa.complete(i, efaio.CQE{Recv: recvs, Len: 64})
	}
}

func finishSRDSends(r *nullRig) {
	completeWindow(r, false)
	r.drain(window)
}
