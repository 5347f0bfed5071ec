package harness

import (
	"bytes"
	"os"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

const (
	maxControlSize = 256
	// unverifiedBudget bounds a set of buffers whose contents nobody reads. Past it, requests share buffers.
	unverifiedBudget = 2 << 20
)

// Slot is one registered buffer.
type Slot struct {
	MR       *uverbs.MR
	from, to int
	plain    []byte // with -M, what the test uses in the place of the registered memory
}

// Bytes returns the slot's memory.
func (s *Slot) Bytes() []byte {
	if s.plain != nil {
		return s.plain
	}
	return s.MR.Bytes()[s.from:s.to]
}

// stage copies the test's first n bytes to where the adapter reads them, and unstage copies back.
func (s *Slot) stage(n int)   { copy(s.MR.Bytes()[s.from:][:n], s.plain) }
func (s *Slot) unstage(n int) { copy(s.plain, s.MR.Bytes()[s.from:][:n]) }

// Buffer returns the first n bytes.
func (s *Slot) Buffer(n int) uverbs.Buffer { return s.MR.Slice(s.from, s.from+n) }

// Remote returns what the peer needs to reach the slot.
func (s *Slot) Remote() uverbs.Remote { return s.MR.Remote().At(s.from) }

// Slots are buffers that requests take in turn.
type Slots []Slot

// At returns the slot of the i-th request.
func (s Slots) At(i uint64) *Slot { return &s[i%uint64(len(s))] }

// forEngine describes the slots without their first bytes.
func (s Slots) forEngine(skip int) traffic.Slots {
	slots := traffic.Slots{MR: s[0].MR, Offset: skip, Count: len(s)}
	if last := s[len(s)-1]; last.MR == s[0].MR {
		slots.Stride = last.from / max(len(s)-1, 1)
		return slots
	}
	for _, slot := range s {
		slots.Apart = append(slots.Apart, slot.MR)
	}
	return slots
}

// newLocalSlots makes the buffers of an endpoint's own requests.
func (t *T) newLocalSlots(count, prefix int) Slots {
	slots := t.NewSlots(count, prefix, uverbs.LocalWrite)
	for i := 0; t.Unregistered && i < len(slots); i++ {
		slots[i].plain = Must(t.Budget.Alloc(int64(slots[i].to-slots[i].from), "-M doubles them, so lower -S"))(t)
	}
	return slots
}

// NewSlots makes buffers for count requests, each with a prefix and then room for the test's largest message.
func (t *T) NewSlots(count, prefix int, access uverbs.Access) Slots {
	size, align, page := prefix+max(t.Size(), maxControlSize), 64, os.Getpagesize()
	if t.PageAlign {
		align = page
	}
	if !t.Verify {
		count = min(count, max(2, unverifiedBudget/size))
	}
	stride := (size + align - 1) / align * align
	// The first payload always starts a page, so that a capture's addresses do not depend on Go's allocator.
	advice := "lower -S"
	if t.Verify && t.Window > 1 {
		advice = "-v gives each transfer of a window its own, so lower -W or -S"
	}
	memory := Must(t.Budget.Alloc(int64(count)*int64(stride)+int64(page), advice))(t)
	memory = memory[-(abi.Address(memory)+uint64(prefix))%uint64(page):]

	slots := make(Slots, count)
	for i := range slots {
		switch {
		case t.MRPerBuffer:
			slots[i] = Slot{MR: Must(t.PD.Register(memory[i*stride:][:size], access))(t), to: size}
		case i == 0:
			slots[i] = Slot{MR: Must(t.PD.Register(memory[:count*stride], access))(t), to: size}
		default:
			slots[i] = Slot{MR: slots[0].MR, from: i * stride, to: i*stride + size}
		}
	}
	return slots
}

const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// pattern is many turns of the alphabet, and one more for a message to start anywhere in.
var pattern = bytes.Repeat([]byte(alphabet), 65)

func patternOf(n int) []byte { return pattern[7*n%len(alphabet):][:64*len(alphabet)] }

// Fill writes the n-th message of fabtests' pattern.
func Fill(b []byte, n int) {
	for p := patternOf(n); len(b) > 0; {
		b = b[copy(b, p):]
	}
}

// Expect fails the test unless b is the n-th message of the pattern.
func (t *T) Expect(b []byte, n int) {
	p := patternOf(n)
	for at := 0; at < len(b); at += len(p) {
		part := b[at:min(len(b), at+len(p))]
		if bytes.Equal(part, p[:len(part)]) {
			continue
		}
		i := 0
		for part[i] == p[i] {
			i++
		}
		t.Failf("Error at iteration=%d size=%d byte=%d", n+1, len(b), at+i)
	}
}
