package conformance_test

import (
	"errors"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

const windowStart, windowSize = 1000, 500

var windowCases = []testCase{
	{"window/grants a range", func(b *bench) {
		near, _, window := b.window(uverbs.RemoteRead | uverbs.RemoteWrite)
		want := slices.Clone(b.far.memory)
		copy(want[windowStart:], b.near.memory[:windowSize])
		b.ok(near.Write(1, 0, window.Remote(), b.near.slice(0, windowSize)))
		b.ok(near.Read(2, 0, window.Remote().At(100), b.near.slice(2000, 50)))
		b.near.expect(written(1), fetched(2, 50))
		b.sameBytes(b.far.memory, want)
		b.sameBytes(b.near.memory[2000:][:50], b.near.memory[100:][:50])
	}},
	{"window/grants only its own rights", func(b *bench) {
		near, _, window := b.window(uverbs.RemoteRead)
		b.denied(near, window.Remote())
	}},
	{"window/grants nothing past its end", func(b *bench) {
		near, _, window := b.window(uverbs.RemoteWrite)
		past := windowSize - 7
		if b.onRXE("checks the bounds of the window's region, and not the window's") {
			past = memorySize - windowStart - 7
		}
		b.denied(near, unchecked(window.Remote()).At(past))
	}},
	{"window/grants nothing to another QP", func(b *bench) {
		_, _, window := b.window(uverbs.RemoteWrite)
		other, _ := b.rc()
		b.denied(other, window.Remote())
	}},
	{"window/local invalidate withdraws it", func(b *bench) {
		near, far, window := b.window(uverbs.RemoteWrite)
		b.invalidate(far, window)
		b.denied(near, window.Remote())
	}},
	{"window/send with invalidate withdraws it", windowSendInvalidate},
	{"window/a new bind has a new key", func(b *bench) {
		near, far, window := b.window(uverbs.RemoteWrite)
		stale := window.Remote()
		b.invalidate(far, window)
		b.bind(far, window, b.far.slice(windowStart, windowSize), uverbs.RemoteWrite)
		b.far.expect(outcome{ID: bindID, Op: uverbs.OpBind})
		b.ok(near.Write(1, 0, window.Remote(), b.near.slice(0, 8)))
		b.near.expect(written(1))
		b.denied(near, stale)
	}},
	{"window/lets its QP close", func(b *bench) {
		_, far, window := b.window(uverbs.RemoteWrite)
		if err := far.Close(); err != nil && b.onRXE("keeps, in recent kernels, a QP that a window is bound to") {
			b.refused(err, syscall.EBUSY, "memory window")
		} else {
			b.ok(err)
		}
		b.ok(errors.Join(window.Close(), far.Close()))
	}},
	{"window/cannot be bound twice", func(b *bench) {
		_, far, window := b.window(uverbs.RemoteWrite)
		b.bind(far, window, b.far.slice(0, 8), uverbs.RemoteWrite)
		b.far.expectLocalFailure(bindID, uverbs.BindError)
	}},
	{"window/a bind that its region does not allow is refused", func(b *bench) {
		near, far := b.rc()
		window := try(b.far.pd.AllocMW()).on(b)
		bind := func(to uverbs.Buffer) error {
			return far.Post(&uverbs.Work{Op: uverbs.OpBind, Window: window, Buffers: []uverbs.Buffer{to}, Access: uverbs.RemoteWrite})
		}
		late, early := b.far.slice(memorySize-8, 8), b.far.slice(0, 8)
		late.Addr++
		early.Addr--
		b.refused(bind(late), uverbs.ErrInvalidWork, "outside its region")
		b.refused(bind(early), uverbs.ErrInvalidWork, "outside its region")
		b.refused(bind(b.far.inOtherPD().Slice(0, 8)), uverbs.ErrInvalidWork, "another PD")
		b.refused(bind(b.far.register(make([]byte, 64), uverbs.LocalWrite).Slice(0, 64)), uverbs.ErrInvalidWork, "BindWindows")
		b.transfer(near, far, 8)
	}},
}

const bindID = 90

func (b *bench) bind(qp *uverbs.QP, window *uverbs.MW, to uverbs.Buffer, access uverbs.Access) {
	b.Helper()
	b.ok(qp.Post(&uverbs.Work{ID: bindID, Op: uverbs.OpBind, Window: window, Buffers: []uverbs.Buffer{to}, Access: access}))
}

// window returns a connection whose far end has bound a window.
func (b *bench) window(access uverbs.Access) (near, far *uverbs.QP, window *uverbs.MW) {
	b.Helper()
	near, far = b.rc()
	window = try(b.far.pd.AllocMW()).on(b)
	b.bind(far, window, b.far.slice(windowStart, windowSize), access)
	b.far.expect(outcome{ID: bindID, Op: uverbs.OpBind})
	return near, far, window
}

func (b *bench) invalidate(qp *uverbs.QP, window *uverbs.MW) {
	b.Helper()
	b.ok(qp.Post(&uverbs.Work{ID: 91, Op: uverbs.OpInvalidate, Key: window.Remote().Key}))
	b.far.expect(outcome{ID: 91, Op: uverbs.OpInvalidate})
}

func windowSendInvalidate(b *bench) {
	near, far, window := b.window(uverbs.RemoteWrite)
	key := window.Remote().Key
	b.ok(far.Recv(1, b.far.slice(0, 8)))
	b.ok(near.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSendInv, Key: key, Buffers: []uverbs.Buffer{b.near.slice(0, 8)}}))
	want := outcome{ID: 2, Op: uverbs.OpSendInv}
	if b.onRXE("completes it as a plain send") {
		want.Op = uverbs.OpSend
	}
	b.near.expect(want)
	b.far.expect(outcome{ID: 1, Op: uverbs.OpRecv, Len: 8, Flags: uverbs.HasInvalidated, Imm: key})
	b.denied(near, window.Remote())
}
