package twohosts

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// --verify moves messages in rounds. Those of one round lie side by side in a random pattern,
// which both ends hold, and land side by side in memory that was cleared. Each round starts
// further into the pattern, so a message that is stale, misplaced or missing shows too.
const (
	roundBytes    = 4 << 20
	roundMessages = 128
	shifts        = 251
	shiftStep     = 8
)

func shift(round int64) int { return int(round%shifts) * shiftStep }

// verifiedSpan is the memory that a round needs.
func (e *end) verifiedSpan() int {
	if !e.verify {
		return 0
	}
	return e.perRound(e.largest())*(traffic.Header(e.transport)+e.largest()) + shifts*shiftStep
}

func (e *end) perRound(size int) int {
	switch {
	case e.latency:
		return 1
	case e.op == uverbs.OpSend: // the receives were posted for the largest size
		size = e.largest()
	}
	return min(max(max(roundBytes/e.qps, e.largest())/size, 1), roundMessages)
}

func (e *end) verifiedReceives(l *lane) traffic.Slots {
	slots := l.open
	slots.Stride, slots.Count = traffic.Header(e.transport)+e.largest(), e.perRound(e.largest())
	return slots
}

// pattern and landing are a lane's two regions. A read takes its pattern from the peer's open one.
func (e *end) pattern(l *lane) []byte {
	if e.op == uverbs.OpRead {
		return l.open.Bytes(0, l.span)
	}
	return l.own.Bytes(0, l.span)
}

func (e *end) landing(l *lane) []byte {
	if e.fetches() {
		return l.own.Bytes(0, l.span)
	}
	return l.open.Bytes(0, l.span)
}

// fillPattern makes bytes that are never zero, so that cleared memory never passes for them.
func fillPattern(b []byte, lane int) {
	_, _ = rand.NewChaCha8([32]byte{byte(lane), byte(lane >> 8)}).Read(b) // it never fails
	for i := range b {
		b[i] = max(b[i], 1)
	}
}

// layOutPattern must come before the peer's first request.
func (e *end) layOutPattern() {
	if !e.verify || e.op.IsAtomic() {
		return
	}
	for i, l := range e.lanes {
		fillPattern(e.pattern(l), i)
	}
}

// compare checks one or more messages of a size, of which the first has that number, and clears them.
func compare(got, want []byte, size int, first int64) error {
	if len(got) != len(want) {
		return fmt.Errorf("--verify: message %d has %d bytes, and should have %d", first+1, len(got), len(want))
	}
	if bytes.Equal(got, want) {
		clear(got)
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("--verify: byte %d of message %d is %#02x, and should be %#02x", i%size, first+int64(i/size)+1, got[i], want[i])
}

// settle gives packets that are still on their way some time to land.
func (e *end) settle(got, want []byte) {
	const longest = 100 * time.Millisecond
	for pause := 100 * time.Nanosecond; pause < longest; pause *= 2 {
		if e.Observe(); bytes.Equal(got, want) {
			return
		}
		e.Observe()
		time.Sleep(pause)
	}
}

// compareWords checks the counters of atomics.
func compareWords(words []byte, want int64, what string) error {
	for word := range slices.Chunk(words, atomicSize) {
		if got := binary.NativeEndian.Uint64(word); got != uint64(want) {
			return fmt.Errorf("--verify: %s %d after %d additions", what, got, want)
		}
	}
	return nil
}

// round is some messages on each lane.
type round struct {
	number, first int64 // of the round, and of its first message
	count, size   int
}

func (e *end) expected(l *lane, r round) []byte {
	return e.pattern(l)[shift(r.number):][:r.count*r.size]
}

// streamVerified measures one size. The clock runs only while a round is on its way.
func (e *end) streamVerified(ctx context.Context, size int) (row, error) {
	var moved traffic.Result
	start, count := time.Now(), e.count(size)
	for r, more := (round{size: size}), true; more; r.first += int64(r.count) {
		r.number, r.count = e.rounds, int(min(int64(e.perRound(size)), count-r.first))
		e.rounds++
		e.loadRound(r)
		sent, received, err := e.drive(ctx, traffic.Plan{})
		if !e.sends() {
			sent = received
		}
		moved.Completed, moved.Messages, moved.End = moved.Completed+sent.Completed, moved.Messages+sent.Messages, moved.End.Add(sent.Elapsed())
		if err == nil {
			err = e.barrier(ctx)
		}
		for _, l := range e.lanes {
			if err == nil {
				err = e.checkRound(l, r)
			}
		}
		if err != nil {
			return row{}, err
		}
		more = r.first+int64(r.count) < count && (e.duration == 0 || time.Since(start) < e.duration)
		peerHasMore, err := wire.Swap(ctx, e.channel, more)
		if more = more && peerHasMore; err != nil {
			return row{}, err
		}
	}
	return e.rowOf(size, moved), nil
}

func (e *end) loadRound(r round) {
	e.load(r.size, int64(r.count))
	for i, l := range e.lanes {
		from := &l.out.Load.From
		from.Stride, from.Count = r.size, r.count
		switch e.op {
		case uverbs.OpRead:
			l.out.Peer.Memory.Addr = e.peerOf(i).Memory.Addr + uint64(shift(r.number))
		case uverbs.OpSend:
			l.in.Load.Arrived = e.checkArrivals(l, r)
			fallthrough
		case uverbs.OpWrite:
			from.Offset += shift(r.number)
		}
	}
}

// checkArrivals returns a check of each send of a round, which SRD may deliver in any order.
func (e *end) checkArrivals(l *lane, r round) func(*uverbs.Completion, []byte) error {
	due := slices.Collect(slices.Chunk(e.expected(l, r), r.size))
	return func(_ *uverbs.Completion, got []byte) error {
		if len(due) == 0 {
			return errors.New("--verify: more messages came than were sent")
		}
		if e.transport == uverbs.SRD {
			i := max(slices.IndexFunc(due, func(want []byte) bool { return bytes.Equal(got, want) }), 0)
			due[0], due[i] = due[i], due[0]
		}
		want, number := due[0], r.first+int64(r.count-len(due))
		due = due[1:]
		return compare(got, want, r.size, number)
	}
}

func (e *end) checkRound(l *lane, r round) (err error) {
	got := e.landing(l)[:r.count*r.size]
	switch {
	case e.op.IsAtomic():
		if e.sends() {
			err = compareWords(got, r.number, "an atomic returned")
		}
		if err == nil && e.isTarget() {
			err = compareWords(l.open.Bytes(0, len(got)), r.number+1, "a counter holds")
		}
	case e.op == uverbs.OpRead && e.sends():
		err = compare(got, e.expected(l, r), r.size, r.first)
	case e.op == uverbs.OpWrite && e.isTarget():
		if !e.reliable() { // UC's writes complete when they leave, so the side channel may have overtaken them
			e.settle(got, e.expected(l, r))
		}
		err = compare(got, e.expected(l, r), r.size, r.first)
	}
	return err
}

// verifyRally makes each message of a rally a round. The checks then count in its times.
func (e *end) verifyRally(rally *traffic.Rally, size int) {
	l := e.lanes[0]
	nth := func(n int64) []byte { return e.expected(l, round{number: n, count: 1, size: size}) }
	switch got := e.landing(l)[:size]; {
	case e.op.IsAtomic():
		rally.After = func(n int64) error { return compareWords(got, n, "an atomic returned") }
	case e.op == uverbs.OpRead:
		rally.Before = func(n int64) { l.out.Peer.Memory.Addr = e.peerOf(0).Memory.Addr + uint64(shift(n)) }
		rally.After = func(n int64) error { return compare(got, nth(n), size, n) }
	case e.op == uverbs.OpSend:
		l.out.Load.From.Stride, l.out.Load.From.Count = shiftStep, shifts
		var n int64
		l.in.Load.Arrived = func(_ *uverbs.Completion, got []byte) error {
			n++
			return compare(got, nth(n-1), size, n-1)
		}
	default: // the engine counts in the last byte of a write, so the pattern must lie elsewhere
		pattern, out := make([]byte, size+shifts*shiftStep), l.own.Bytes(0, size)
		fillPattern(pattern, 0)
		rally.Before = func(n int64) { copy(out, pattern[shift(n):]) }
		rally.After = func(n int64) error {
			want := pattern[shift(n):][:size-1]
			if e.transport == uverbs.SRD { // the last byte may have come first
				e.settle(got[:size-1], want)
			} else {
				e.Observe()
			}
			return compare(got[:size-1], want, size, n)
		}
	}
}
