package misuse

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// foreign is a region of process 1.
type foreign struct {
	memory.Region
	start memory.Address
}

func (f foreign) Place() (int, memory.Address) { return 1, f.start }

// A loan must be blamed if the program wrote to it, and only then, however loans
// and an adapter's writes overlap, and through whichever regions they are made.
func TestExactlyTheChangedLoansAreBlamed(t *testing.T) {
	type model struct {
		loan
		from, to int
		changed  bool
	}
	for seed := range uint64(40) {
		var (
			c       Checker
			open    []*model
			random  = rand.New(rand.NewPCG(seed, 0))
			bytes   = make(memory.Bytes, 3*pageSize)
			changes uint64
		)
		pick := func(least int) (e extent, from, to int) {
			from = random.IntN(len(bytes) - least)
			to = min(from+least+random.IntN(1<<random.IntN(14)), len(bytes))
			start := random.IntN(from + 1)
			e = extent{bytes[start:], uint64(from - start), uint64(to - from)}
			if seed%2 == 1 {
				e.region = foreign{e.region, memory.Address(100 + start)}
			}
			return e, from, to
		}
		for step := 0; step < 600 || len(open) > 0; step++ {
			changes++
			switch choice := random.IntN(8); {
			case step >= 600 || choice < 2 && len(open) > 0:
				i := random.IntN(len(open))
				if m := open[i]; c.giveBack(m.loan) != m.changed {
					t.Fatalf("seed %d, step %d: the loan of [%d:%d] should be blamed: %v", seed, step, m.from, m.to, m.changed)
				}
				open = slices.Delete(open, i, i+1)
			case choice < 5:
				e, from, to := pick(1)
				open = append(open, &model{loan: c.lend(e), from: from, to: to})
			case choice == 5:
				e, _, _ := pick(1)
				_ = c.Writable(new(Key), e.region).Write(e.offset, slices.Repeat([]byte{byte(changes)}, int(e.length)))
			case choice == 6:
				e, _, _ := pick(8)
				_ = c.Writable(new(Key), e.region).Store64(e.offset, changes)
			case random.IntN(4) == 0:
				at := random.IntN(len(bytes))
				bytes[at]++
				for _, m := range open {
					m.changed = m.changed || m.from <= at && at < m.to
				}
			}
		}
		if len(c.buffers.pages) > 0 {
			t.Errorf("seed %d: %d pages are left", seed, len(c.buffers.pages))
		}
	}
}

func TestAWriteCostsTheSameUnderAnyNumberOfLoans(t *testing.T) {
	cost := func(loans int) uint64 {
		var c Checker
		bytes := make(memory.Bytes, 1<<16)
		for range loans {
			c.lend(extent{bytes, 0, uint64(len(bytes))})
		}
		before := c.Looks
		_ = c.Writable(new(Key), bytes).Store64(64, 1)
		return c.Looks - before
	}
	if one, many := cost(1), cost(500); one != 2 || many != one {
		t.Errorf("a write takes %d checksums under one loan, and %d under 500", one, many)
	}
}
