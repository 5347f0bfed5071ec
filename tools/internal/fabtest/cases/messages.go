package cases

import (
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const greeting = "Hello from Client!\x00"

// roundTrip sends one message each way, the client first.
func roundTrip(t *harness.T, e *harness.Endpoint, size int) {
	if !t.Client {
		e.Recv(size)
	}
	e.Send(size, true)
	if t.Client {
		e.Recv(size)
	}
	e.Await()
}

func greet(t *harness.T) { greetOver(t, t.Connect()) }

func greetOver(t *harness.T, e *harness.Endpoint) {
	if t.Client {
		t.Printf("Sending message...")
		slot := e.Slot()
		e.PostSignaled(uverbs.Work{Op: uverbs.OpSend}, slot, copy(slot.Bytes(), greeting))
		t.Printf("Send completion received")
	} else {
		t.Printf("Waiting for message from client...")
		expectGreeting(t, e.Recv(len(greeting)).Data)
	}
	e.Finish()
}

func expectGreeting(t *harness.T, got []byte) {
	if string(got) != greeting {
		t.Failf("received %q, expected %q", got, greeting)
	}
	t.Printf("Data check OK\nReceived data from client: %s", got[:len(got)-1])
}

func greetOnDescriptor(t *harness.T) {
	t.Method = harness.FD
	greet(t)
}

func immediate(t *harness.T) {
	e := t.Connect()
	if t.Client {
		t.Printf("Posting send with CQ data: %#x", harness.ImmediateData)
		e.PostSignaled(uverbs.Work{Op: uverbs.OpSendImm, Imm: harness.ImmediateData}, e.Slot(), t.Size())
	} else if m := e.Recv(t.Size()); m.Flags&uverbs.HasImm == 0 || m.Imm != harness.ImmediateData {
		t.Failf("the completion has data %#x and flags %#x, expected %#x", m.Imm, m.Flags, harness.ImmediateData)
	} else {
		t.Printf("remote_cq_data: success")
	}
	e.Finish()
}

// outrun sends with no replies, so the client runs out of the server's receives and must wait.
func outrun(t *harness.T) {
	e := t.Connect()
	e.Patterned = true
	n := max(t.Count(), 2*t.Window+4)
	if !t.Client {
		time.Sleep(20 * time.Millisecond)
	}
	for i := range n {
		if t.Client {
			e.Send(t.Size(), i == n-1)
		} else {
			e.Recv(t.Size())
		}
	}
	e.Finish()
	t.Printf("%d messages arrived in order", n)
}

func injectAndReuse(t *harness.T) {
	e := t.Connect()
	size := min(t.Size(), t.Inject-1)
	size = min(size, harness.Swap(t, size))
	if size <= 0 {
		t.Skipf("-j leaves nothing to inject")
	}
	for i := range t.Count() {
		if t.Client {
			slot := e.Slot()
			harness.Fill(slot.Bytes()[:size], i)
			e.Post(uverbs.Work{Op: uverbs.OpSend}, slot, size, false)
			clear(slot.Bytes())
			e.AwaitSignal()
		} else {
			t.Expect(e.Recv(size).Data, i)
			e.Signal()
		}
	}
	e.Finish()
	t.Printf("%d injected messages of %d bytes arrived whole", t.Count(), size)
}

func manyEndpoints(t *harness.T) {
	endpoints := []*harness.Endpoint{t.Connect(), t.Connect(), t.Connect()}
	for _, e := range endpoints {
		e.Patterned = true
	}
	for range t.Count() {
		for turn := range 2 {
			for _, e := range endpoints {
				if t.Client == (turn == 0) {
					e.Send(t.Size(), true)
				} else {
					e.Recv(t.Size())
				}
			}
		}
	}
	for _, e := range endpoints {
		e.Finish()
	}
	t.Printf("%d endpoints each carried %d round trips", len(endpoints), t.Count())
}

func sharedReceives(t *harness.T) {
	if t.Dev.Attrs().MaxSRQ == 0 {
		t.Skipf("a device has no shared receive queues")
	}
	endpoints := make([]*harness.Endpoint, 4)
	inbox := t.NewSharedInbox(len(endpoints))
	for i := range endpoints {
		endpoints[i] = t.ConnectTo(inbox)
	}
	for round := range t.Count() {
		for turn := range 2 {
			if t.Client == (turn == 0) {
				sendOnEach(t, endpoints, round)
			} else {
				recvOnEach(t, endpoints, round)
			}
		}
	}
	endpoints[0].Finish()
	t.Printf("%d endpoints shared one receive queue for %d round trips", len(endpoints), t.Count())
}

func sendOnEach(t *harness.T, endpoints []*harness.Endpoint, round int) {
	for i, e := range endpoints {
		slot := e.Slot()
		harness.Fill(slot.Bytes()[:t.Size()], round*len(endpoints)+i)
		e.Post(uverbs.Work{Op: uverbs.OpSend}, slot, t.Size(), true)
	}
}

// recvOnEach takes one message of each endpoint, in whichever order they come.
func recvOnEach(t *harness.T, endpoints []*harness.Endpoint, round int) {
	var seen uint
	for range endpoints {
		m := endpoints[0].Recv(t.Size())
		for i, e := range endpoints {
			if e.QP.Number() == m.QPN {
				t.Expect(m.Data, round*len(endpoints)+i)
				seen |= 1 << i
			}
		}
	}
	if seen != 1<<len(endpoints)-1 {
		t.Failf("in round %d only the endpoints %04b received", round+1, seen)
	}
}
