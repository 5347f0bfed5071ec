package mlx

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var smallQP = Capacity{Sends: 4, Recvs: 4, SendBuffers: 1, RecvBuffers: 1}

func ids(completions []Completion) (ids []uint64) {
	for _, c := range completions {
		ids = append(ids, c.ID)
	}
	return ids
}

func wantIDs(t *testing.T, got []Completion, want ...uint64) {
	t.Helper()
	if !slices.Equal(ids(got), want) {
		t.Fatalf("completed %v, want %v", ids(got), want)
	}
}

func TestRefusalsNameTheLimit(t *testing.T) {
	b := Buffer{Len: 8}
	for _, tc := range []struct {
		transport Transport
		work      Work
		want      error
		text      string
	}{
		{RC, Work{Op: OpSend, Buffers: []Buffer{b, b}}, ErrTooManyBuffers, "2 buffers in one request, but the limit is 1"},
		{RC, Work{Op: OpSend, Inline: [][]byte{make([]byte, 61)}}, ErrInlineTooLong, "61 inline bytes, but the limit is 60"},
		{RC, Work{Op: OpSend, Buffers: []Buffer{{Len: 1 << 31}}}, ErrInvalidWork, "2147483648 bytes"},
		{RC, Work{Op: OpRead, Inline: [][]byte{{1}}}, ErrInvalidWork, "no inline data"},
		{RC, Work{Op: OpFetchAdd, Buffers: []Buffer{{Len: 4}}}, ErrInvalidWork, "8 bytes"},
		{RC, Work{Op: OpBind}, ErrInvalidWork, "one buffer"},
		{RC, Work{Op: OpRecv}, ErrInvalidWork, "RC has no receive"},
		{RC, Work{Op: OpSend, To: Datagram{AV: new(AV)}}, ErrInvalidWork, "no destination"},
		{UC, Work{Op: OpRead, Buffers: []Buffer{b}}, ErrInvalidWork, "UC has no RDMA read"},
		{UD, Work{Op: OpSend, Buffers: []Buffer{b}}, ErrInvalidWork, "needs a destination"},
		{UD, Work{Op: OpWrite, Buffers: []Buffer{b}}, ErrInvalidWork, "UD has no RDMA write"},
	} {
		q := &NewQP(newRig(t, 7).qpConfig(tc.transport, smallQP)).Send
		q.allowShortPaths()
		if err := postTyped(q, &tc.work); !errors.Is(err, tc.want) || !strings.Contains(err.Error(), tc.text) || q.head != 0 {
			t.Errorf("%v %v: %v, want %v naming %q", tc.transport, tc.work.Op, err, tc.want, tc.text)
		}
	}
}

func TestFullQueueSaysWhetherItCanDrain(t *testing.T) {
	for flags, stuck := range map[Flags]bool{0: false, Unsignaled: true} {
		r := newRig(t, 7)
		qp := NewQP(r.qpConfig(RC, smallQP))
		for range 4 {
			r.must(qp.Send.Send(0, flags|More, Buffer{Len: 1}))
		}
		var err error
		allocations := testing.AllocsPerRun(10, func() { err = qp.Send.Send(0, 0, Buffer{Len: 1}) })
		if !errors.Is(err, ErrQueueFull) || strings.Contains(err.Error(), "none signalled") != stuck || allocations != 0 {
			t.Errorf("flags %#x: %v, with %v allocations", flags, err, allocations)
		}
		if rung := be.Uint32(qp.config.Record[4:]); rung != 4 {
			t.Errorf("the refusal rang %d blocks, want the 4 held back", rung)
		}
	}
}

func TestLargestWQEFitsItsControlSegment(t *testing.T) {
	for _, transport := range []Transport{RC, UD} {
		for _, asked := range []Capacity{{Sends: 1, Inline: 828}, {Sends: 1, Inline: 956}, {Sends: 1, SendBuffers: 52}, {Sends: 1, SendBuffers: 60}} {
			if _, err := testLimits.QP(transport, asked); err != nil {
				continue
			}
			q := &NewQP(newRig(t, 7).qpConfig(transport, asked)).Send
			w := &Work{Op: OpSend, Buffers: slices.Repeat([]Buffer{{Len: 1}}, asked.SendBuffers)}
			if asked.Inline > 0 {
				w.Inline = [][]byte{make([]byte, asked.Inline)}
			}
			if transport == UD {
				w.To.AV = new(AV)
			}
			if err := q.Post(w); err == nil && (q.ring[7] > maxSegments || q.index == 0) {
				t.Errorf("%v %+v: posted with %d segments", transport, asked, q.ring[7])
			}
		}
	}
}

func TestPostRawFillsInIndexAndNumber(t *testing.T) {
	r := newRig(t, 7)
	built, raw := NewQP(r.qpConfig(RC, smallQP)), NewQP(r.qpConfig(RC, smallQP))
	r.cycle(built, "sq", 1)
	r.cycle(raw, "sq", 1)
	r.must(built.Send.Write(1, 0, Remote{0x1000, 7}, Buffer{0x2000, 64, 9}))
	wqe := slices.Clone(built.Send.ring[64:112])
	clear(wqe[1:3])
	clear(wqe[4:7])
	r.must(raw.Send.PostRaw(2, 0, wqe))
	equalBytes(t, "WQE", raw.Send.ring, built.Send.ring, nil)
	if !raw.Send.Pending() {
		t.Error("a signalled raw WQE is not pending")
	}
	if err := raw.Send.PostRaw(3, 0, wqe[:32]); !errors.Is(err, ErrInvalidWork) {
		t.Errorf("a WQE shorter than it says: %v", err)
	}
}

func TestRetiredCompletionsDoNotReachTheNextHolder(t *testing.T) {
	r := newRig(t, 7)
	old, other := NewQP(r.qpConfig(RC, smallQP)), NewQP(r.qpConfig(RC, smallQP))
	r.must(errors.Join(old.Recv.Recv(1), old.Recv.Recv(2), other.Recv.Recv(3)))
	r.write(old, CQERecv, 0)
	r.write(other, CQERecv, 0)
	r.write(old, CQERecv, 1)
	old.Retire()

	fresh := NewQP(old.Config())
	r.must(fresh.Recv.Recv(4))
	r.write(fresh, CQERecv, 0)
	wantIDs(t, r.poll(1), 3)
	wantIDs(t, r.poll(1), 4)
	if fresh.Recv.Pending() || r.cq.slowPoll.Load() {
		t.Error("a receive is still pending, or the CQ still looks for orphans")
	}
}

func TestOrphansGiveBackTheirSRQEntries(t *testing.T) {
	for name, settle := range map[string]func(*rig){"polled": func(r *rig) { r.poll(8) }, "CQ retired": func(r *rig) { r.cq.Retire() }} {
		r := newRig(t, 7)
		c := r.qpConfig(RC, Capacity{Sends: 1})
		c.SRQ = r.newSRQ(3, 1)
		qp := NewQP(c)
		for i := range uint32(3) {
			r.must(c.SRQ.Recv(0))
			r.write(qp, CQERecv, i)
		}
		qp.Retire()
		settle(r)
		if err := errors.Join(c.SRQ.Recv(0), c.SRQ.Recv(0), c.SRQ.Recv(0)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if err := c.SRQ.Recv(0); !errors.Is(err, ErrQueueFull) {
			t.Errorf("%s: a fourth receive: %v", name, err)
		}
	}
}

func TestResizeKeepsCompletionsAndOrphans(t *testing.T) {
	for _, depth := range []int{3, 31} {
		for start := range 20 {
			r := newRig(t, 7)
			qp, gone := NewQP(r.qpConfig(RC, smallQP)), NewQP(r.qpConfig(RC, smallQP))
			r.cycle(qp, "rq", start)
			r.must(errors.Join(qp.Recv.Recv(1), qp.Recv.Recv(2), qp.Recv.Recv(3), gone.Recv.Recv(9)))
			r.write(qp, CQERecv, uint32(start))
			r.write(gone, CQERecv, 0)
			gone.Retire()
			NewQP(gone.Config())
			r.write(qp, CQERecv, uint32(start+1))
			r.must(r.cq.Resize(newCQMemory(depth), func() error { r.write(nil, CQEResize, 0); return nil }))
			wantIDs(t, r.poll(1), 1)
			r.write(qp, CQERecv, uint32(start+2))
			wantIDs(t, r.poll(8), 2, 3)
			r.cycle(qp, "rq", 70)
		}
	}
}

// The poster, the adapter and the poller are three goroutines, while a fourth retires other QPs.
func TestThreeOwnersNeedNoLock(t *testing.T) {
	const total = 70000 // past the wrap of the 16-bit index
	r := newRig(t, 63)
	qp := NewQP(r.qpConfig(RC, Capacity{Sends: 32, SendBuffers: 1}))
	bystander := r.qpConfig(RC, smallQP)
	var done atomic.Bool
	var group sync.WaitGroup
	group.Go(func() {
		for id := range uint64(total) {
			for qp.Send.Send(id, 0, Buffer{Len: 1}) != nil {
				runtime.Gosched()
			}
		}
	})
	group.Go(func() {
		for index := range uint32(total) {
			for swap32(atomic.LoadUint32(qp.Send.record)) == index&0xffff {
				runtime.Gosched()
			}
			r.write(qp, CQERequester, index&0xffff)
		}
	})
	group.Go(func() {
		for ; !done.Load(); runtime.Gosched() {
			NewQP(bystander).Retire()
		}
	})
	for next := uint64(0); next < total; runtime.Gosched() {
		for _, c := range r.poll(8) {
			if c.ID != next {
				t.Fatalf("completion %d has ID %d", next, c.ID)
			}
			next++
		}
	}
	done.Store(true)
	group.Wait()
}

func TestTraceSeesEveryStep(t *testing.T) {
	var kinds []EventKind
	trace := func(e Event) { kinds = append(kinds, e.Kind) }
	r := newRig(t, 7)
	config := r.cq.Config()
	config.Trace = trace
	r.cq = NewCQ(config)
	c := r.qpConfig(RC, smallQP)
	c.Trace = trace
	qp := NewQP(c)
	r.must(errors.Join(qp.Recv.Recv(1, Buffer{Len: 1}), qp.Send.Send(2, More, Buffer{Len: 1}), qp.Send.Send(3, 0, Buffer{Len: 1})))
	r.cq.Arm(false)
	r.write(qp, CQERequester, 0)
	r.write(qp, CQERequester, 1)
	wantIDs(t, r.poll(8), 2, 3)
	if want := []EventKind{EventRecvWQE, EventSendWQE, EventSendWQE, EventDoorbell, EventArm, EventCQE, EventCQE}; !slices.Equal(kinds, want) {
		t.Errorf("traced %v, want %v", kinds, want)
	}
}

func TestBatchWritesWhatSingleReceivesDo(t *testing.T) {
	type queue interface {
		Recv(uint64, ...Buffer) error
		RecvBatch([]Receive) (int, error)
	}
	batch := make([]Receive, 9)
	for i := range batch {
		batch[i] = Receive{uint64(i), Buffer{Addr: uint64(i) << 12, Len: uint32(i % 4), Key: 7}}
	}
	for _, buffers := range []int{1, 2} {
		for _, shared := range []bool{false, true} {
			r := newRig(t, 7)
			create := func() (queue, []byte, []byte) {
				if shared {
					s := r.newSRQ(7, buffers)
					return s, s.ring, s.config.Record[:]
				}
				qp := NewQP(r.qpConfig(RC, Capacity{Recvs: 8, RecvBuffers: buffers}))
				return &qp.Recv, qp.Recv.ring, qp.config.Record[:]
			}
			single, wantRing, wantRecord := create()
			want := 0
			for single.Recv(batch[want].ID, batch[want].Buffer) == nil {
				want++
			}
			many, ring, record := create()
			if n, err := many.RecvBatch(batch); n != want || !errors.Is(err, ErrQueueFull) {
				t.Errorf("posted %d, %v; want %d and a full queue", n, err, want)
			}
			equalBytes(t, "ring", ring, wantRing, nil)
			equalBytes(t, "record", record, wantRecord, nil)
		}
	}
}

func TestQueuesTakeTurnsAtASharedRegister(t *testing.T) {
	const queues, posts = 4, 64
	r, shared := newRig(t, 7), new(SharedRegister)
	var offsets []int // which only the register's lock guards
	var group sync.WaitGroup
	for number := range uint32(queues) {
		c := r.qpConfig(RC, Capacity{Sends: posts, SendBuffers: 1})
		c.Number, c.Register.Shared = number, shared
		c.Register.Rung = func(offset, length int, head [8]byte) {
			runtime.Gosched()
			if offsets = append(offsets, offset); length != blockSize || [8]byte(r.page[offset:]) != head {
				t.Errorf("%d bytes of % x went to the register, which holds % x", length, head, r.page[offset:][:8])
			}
		}
		qp := NewQP(c)
		group.Go(func() {
			for range posts {
				if err := qp.Send.Send(0, 0, Buffer{Len: 1}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if want := slices.Repeat([]int{0x800, 0x900}, queues*posts/2); !slices.Equal(offsets, want) {
		t.Errorf("the halves do not alternate: %#x", offsets)
	}
}

// A real adapter has no hook, and its shared registers take a shorter path.
func TestSharedRegisterWithoutAHook(t *testing.T) {
	r, shared := newRig(t, 7), new(SharedRegister)
	var queues [3]*QP
	for i := range queues {
		c := r.qpConfig(RC, Capacity{Sends: 8, SendBuffers: 1})
		c.Number, c.Register.Shared = uint32(i), shared
		queues[i] = NewQP(c)
	}
	for i := range 4 * len(queues) {
		q := &queues[i%len(queues)].Send
		r.must(q.Send(0, 0, Buffer{Addr: uint64(i), Len: 1}))
		if got, want := r.page[0x800+i%2*0x100:][:blockSize], q.ring[q.last:][:blockSize]; !slices.Equal(got, want) || *q.record != q.recordValue() {
			t.Fatalf("post %d: the half holds % x, and the WQE is % x", i, got, want)
		}
	}
}
