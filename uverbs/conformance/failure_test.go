package conformance_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

var failureCases = []testCase{
	{"access/a region that was closed", func(b *bench) {
		near, far := b.rc()
		mr := b.far.register(b.far.memory, uverbs.RemoteWrite)
		b.ok(mr.Close())
		b.denied(near, mr.Remote())
		b.expectState(far, uverbs.QPError)
		if !b.onRXE("raises no event at the responder") {
			b.far.expectEvent(uverbs.Event{Type: uverbs.EventQPAccessError, QP: far})
		}
	}},
	{"access/past the end", func(b *bench) {
		near, _ := b.rc()
		b.denied(near, unchecked(b.far.mr.Remote()).At(memorySize-7))
	}},
	{"access/before the start", func(b *bench) {
		near, _ := b.rc()
		b.denied(near, unchecked(b.far.register(b.far.memory[100:], uverbs.RemoteWrite).Remote()).At(-1))
	}},
	{"access/a region of another PD", func(b *bench) {
		near, _ := b.rc()
		b.denied(near, b.far.inOtherPD().Remote())
	}},
	{"access/no right to write", lacking(uverbs.RemoteWrite, uverbs.OpWrite)},
	{"access/no right to read", lacking(uverbs.RemoteRead, uverbs.OpRead)},
	{"access/a write with an immediate fails its receive", failImmediate},
	{"access/UC drops the write", failUnreliably},

	{"protection/a send past its region", func(b *bench) {
		past := b.near.slice(memorySize-8, 8)
		past.Addr++
		b.unprotected(uverbs.OpSend, past)
	}},
	{"protection/a send from another PD", func(b *bench) { b.unprotected(uverbs.OpSend, b.near.inOtherPD().Slice(0, 8)) }},
	{"protection/a read into read-only memory", func(b *bench) { b.unprotected(uverbs.OpRead, b.near.register(b.near.memory, 0).Slice(0, 8)) }},
	{"protection/a receive into read-only memory", failReceiveProtection},

	{"length/a receive that is too short", failShortReceive},
	{"invalid request/a QP that serves no reads", failQPAccess},
	{"retry exceeded", failRetries},
	{"RNR retry exceeded", failRNR},
}

func (s *side) inOtherPD() *uverbs.MR {
	s.Helper()
	return try(try(s.dev.AllocPD()).on(s.bench).Register(s.memory, allAccess)).on(s.bench)
}

// fails posts work, unsignalled, and two writes behind it. The work must end
// with that status and the writes be flushed, with far's memory as it was.
func (b *bench) fails(near *uverbs.QP, work *uverbs.Work, status uverbs.Status) uverbs.Completion {
	b.Helper()
	before := slices.Clone(b.far.memory)
	work.ID, work.Flags = 1, uverbs.More|uverbs.Unsignaled
	b.ok(near.Post(work))
	b.ok(near.Write(2, uverbs.More, b.far.mr.Remote(), b.near.slice(8, 8)))
	b.ok(near.Write(3, 0, b.far.mr.Remote(), b.near.slice(8, 8)))
	c := b.near.expect(failed(1, status))
	b.near.expect(failed(2, uverbs.Flushed), failed(3, uverbs.Flushed))
	b.refused(c.Err(), status)
	if record := near.FlightRecord(1); len(record) != 1 || record[0].ID != 1 || !strings.HasPrefix(record[0].Text, "send WQE: ") {
		b.Errorf("the flight record does not end with the request that failed:\n%v", record)
	}
	b.expectState(near, uverbs.QPError)
	b.sameBytes(b.far.memory, before)
	return c
}

func (b *bench) work(op uverbs.Op, remote uverbs.Remote) *uverbs.Work {
	return &uverbs.Work{Op: op, Remote: remote, Operand: 1, Buffers: []uverbs.Buffer{b.near.slice(0, 8)}}
}

// unchecked drops the length, so that a request is posted whatever its range, and the peer's adapter judges it.
func unchecked(r uverbs.Remote) uverbs.Remote { return uverbs.Remote{Addr: r.Addr, Key: r.Key} }

// denied expects a write of 8 bytes to be refused.
func (b *bench) denied(near *uverbs.QP, to uverbs.Remote) {
	b.Helper()
	b.fails(near, b.work(uverbs.OpWrite, to), uverbs.RemoteAccessError)
}

func lacking(right uverbs.Access, op uverbs.Op) func(*bench) {
	return func(b *bench) {
		near, _ := b.rc()
		b.fails(near, b.work(op, b.far.register(b.far.memory, allAccess&^right).Remote()), uverbs.RemoteAccessError)
	}
}

func failImmediate(b *bench) {
	near, far := b.rc()
	b.ok(far.Recv(9))
	b.fails(near, b.work(uverbs.OpWriteImm, unchecked(b.far.mr.Remote()).At(memorySize)), uverbs.RemoteAccessError)
	if b.onRXE("gives the responder the requester's status") {
		b.far.expect(failed(9, uverbs.RemoteAccessError))
	} else {
		b.far.expect(failed(9, uverbs.LocalAccessError))
	}
}

func failUnreliably(b *bench) {
	near, far := b.connect(uverbs.QPConfig{Type: uverbs.UC})
	tail := slices.Clone(b.far.memory[memorySize-8:])
	b.ok(near.Write(1, 0, unchecked(b.far.mr.Remote()).At(memorySize-7), b.near.slice(0, 8)))
	b.near.expect(written(1))
	b.transfer(near, far, 8)
	b.sameBytes(b.far.memory[memorySize-8:], tail)
}

func (b *bench) unprotected(op uverbs.Op, buffer uverbs.Buffer) {
	b.Helper()
	near, _ := b.rc()
	b.ok(near.Post(&uverbs.Work{ID: 1, Op: op, Flags: uverbs.Unsignaled, Remote: b.far.mr.Remote(), Buffers: []uverbs.Buffer{buffer}}))
	b.near.expectLocalFailure(1, uverbs.LocalProtectionError)
	b.expectState(near, uverbs.QPError)
}

// expectLocalFailure is for a request that fails before it is sent.
func (s *side) expectLocalFailure(id uint64, status uverbs.Status) {
	s.Helper()
	if s.onRXE("in Linux 6.12 flushes the failed request with the rest, and in 6.1 calls an unknown key a QP error") {
		s.expectOneOf(failed(id, status), failed(id, uverbs.Flushed), failed(id, uverbs.LocalQPError))
	} else {
		s.expect(failed(id, status))
	}
}

func failReceiveProtection(b *bench) {
	near, far := b.rc()
	const length = 100 // of a message that fits a CQE, only the receiver may hear
	b.ok(far.Recv(9, b.far.register(b.far.memory, 0).Slice(0, length)))
	send := b.work(uverbs.OpSend, uverbs.Remote{})
	send.Buffers = []uverbs.Buffer{b.near.slice(0, length)}
	b.fails(near, send, uverbs.RemoteOperationError)
	if b.onRXE("reports any receive buffer that it cannot write as a malformed request") {
		b.far.expect(failed(9, uverbs.LocalQPError))
	} else {
		b.far.expect(failed(9, uverbs.LocalProtectionError))
	}
}

func failShortReceive(b *bench) {
	near, far := b.rc()
	b.ok(errors.Join(far.Recv(8, b.far.slice(0, 7)), far.Recv(9, b.far.slice(0, 100))))
	b.ok(near.Send(1, 0, b.near.slice(0, 8)))
	sender, receiver := uverbs.RemoteInvalidRequest, uverbs.LocalLengthError
	if b.onRXE("reports any receive buffer that it cannot write as a malformed request") {
		sender, receiver = uverbs.RemoteOperationError, uverbs.LocalQPError
	}
	b.near.expect(failed(1, sender))
	b.far.expect(failed(8, receiver), failed(9, uverbs.Flushed))
}

func failQPAccess(b *bench) {
	near, far := b.rc()
	b.ok(far.Modify(uverbs.QPAttrs{Access: uverbs.RemoteWrite}, uverbs.SetAccess))
	b.fails(near, b.work(uverbs.OpRead, b.far.mr.Remote()), uverbs.RemoteInvalidRequest)
}

func failRetries(b *bench) {
	near, far := b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{}),
		uverbs.ConnectConfig{Timeout: 4 * time.Millisecond, Retries: new(2)})
	b.ok(far.Close())
	c := b.fails(near, b.work(uverbs.OpWrite, b.far.mr.Remote()), uverbs.RetryExceeded)
	b.refused(near.Explain(c), uverbs.RetryExceeded, "did not answer for at least 12.583ms")
}

func failRNR(b *bench) {
	near, far := b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{}), uverbs.ConnectConfig{RNRRetries: new(2)})
	c := b.fails(near, b.work(uverbs.OpSend, uverbs.Remote{}), uverbs.RNRRetryExceeded)
	b.refused(near.Explain(c), uverbs.RNRRetryExceeded, "no receive posted")
	b.expectState(far, uverbs.QPReadyToSend)
}
