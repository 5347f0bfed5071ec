package cases

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// handshake lets the server, which sees no completion of plain RDMA, keep in step. It runs between in the middle.
func handshake(t *harness.T, e *harness.Endpoint, between func()) {
	if t.Client {
		e.Signal()
	}
	e.AwaitSignal()
	if !t.Client {
		between()
		e.Signal()
	}
}

func writeAndRead(t *harness.T) {
	t.Need(uverbs.OpRead, uverbs.OpWrite)
	e := t.Connect()
	window := e.Expose(1, uverbs.RemoteRead|uverbs.RemoteWrite)
	if t.Client {
		t.Printf("RMA write to server")
		slot := e.Slot()
		e.PostSignaled(uverbs.Work{Op: uverbs.OpWrite, Remote: window.Theirs(0)}, slot, copy(slot.Bytes(), greeting))
		slot = &window.Ours[0]
		e.PostSignaled(uverbs.Work{Op: uverbs.OpRead, Remote: window.Theirs(0)}, slot, len(greeting))
		if got := slot.Bytes()[:len(greeting)]; string(got) != greeting {
			t.Failf("read back %q, expected %q", got, greeting)
		}
		t.Printf("Read it back")
	}
	handshake(t, e, func() { expectGreeting(t, window.Ours[0].Bytes()[:len(greeting)]) })
	e.Finish()
}

// manyRegions has each end write a different message to each of the other's regions.
func manyRegions(t *harness.T) {
	const regions = 8
	t.Need(uverbs.OpWrite)
	t.MRPerBuffer = true
	e := t.Connect()
	window := e.Expose(regions, uverbs.RemoteWrite)
	for i := range regions {
		slot := e.Slot()
		harness.Fill(slot.Bytes()[:t.Size()], i)
		e.Post(uverbs.Work{Op: uverbs.OpWrite, Remote: window.Theirs(i)}, slot, t.Size(), true)
	}
	e.Await()
	e.Sync()
	for i := range regions {
		t.Expect(window.Ours[i].Bytes()[:t.Size()], i)
	}
	e.Finish()
	t.Printf("%d regions were each written through their own key", regions)
}

// replaceMemory catches a driver or adapter that keeps old pages for an address
// that is registered again.
func replaceMemory(t *harness.T) {
	const rounds = 3
	e := t.Connect()
	t.PageAlign = true
	slot := &t.NewSlots(1, 0, 0)[0]
	memory := slot.MR.Bytes()
	for i := range rounds {
		if !t.Client {
			t.Expect(e.Recv(t.Size()).Data, i)
			e.Signal()
			continue
		}
		harness.Fill(slot.Bytes()[:t.Size()], i)
		e.PostSignaled(uverbs.Work{Op: uverbs.OpSend}, slot, t.Size())
		e.AwaitSignal()
		t.Check(slot.MR.Close())
		t.Check(dropPages(memory))
		slot.MR = harness.Must(t.PD.Register(memory, 0))(t)
	}
	e.Finish()
	t.Printf("%d generations of memory each arrived whole", rounds)
}
