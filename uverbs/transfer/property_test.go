package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

var (
	transfers = flag.Int("transfers", 600, "how many transfers TestNoByteIsLostLateOrMisplaced makes")
	firstSeed = flag.Uint64("seed", 1, "the seed of its first fabric")
)

const (
	workers    = 5
	rounds     = 8 // of each fabric
	roundCalls = 5 // of each worker
	perFabric  = workers * rounds * roundCalls
	plotSize   = 320 << 10
)

// Workers write and read at once while the fabric breaks, each in its own plot of
// two buffers. A model says what every byte of both plots must be, and is checked
// before and after each transfer, and again long after the last.
func TestNoByteIsLostLateOrMisplaced(t *testing.T) {
	total := tally{counts: map[string]int{}}
	for i := range (*transfers + perFabric - 1) / perFabric {
		seed := *firstSeed + uint64(i)
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			bubble(t, clusters[seed%uint64(len(clusters))], sim.Config{Seed: seed, Jitter: 2 * time.Microsecond}, func(r *rig) {
				(&storm{rig: r, dice: rand.New(rand.NewPCG(seed, 0)), tally: &total}).run()
			})
		})
		if !passed {
			t.Fatalf("to repeat: go test ./uverbs/transfer -run NoByte -transfers %d -seed %d", perFabric, seed)
		}
	}
	line := ""
	for _, name := range slices.Sorted(maps.Keys(total.counts)) {
		line += fmt.Sprintf(" %s %d", name, total.counts[name])
	}
	t.Log("tally:" + line)
	if *transfers < 3*perFabric {
		return // a replay
	}
	for _, rare := range []string{"cancelled", "stale", "failovers", "restarts"} {
		if total.counts[rare] == 0 {
			t.Errorf("the run had no %s", rare)
		}
	}
	if total.counts["done"] < *transfers/2 {
		t.Error("most transfers failed")
	}
}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[name] += n
}

type storm struct {
	*rig
	*tally
	dice          *rand.Rand
	local, remote *transfer.Buffer
	plots         []*plot
	restarting    bool // in this round
	unpowered     bool
}

// plot is one worker's part of the client's memory (0) and the server's (1).
type plot struct {
	offset        int
	memory, model [2][]byte
	dice          *rand.Rand
	noise         *rand.ChaCha8
	unsettled     bool // the model does not know the server's part
}

func (s *storm) run() {
	s.connect()
	s.local, s.remote = s.buffers(workers * plotSize)
	for i := range workers {
		p := &plot{offset: i * plotSize, dice: rand.New(rand.NewPCG(s.dice.Uint64(), 0)), noise: rand.NewChaCha8([32]byte{byte(i), byte(s.dice.Uint32())})}
		for side, b := range []*transfer.Buffer{s.local, s.remote} {
			p.memory[side] = b.Bytes()[p.offset:][:plotSize]
			p.model[side] = bytes.Clone(p.memory[side])
		}
		s.plots = append(s.plots, p)
	}
	for round := 0; round < rounds && !s.Failed(); round++ {
		s.round()
	}
	time.Sleep(time.Minute)
	for _, p := range s.plots {
		s.verify(p, "at the end")
	}
	for _, rail := range s.client.Rails() {
		s.add("failovers", rail.Failures)
	}
}

func (s *storm) round() {
	s.restarting = s.dice.IntN(7) == 0
	s.unpowered = s.restarting && s.dice.IntN(2) == 0
	var faults []*sim.Injection
	for range 1 + s.dice.IntN(3) {
		faults = append(faults, s.inject(s.fault()))
		s.add("outages", 1)
	}
	var all sync.WaitGroup
	for _, p := range s.plots {
		all.Go(func() {
			for range roundCalls {
				s.step(p)
			}
		})
	}
	if s.restarting {
		time.Sleep(span(s.dice, time.Millisecond))
		if s.unpowered {
			faults = append(faults, s.inject(sim.Kill(s.far.Node())))
		}
		check(s, s.server.Close())
	}
	all.Wait()
	for _, fault := range faults {
		fault.Stop()
	}
	if s.restarting {
		s.restart()
	}
	time.Sleep(span(s.dice, 2*time.Second))
}

// restart gives the same memory to a new engine, whose keys and QP numbers may well be the old ones.
func (s *storm) restart() {
	s.add("restarts", 1)
	for _, p := range s.plots {
		if p.unsettled { // closing the engine has settled it
			p.unsettled, p.model[1] = false, bytes.Clone(p.memory[1])
		}
	}
	time.Sleep(3 * time.Second) // for the devices and links
	s.startServer()
	old := s.remote
	s.remote = try(s.server.Register(old.Bytes()))(s)
	wantError(s, s.write(old, s.local), transfer.ErrStale)
	s.add("stale", 1)
}

// span is as likely to be of one order of magnitude as of another.
func span(dice *rand.Rand, most time.Duration) time.Duration {
	return 1 + time.Duration(dice.Int64N(int64(most)>>dice.IntN(12)))
}

// fault ends within the engine's timeout, so no transfer has an excuse.
func (s *storm) fault() sim.Fault {
	h := []*sim.Host{s.near, s.far}[s.dice.IntN(2)].Adapters()[s.dice.IntN(4)]
	at := h.Node().Port(1)
	onLink, anywhere := sim.Packets{Link: at, Traffic: sim.DataTraffic}, sim.Packets{Traffic: sim.DataTraffic}
	faults := []sim.Fault{
		sim.Cut(at),
		sim.Flap(at, 100*time.Microsecond+span(s.dice, 100*time.Millisecond), 20*time.Millisecond+span(s.dice, time.Second)),
		sim.Drop(onLink),
		sim.Drop(sim.Packets{To: at, Traffic: sim.DataTraffic}), // requests land, and their answers do not
		sim.Drop(anywhere).Rate(0.01),
		sim.Duplicate(anywhere).Rate(0.05),
		sim.Delay(onLink, time.Second+span(s.dice, time.Second)).Skip(s.dice.IntN(100)).Count(1),
		sim.Reorder(anywhere, 3*time.Second).Rate(0.01),
		sim.Slow(at, ib.Width1x, ib.SDR),
		sim.FatalEvent(h),
	}
	return faults[s.dice.IntN(len(faults))].After(span(s.dice, time.Millisecond)).For(time.Second + span(s.dice, 2*time.Second))
}

// ranges returns pages that are in another order at the destination, and do not overlap on either side.
func (p *plot) ranges() (ranges []transfer.Range) {
	pages := 1 << p.dice.IntN(7)
	size := plotSize / pages
	for i, j := range p.dice.Perm(pages) {
		n := p.dice.IntN(size + 1)
		ranges = append(ranges, transfer.Range{
			Local: p.offset + i*size + p.dice.IntN(size-n+1), Remote: p.offset + j*size + p.dice.IntN(size-n+1), Len: n,
		})
	}
	return ranges
}

func (s *storm) step(p *plot) {
	time.Sleep(span(p.dice, 200*time.Microsecond))
	s.verify(p, "between transfers")
	from := p.dice.IntN(2)
	if p.unsettled {
		from = 0
	}
	to, ranges := 1-from, p.ranges()
	_, _ = p.noise.Read(p.memory[from]) // which also wipes what an earlier transfer put there
	copy(p.model[from], p.memory[from])

	ctx, impatient := s.Context(), p.dice.IntN(4) == 0
	if impatient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, span(p.dice, 100*time.Microsecond))
		defer cancel()
	}
	var err error
	if from == 0 {
		err = s.peer.WriteBatch(ctx, s.remote.Descriptor(), s.local, ranges)
	} else {
		err = s.peer.ReadBatch(ctx, s.local, s.remote.Descriptor(), ranges)
	}
	s.judge(p, err, impatient)

	for _, r := range ranges {
		at := [2]int{r.Local - p.offset, r.Remote - p.offset}
		source, got, want := p.model[from][at[from]:][:r.Len], p.memory[to][at[to]:][:r.Len], p.model[to][at[to]:][:r.Len]
		if err == nil {
			copy(want, source)
			continue
		}
		for i := range want { // a transfer that failed may have brought any of its bytes
			if !p.unsettled && got[i] == source[i] {
				want[i] = source[i]
			}
		}
	}
	s.verify(p, fmt.Sprintf("after a transfer from side %d that ended with %v", from, err))
}

// judge requires each error to have its cause.
func (s *storm) judge(p *plot, err error, impatient bool) {
	s.add("operations", 1)
	if errors.Is(err, transfer.ErrUnsettled) {
		s.add("unsettled", 1)
		if p.unsettled = true; !s.unpowered {
			s.Errorf("the peer could be asked, and yet: %v", err)
		}
	}
	switch {
	case err == nil:
		s.add("done", 1)
	case impatient && errors.Is(err, context.DeadlineExceeded):
		s.add("cancelled", 1)
	case s.restarting && (errors.Is(err, transfer.ErrUnreachable) || errors.Is(err, transfer.ErrStale)):
		s.add("failed", 1)
	default:
		s.Errorf("a transfer failed: %v", err)
	}
}

func (s *storm) verify(p *plot, when string) {
	for side, name := range []string{"client", "server"} {
		if (side == 0 || !p.unsettled) && !bytes.Equal(p.memory[side], p.model[side]) {
			s.Errorf("%s, the %s's plot at %d differs from the model", when, name, p.offset)
			copy(p.model[side], p.memory[side])
		}
	}
}
