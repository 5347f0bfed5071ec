package efaib_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// loop is two queue pairs of one adapter, with a region that both may write and one that they may not.
type loop struct {
	*rig
	cq             *completionQueue
	a, b           *queuePair
	ah             uint16
	open, readOnly efaio.Buffer
	memory         []byte // those two, with bytes round them that are in no region
}

const regionSize = 3 * pageSize

func newLoop(t testing.TB, cq cqRequest, a, b qpRequest) *loop {
	l := &loop{rig: newRig(t, "efa:1").start(), memory: make([]byte, 16*pageSize)}
	l.open = must(l.register(l.memory[pageSize:][:regionSize], abi.AccessLocalWrite|abi.AccessRemoteWrite|abi.AccessRemoteRead))
	l.readOnly = must(l.register(l.memory[2*pageSize+regionSize:][:regionSize], abi.AccessRemoteRead))
	for i := range l.memory {
		l.memory[i] = byte(i % 251)
	}
	l.cq, l.ah = l.newCQ(cq), must(l.createAH(l.ownGID()))
	l.a, l.b = l.newQP(l.cq, a), l.newQP(l.cq, b)
	return l
}

func part(b efaio.Buffer, offset, length uint32) efaio.Buffer {
	return efaio.Buffer{Addr: b.Addr + uint64(offset), Len: length, Key: b.Key}
}

func (l *loop) outcome() (statuses []string) {
	l.settle()
	for _, c := range l.cq.poll() {
		text := map[bool]string{false: "send", true: "receive"}[c.Recv]
		if c.Unsolicited {
			text = "unsolicited"
		}
		statuses = append(statuses, fmt.Sprint(text, " ", uint8(c.Status)))
	}
	slices.Sort(statuses)
	return slices.Compact(statuses)
}

func TestWhatOnlyAnotherDriverPosts(t *testing.T) {
	unsolicited, datagrams, short := usualQP, usualQP, usualCQ
	unsolicited.Flags, datagrams.kind, short.CQEntrySize = efaabi.CreateQPWithUnsolicitedWriteRecv, abi.QPTUD, efaio.ShortCQESize
	send := func(l *loop, control uint16) []byte { return wqe(efaio.OpSend, control, l.ah, l.b) }
	write := func(l *loop) { l.a.send.post(wqe(efaio.OpWrite, efaio.SendHasImm, l.ah, l.b, l.open, l.readOnly)) }
	for name, c := range map[string]struct {
		a, b  qpRequest
		post  func(*loop)
		want  []string
		cause sim.Cause
	}{
		"unsolicited":         {unsolicited, unsolicited, write, []string{"send 0", "unsolicited 0"}, ""},
		"one end unsolicited": {usualQP, unsolicited, write, []string{"send 18"}, sim.CauseInvalidRequest},
		"write on UD":         {datagrams, datagrams, write, []string{"send 3"}, sim.CauseMalformedWQE},
		"SRD to UD":           {usualQP, datagrams, func(l *loop) { l.a.send.post(send(l, 0)) }, []string{"send 9"}, sim.CauseNoSuchQP},
		"wrong phase":         {usualQP, usualQP, func(l *loop) { l.a.send.post(send(l, efaio.SendPhase)) }, []string{"send 2"}, sim.CauseMalformedWQE},
		"unknown AH":          {usualQP, usualQP, func(l *loop) { l.a.send.post(wqe(efaio.OpSend, 0, l.ah+1, l.b)) }, []string{"send 4"}, sim.CauseNoAH},
		"send too long": {usualQP, usualQP, func(l *loop) {
			l.a.send.post(wqe(efaio.OpSend, 0, l.ah, l.b, part(l.open, 0, efacard.MaxMessage), part(l.open, 0, 1)))
		}, []string{"send 6"}, sim.CauseTooLong},
		"read into read-only": {usualQP, usualQP, func(l *loop) {
			l.a.send.post(wqe(efaio.OpRead, 0, l.ah, l.b, l.open, l.readOnly))
		}, []string{"send 5"}, sim.CauseMissingRight},
		"receive into read-only": {usualQP, usualQP, func(l *loop) {
			l.b.recv.post(receive(l.readOnly, whole))
			l.a.send.post(wqe(efaio.OpSend, 0, l.ah, l.b, part(l.open, 0, 1)))
		}, []string{"receive 5", "send 12"}, sim.CauseMissingRight},
		"batch too long": {usualQP, usualQP, func(l *loop) {
			l.a.send.post(slices.Repeat([][]byte{send(l, 0)}, efacard.MaxBatch+1)...)
		}, []string{"send 10"}, sim.CauseBadDoorbell},
		"ring overfilled": {usualQP, usualQP, func(l *loop) {
			l.b.recv.post(slices.Repeat([][]byte{receive(l.open, whole)}, depth)...)
			l.b.recv.post(receive(l.open, whole))
		}, []string{"receive 1"}, sim.CauseBadDoorbell},
		"half a receive": {usualQP, usualQP, func(l *loop) { l.b.recv.post(receive(l.open, efaio.RecvFirst)) }, nil, sim.CauseMalformedWQE},
	} {
		l := newLoop(t, short, c.a, c.b)
		c.post(l)
		got, d := l.outcome(), l.Diagnose()
		blamed := slices.ContainsFunc(d.Findings, func(f sim.Finding) bool { return f.Cause == c.cause })
		if !slices.Equal(got, c.want) || blamed != (len(d.Findings) > 0) || blamed != (c.cause != "") {
			t.Errorf("%s: got %q, want %q and the cause %q:\n%v", name, got, c.want, c.cause, d)
		}
	}
}

func TestASendIsGatheredAndScattered(t *testing.T) {
	l := newLoop(t, usualCQ, usualQP, usualQP)
	from := l.memory[2*pageSize+regionSize:]
	want := slices.Concat(from[7000:][:5000], from[:3000])
	l.b.recv.post(receive(part(l.open, 10_000, 1), efaio.RecvFirst), receive(efaio.Buffer{}, 0), receive(part(l.open, 0, 9000), efaio.RecvLast))
	l.a.send.post(wqe(efaio.OpSend, 0, l.ah, l.b, part(l.readOnly, 7000, 5000), part(l.readOnly, 0, 3000)))
	got, to := l.outcome(), l.memory[pageSize:]
	if !slices.Equal(got, []string{"receive 0", "send 0"}) || !bytes.Equal(slices.Concat(to[10_000:][:1], to[:7999]), want) {
		t.Errorf("got %q, or other bytes", got)
	}
}

func TestACQThatOverrunsStopsItsQPs(t *testing.T) {
	shallow := usualCQ
	shallow.depth = 2
	l := newLoop(t, shallow, usualQP, usualQP)
	l.a.send.post(slices.Repeat([][]byte{wqe(efaio.OpRead, 0, l.ah, l.b, l.readOnly, l.open)}, 3)...)
	l.settle()
	state := must(invoke[abi.QueryQPResp](l.rig, abi.CmdQueryQP, abi.QueryQP{QPHandle: uint32(l.b.handle)}, nil)).QPState
	if d := l.Diagnose(); len(l.cq.poll()) != 2 || state != abi.QPStateErr || len(d.Findings) != 1 || d.Findings[0].Cause != sim.CauseCQOverrun {
		t.Errorf("the other QP is in state %d:\n%v", state, d)
	}
}

// Under sim run the card samples the doorbells, and libefa's extended poll may ring none.
func TestAnOverrunInAnotherProcessIsSuspected(t *testing.T) {
	const cqDepth = 4
	for _, c := range []struct {
		name            string
		receives        uint16
		rings, reuseIDs bool
		findings        int
	}{
		{"fills the CQ", cqDepth, false, false, 0},
		{"never polls", cqDepth + 1, false, false, 1},
		{"polls and rings", depth, true, false, 0},
		{"polls and posts again", depth, false, true, 0},
	} {
		r := newRig(t, "efa:1")
		card := machine.DriverOf(r.Host(0)).(interface {
			AllocPD() (*efacard.PD, error)
			CreateCQ(efacard.CQConfig) (*efacard.CQ, error)
			CreateQP(efacard.QPConfig) (*efacard.QP, error)
		})
		sampled := func(doorbell *efacard.Register) (ring func(uint16)) {
			page := make([]byte, pageSize)
			doorbell.Map(page)
			doorbell.Poll()
			return func(count uint16) {
				le.PutUint32(page[doorbell.Offset:], uint32(count))
				doorbell.Poll()
			}
		}
		clock, descriptors := machine.Of(r.Host(0)).Clock, make([]byte, pageSize)
		clock.Lock()
		cq := must(card.CreateCQ(efacard.CQConfig{Depth: cqDepth, EntrySize: efaio.CQESize}))
		qp := must(card.CreateQP(efacard.QPConfig{
			Service: transport.SRD, PD: must(card.AllocPD()), SendCQ: cq, RecvCQ: cq, SendBytes: usualQP.SQRingSize, RecvBytes: usualQP.RQRingSize,
		}))
		cq.Ring.Map(make([]byte, pageSize))
		qp.Recv.Ring.Map(descriptors)
		qp.Modify(transport.Error, qp.Attributes()) // so that each receive completes at once
		polled, posted := sampled(&cq.Doorbell), sampled(&qp.Recv.Doorbell)
		for i := range c.receives {
			d := descriptors[i*efaio.RecvDescSize:]
			if copy(d, receive(efaio.Buffer{}, whole)); !c.reuseIDs {
				le.PutUint16(d[8:], i)
			}
			if posted(i + 1); c.rings {
				polled(i + 1)
			}
		}
		clock.Unlock()
		if d := r.Diagnose(); len(d.Findings) != c.findings || c.findings > 0 && d.Findings[0].Cause != sim.CauseCQOverrun {
			t.Errorf("a program that %s:\n%v", c.name, d)
		}
	}
}

// FuzzDescriptors flips bits of valid descriptors. Whatever comes of it, each WQE
// gets one completion, and no byte changes outside the region that may be written.
func FuzzDescriptors(f *testing.F) {
	const wqes = 4
	f.Add(false, []byte{}, []byte{})
	f.Add(true, []byte{}, []byte{})
	for at := range wqes * efaio.SendWQESize {
		f.Add(at%5 == 0, append(make([]byte, at), 1<<(at%8)), append(make([]byte, at%64), 0x80>>(at%7)))
	}
	f.Fuzz(func(t *testing.T, datagrams bool, sendFlips, recvFlips []byte) {
		request := usualQP
		if datagrams {
			request.kind = abi.QPTUD
		}
		l := newLoop(t, usualCQ, request, request)
		flipped := func(flips []byte, descriptors ...[]byte) [][]byte {
			all := slices.Concat(descriptors...)
			for i := range min(len(all), len(flips)) {
				all[i] ^= flips[i]
			}
			return slices.Collect(slices.Chunk(all, len(descriptors[0])))
		}
		before, half := bytes.Clone(l.memory), part(l.open, 0, 4464)
		l.b.recv.post(flipped(recvFlips, receive(half, efaio.RecvFirst), receive(l.open, efaio.RecvLast), receive(l.open, whole), receive(l.open, whole))...)
		inline := wqe(efaio.OpSend, efaio.SendInline|efaio.SendHasImm, l.ah, l.b, half, half)
		l.a.send.post(flipped(sendFlips, wqe(efaio.OpSend, 0, l.ah, l.b, half, half), inline,
			wqe(efaio.OpWrite, efaio.SendHasImm, l.ah, l.b, l.open, l.readOnly), wqe(efaio.OpRead, 0, l.ah, l.b, l.readOnly, l.open))...)
		l.settle()
		_ = l.Diagnose().String()
		must(0, l.modify(l.b, abi.QPStateErr, 0, abi.ModifyQP{}))
		all := l.cq.poll()
		if sends := slices.DeleteFunc(slices.Clone(all), func(c efaio.CQE) bool { return c.Recv }); len(sends) != wqes {
			t.Errorf("the completions are %v", all)
		}
		if copy(before[pageSize:], l.memory[pageSize:][:regionSize]); !bytes.Equal(before, l.memory) {
			t.Error("memory changed outside the writable region")
		}
		must(0, l.file.Close())
	})
}
