package cases

import (
	"cmp"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// sharedVector has each of two endpoints send to the address that the other one inserted.
func sharedVector(t *harness.T) {
	t.VectorName = cmp.Or(t.VectorName, "shared")
	pair := []*harness.Endpoint{t.Connect(), t.Connect()}
	first, second := pair[0].Peer, pair[1].Peer
	pair[0].AimAt(second)
	pair[1].AimAt(first)
	if t.Barrier(); !t.Client {
		slices.Reverse(pair)
	}
	for _, e := range pair {
		e.Patterned = true
		for range t.Count() {
			roundTrip(t, e, t.Size())
		}
		e.Finish()
	}
	t.Printf("each endpoint made %d round trips through the other's entry of the vector %q", t.Count(), t.VectorName)
}

// manyDomains has each end write to the other in several protection domains.
func manyDomains(t *harness.T) {
	const domains = 3
	t.Need(uverbs.OpWrite)
	var endpoints [domains]*harness.Endpoint
	var windows [domains]*harness.Window
	for i := range domains {
		t.NewDomain()
		endpoints[i] = t.Connect()
		windows[i] = endpoints[i].Expose(1, uverbs.RemoteWrite)
	}
	for i, e := range endpoints {
		slot := e.Slot()
		harness.Fill(slot.Bytes()[:t.Size()], i)
		e.PostSignaled(uverbs.Work{Op: uverbs.OpWrite, Remote: windows[i].Theirs(0)}, slot, t.Size())
	}
	for i, e := range endpoints {
		e.Finish()
		t.Expect(windows[i].Ours[0].Bytes()[:t.Size()], i)
	}
	t.Printf("%d domains each carried a write", domains)
}

func claim(t *harness.T, e *harness.Endpoint, tag uint32) {
	data := e.Inbox.Claim(tag)
	if len(data) != t.Size() {
		t.Failf("tag %d came with %d bytes, expected %d", tag, len(data), t.Size())
	}
	t.Expect(data, int(tag))
}

// sendTags sends the tags from 0, and has the server take them while take runs.
func sendTags(t *harness.T, count uint32, take func(*harness.Endpoint)) {
	e := t.Connect()
	if t.Client {
		for tag := range count {
			e.SendTagged(tag, t.Size())
		}
		e.Await()
	} else {
		take(e)
	}
	t.Barrier()
	e.Finish()
}

func peekAtTags(t *harness.T) {
	const count, neverSent = 3, 0xbad
	sendTags(t, count, func(e *harness.Endpoint) {
		expect := func(tag uint32, want bool) {
			if size, found := e.Inbox.Peek(tag); found != want || found && size != t.Size() {
				t.Failf("peeking at tag %#x found %v and %d bytes, expected %v", tag, found, size, want)
			}
		}
		claim(t, e, count-1)
		expect(neverSent, false)
		for tag := range uint32(count - 1) {
			expect(tag, true)
			expect(tag, true)
			claim(t, e, tag)
			expect(tag, false)
		}
	})
	t.Printf("a peek saw each message until it was claimed")
}

// unexpectedTags sends more than the receives hold, and the server asks for the last one first.
func unexpectedTags(t *harness.T) {
	count := uint32(2*t.Window + 4)
	sendTags(t, count, func(e *harness.Endpoint) {
		for tag := range count {
			claim(t, e, count-1-tag)
		}
	})
	t.Printf("%d messages waited for their tags to be asked for", count)
}
