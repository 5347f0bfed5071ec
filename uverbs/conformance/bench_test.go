package conformance_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const (
	memorySize = 64 << 10
	allAccess  = uverbs.LocalWrite | uverbs.RemoteRead | uverbs.RemoteWrite | uverbs.RemoteAtomic | uverbs.BindWindows

	patience = time.Minute           // for what must happen
	moment   = 20 * time.Millisecond // for what must not
)

// bench is what a case starts with: two devices, each with a PD, a CQ and a
// region of random bytes. By custom near starts things and far answers.
type bench struct {
	*testing.T
	backend
	ctx       context.Context
	near, far *side
	fabric    *sim.Fabric // nil on a real device
}

type side struct {
	*bench
	dev    *uverbs.Device
	port   uverbs.PortAttrs
	pd     *uverbs.PD
	cq     *uverbs.CQ
	mr     *uverbs.MR
	memory []byte
}

func newBench(t *testing.T, on backend) *bench {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	b := &bench{T: t, backend: on, ctx: ctx}
	places := on.places(t)
	b.fabric = places[0].fabric
	b.watchForLeaks(places)
	b.near, b.far = b.open(places[0], 1), b.open(places[1], 2)
	return b
}

// misuses says that the case breaks a rule on purpose. Every other check stays on.
func (b *bench) misuses(rule sim.Checks) {
	if b.fabric != nil {
		b.fabric.SetChecks(b.fabric.Checks() &^ rule)
	}
}

func (b *bench) open(at place, seed byte) *side {
	s := &side{bench: b, memory: random(memorySize, seed)}
	s.dev = try(uverbs.Open(at.host, at.device)).on(b)
	b.Cleanup(func() { b.ok(s.dev.Close()) })
	s.port = try(s.dev.Port(at.port)).on(b)
	s.pd = try(s.dev.AllocPD()).on(b)
	s.cq = s.createCQ(uverbs.CQConfig{})
	s.mr = s.register(s.memory, s.rights())
	return s
}

// reliable returns the type of QP that a case gets if it names none.
func (s *side) reliable() uverbs.QPType {
	if s.dev.Can(uverbs.SRD) {
		return uverbs.SRD
	}
	return uverbs.RC
}

// rights returns all that the device lets a region allow.
func (s *side) rights() uverbs.Access {
	switch {
	case s.dev.Can(uverbs.RC):
		return allAccess
	case s.dev.Can(uverbs.SRD, uverbs.OpWrite):
		return uverbs.RemoteRead | uverbs.RemoteWrite
	case s.dev.Can(uverbs.SRD, uverbs.OpRead):
		return uverbs.RemoteRead | uverbs.LocalWrite
	}
	return uverbs.LocalWrite
}

func random(size int, seed byte) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// attempt lets a case write try(f()).on(b) for a call that must succeed.
type attempt[T any] struct {
	value T
	err   error
}

func try[T any](value T, err error) attempt[T] { return attempt[T]{value, err} }

func (a attempt[T]) on(b *bench) T {
	b.Helper()
	b.ok(a.err)
	return a.value
}

func (b *bench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// refused checks an error's identity, and that its text holds each phrase.
func (b *bench) refused(err, want error, phrases ...string) {
	b.Helper()
	if !errors.Is(err, want) {
		b.Fatalf("got error %v, want %v", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			b.Errorf("%q lacks %q", err, phrase)
		}
	}
}

func equal[T comparable](b *bench, what string, got, want T) {
	b.Helper()
	if got != want {
		b.Errorf("%s is %v, want %v", what, got, want)
	}
}

func (b *bench) sameBytes(got, want []byte) {
	b.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		b.Fatalf("%d bytes differ from the %d expected, first at %d", len(got), len(want), at)
	}
}

// onRXE reports whether the device is soft-RoCE, for a case in which that
// differs from an adapter. The reason goes into the log.
func (b *bench) onRXE(difference string) bool {
	b.Helper()
	if b.near.dev.Info().Driver != "rxe" {
		return false
	}
	b.Log("rxe " + difference)
	return true
}

func (s *side) register(memory []byte, access uverbs.Access) *uverbs.MR {
	s.Helper()
	return try(s.pd.Register(memory, access)).on(s.bench)
}

func (s *side) createCQ(config uverbs.CQConfig) *uverbs.CQ {
	s.Helper()
	return try(s.dev.CreateCQ(config)).on(s.bench)
}

// createQP puts the QP on the side's port and, unless it names one, its CQ.
func (s *side) createQP(config uverbs.QPConfig) *uverbs.QP {
	s.Helper()
	config.Port = s.port.Port
	if config.Type == 0 {
		config.Type = s.reliable()
	}
	if config.SendCQ == nil {
		config.SendCQ = s.cq
	}
	return try(s.pd.CreateQP(config)).on(s.bench)
}

// slice returns size bytes of the side's region.
func (s *side) slice(offset, size int) uverbs.Buffer { return s.mr.Slice(offset, offset+size) }

// connect returns two QPs of one configuration, connected with the defaults.
func (b *bench) connect(config uverbs.QPConfig) (near, far *uverbs.QP) {
	b.Helper()
	return b.join(b.near.createQP(config), b.far.createQP(config), uverbs.ConnectConfig{})
}

func (b *bench) rc() (near, far *uverbs.QP) {
	b.Helper()
	return b.connect(uverbs.QPConfig{})
}

func (b *bench) join(near, far *uverbs.QP, config uverbs.ConnectConfig) (_, _ *uverbs.QP) {
	b.Helper()
	b.ok(near.Connect(far.Endpoint(), config))
	b.ok(far.Connect(near.Endpoint(), config))
	return near, far
}

// outcome is the part of a completion that every device must give alike.
type outcome struct {
	ID     uint64
	Op     uverbs.Op
	Status uverbs.Status
	Len    int
	Flags  uverbs.CompletionFlags
	Imm    uint32
}

func sent(id uint64) outcome                         { return outcome{ID: id, Op: uverbs.OpSend} }
func written(id uint64) outcome                      { return outcome{ID: id, Op: uverbs.OpWrite} }
func received(id uint64, size int) outcome           { return outcome{ID: id, Op: uverbs.OpRecv, Len: size} }
func failed(id uint64, status uverbs.Status) outcome { return outcome{ID: id, Status: status} }

func outcomeOf(c uverbs.Completion) outcome {
	if c.Status != uverbs.Success {
		return failed(c.ID, c.Status)
	}
	return outcome{ID: c.ID, Op: c.Op, Len: int(c.Len), Flags: c.Flags, Imm: c.Imm}
}

func (b *bench) take(cq *uverbs.CQ, n int) []uverbs.Completion {
	b.Helper()
	completions := make([]uverbs.Completion, n)
	for have := 0; have < n; {
		more, err := cq.Wait(b.ctx, completions[have:])
		if err != nil {
			b.Fatalf("after %d of %d completions %+v: %v", have, n, completions[:have], err)
		}
		have += more
	}
	return completions
}

// expectOn waits for the next completions of a CQ, and returns the last.
func (b *bench) expectOn(cq *uverbs.CQ, want ...outcome) uverbs.Completion {
	b.Helper()
	completions := b.take(cq, len(want))
	var got []outcome
	for _, c := range completions {
		got = append(got, outcomeOf(c))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		b.Fatalf("completions (-want +got):\n%s", diff)
	}
	return completions[len(want)-1]
}

func (s *side) expect(want ...outcome) uverbs.Completion {
	s.Helper()
	return s.expectOn(s.cq, want...)
}

// expectOneOf is for a queue with no order, and for rxe, whose answers differ between kernels.
func (s *side) expectOneOf(allowed ...outcome) {
	s.Helper()
	if got := outcomeOf(s.take(s.cq, 1)[0]); !slices.Contains(allowed, got) {
		s.Fatalf("the completion is %+v, want one of %+v", got, allowed)
	}
}

// briefly returns a context for a wait that nothing should end.
func (b *bench) briefly() context.Context {
	ctx, cancel := context.WithTimeout(b.ctx, moment)
	b.Cleanup(cancel)
	return ctx
}

func (s *side) expectNothing() {
	s.Helper()
	var c [1]uverbs.Completion
	if _, err := s.cq.Wait(s.briefly(), c[:]); !errors.Is(err, context.DeadlineExceeded) {
		s.Fatalf("expected no completion, got %+v, %v", c[0], err)
	}
}

// expectEvent waits for an asynchronous event, and passes over any other.
func (s *side) expectEvent(want uverbs.Event) {
	s.Helper()
	for {
		event, err := s.dev.NextEvent(s.ctx)
		if err != nil {
			s.Fatalf("waiting for %v: %v", want, err)
		}
		if event == want {
			return
		}
	}
}

// eventually waits for what a device does with no signal.
func (b *bench) eventually(what string, holds func() bool) {
	b.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (b *bench) expectState(qp *uverbs.QP, want uverbs.QPState) {
	b.Helper()
	b.eventually("the QP is in "+want.String(), func() bool { return try(qp.Query()).on(b).State == want })
}

// transfer sends one message, to show that a connection works.
func (b *bench) transfer(near, far *uverbs.QP, size int) {
	b.Helper()
	clear(b.far.memory[:size])
	b.ok(far.Recv(1, b.far.slice(0, size)))
	b.ok(near.Send(2, 0, b.near.slice(0, size)))
	b.near.expect(sent(2))
	b.far.expect(received(1, size))
	b.sameBytes(b.far.memory[:size], b.near.memory[:size])
}
