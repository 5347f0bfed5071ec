package cases

import (
	"context"
	"errors"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// quiet arms the CQs, takes whatever events set-up has left, and returns once the channel stays silent.
func quiet(t *harness.T, queues ...*harness.Queue) {
	for range 10 {
		for _, q := range queues {
			t.Check(q.CQ.Arm(false))
			q.Drain()
		}
		ctx, cancel := context.WithTimeout(t.Context, 10*time.Millisecond)
		_, err := queues[0].Channel.Wait(ctx)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			t.Barrier()
			return
		}
		t.Check(err)
	}
	t.Failf("an idle wait set keeps waking")
}

func datagramWaitset(t *harness.T) {
	t.Method = harness.Waitset
	e := t.Connect()
	quiet(t, e.Sends, e.Inbox.Queue)
	e.Patterned = true
	for range t.Count() {
		roundTrip(t, e, t.Size())
	}
	e.Finish()
	t.Printf("the wait set timed out when idle, and woke for %d round trips", t.Count())
}

// pollSet has both ends send at once, and hear of the send and the receive from the channel alone.
func pollSet(t *harness.T) {
	t.Method, t.SharedCQ, t.Inject = harness.Waitset, false, 0
	e := t.Connect()
	quiet(t, e.Sends, e.Inbox.Queue)
	e.Patterned = true
	e.Send(t.Size(), true)
	for waiting := map[*uverbs.CQ]*harness.Queue{e.Sends.CQ: e.Sends, e.Inbox.Queue.CQ: e.Inbox.Queue}; len(waiting) > 0; {
		cq := harness.Must(e.Sends.Channel.Wait(t.Context))(t)
		if q := waiting[cq]; q == nil || !q.Poll() {
			t.Failf("the channel reported a CQ that has no new completion")
		}
		delete(waiting, cq)
	}
	e.Recv(t.Size())
	e.Finish()
	t.Printf("the channel reported the send CQ and the receive CQ")
}
