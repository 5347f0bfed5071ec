package proptest_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// streamSide is what one end of a stream does.
type streamSide struct {
	Buffer        int
	Writes, Reads []int // sizes; those of the reads repeat
	Pause         time.Duration
	Faults        []faultPlan // on what its host sends
	Outages       []outagePlan
}

// outagePlan takes a host off the fabric, mostly for longer than a QP would wait.
type outagePlan struct {
	Kind         string
	After, Lasts time.Duration
}

func drawOutage(t *rapid.T) outagePlan {
	return outagePlan{
		Kind:  pick(t, "kind", "cut", "flap", "loss", "heavy loss", "removal"),
		After: time.Duration(between(t, "after", 0, 50)) * pick(t, "unit", time.Microsecond, 20*time.Millisecond),
		Lasts: pick(t, "lasts", time.Second, 10*time.Millisecond, 5*time.Second, 30*time.Second),
	}
}

func (p outagePlan) fault(h *sim.Host) sim.Fault {
	port := h.Node().Port(1)
	return map[string]sim.Fault{
		"cut":        sim.Cut(port),
		"flap":       sim.Flap(port, 700*time.Millisecond, 300*time.Millisecond),
		"loss":       sim.Drop(sim.Packets{From: port}),
		"heavy loss": sim.Drop(sim.Packets{Link: port}).Rate(0.5),
		"removal":    sim.RemoveDevice(h),
	}[p.Kind].After(p.After).For(p.Lasts)
}

func drawStreamSide(t *rapid.T) streamSide {
	size := func(t *rapid.T) int { return between(t, "size", 1, pick(t, "scale", 5000, 100, 100_000)) }
	return streamSide{
		Buffer: 4096 * pick(t, "pages", 1, 3, 64), Writes: several(t, "writes", 8, 100, size), Reads: several(t, "reads", 1, 8, size),
		Pause: pick(t, "pause", 0, time.Microsecond, time.Millisecond), Faults: several(t, "faults", 0, 3, drawFault),
		Outages: several(t, "outages", 0, 2, drawOutage),
	}
}

// streamEnd is a streamSide at work.
type streamEnd struct {
	streamSide
	*cm.Stream
	sent, received    []byte
	writeErr, readErr error
}

func (e *streamEnd) write() {
	rest := e.sent
	for _, n := range e.Writes {
		if _, e.writeErr = e.Write(rest[:n]); e.writeErr != nil {
			return
		}
		rest = rest[n:]
	}
	e.writeErr = e.CloseWrite()
}

func (e *streamEnd) read() {
	buffer := make([]byte, 1<<17)
	for i := 0; e.readErr == nil; i++ {
		var n int
		n, e.readErr = e.Read(buffer[:e.Reads[i%len(e.Reads)]+i]) // they grow, or single bytes would take long
		e.received = append(e.received, buffer[:n]...)
		time.Sleep(e.Pause)
	}
}

// countingHost counts the files that are opened on it.
type countingHost struct {
	host.Host
	opens atomic.Int64
}

func (h *countingHost) Open(path string) (host.File, error) {
	h.opens.Add(1)
	return h.Host.Open(path)
}

func openStreams(t reporter, f *sim.Fabric, ends [2]*streamEnd) (dialler *countingHost) {
	hosts := f.Hosts()
	server, client := hosts[0], &countingHost{Host: hosts[len(hosts)-1]}
	address := netip.AddrPortFrom(server.Addr(), 7).String()
	listener := must(cm.ListenStream(t.Context(), server, address, cm.StreamConfig{Buffer: ends[0].Buffer}))
	defer listener.Close()
	var accepted sync.WaitGroup
	accepted.Go(func() { ends[0].Stream = must(listener.Accept()).(*cm.Stream) })
	ends[1].Stream = must(cm.DialStream(t.Context(), client, address, cm.StreamConfig{Buffer: ends[1].Buffer}))
	accepted.Wait()
	for _, e := range ends {
		t.Cleanup(func() { e.Close() })
	}
	return client
}

// checkStream has both ends write and read at once. Each must read all that the
// other wrote, and then EOF. It reports whether the stream had to dial again.
func checkStream(t *rapid.T, topology string, seed uint64, sides [2]streamSide, total *tally) bool {
	f, random := newFabric(t, topology, seed, sim.RoCE{}), seededBytes(seed)
	tapWires(f, total)
	ends := [2]*streamEnd{{streamSide: sides[0]}, {streamSide: sides[1]}}
	dialler := openStreams(t, f, ends)
	opened := dialler.opens.Load()

	var faults []*sim.Injection
	for i, e := range ends {
		for _, n := range e.Writes {
			e.sent = append(e.sent, make([]byte, n)...)
		}
		must(random.Read(e.sent))
		h := f.Host(i * (len(f.Hosts()) - 1))
		for _, p := range e.Faults {
			fault := p.fault(sim.Packets{From: h.Node().Port(1), Traffic: sim.DataTraffic})
			faults = append(faults, must(f.Inject(fault.For(10*time.Second))))
		}
		for _, p := range e.Outages {
			faults = append(faults, must(f.Inject(p.fault(h))))
		}
		must(0, e.SetDeadline(time.Now().Add(time.Hour)))
	}
	var working sync.WaitGroup
	for _, e := range ends {
		working.Go(e.write)
		working.Go(e.read)
	}
	working.Wait()

	hits := 0
	for _, fault := range faults {
		hits += fault.Hits()
	}
	for i, e := range ends {
		sent, ended := ends[1-i].sent, e.readErr == io.EOF //nolint:errorlint // a reader returns EOF itself
		switch {
		case !bytes.HasPrefix(sent, e.received):
			t.Fatalf("end %d read bytes that were not written", i)
		case len(e.received) < len(sent) || !ended || e.writeErr != nil:
			t.Fatalf("end %d read %d of %d bytes: %v", i, len(e.received), len(sent), errors.Join(e.readErr, e.writeErr))
		}
		total.operations += len(e.Writes)
	}
	requireNoMisuse(t, f)
	total.cases++
	total.faults += hits
	return dialler.opens.Load() > opened
}

func TestStreamsLoseNoByte(t *testing.T) {
	onBothLinkLayers(t, func(t *testing.T, topologies []string, total *tally) {
		resumed := 0
		rapid.Check(t, func(t *rapid.T) {
			topology, seed := pick(t, "topology", topologies...), rapid.Uint64().Draw(t, "seed")
			sides := [2]streamSide(several(t, "sides", 2, 2, drawStreamSide))
			rapid.SyncTest(t, func(t *rapid.T) {
				if checkStream(t, topology, seed, sides, total) {
					resumed++
				}
			})
		})
		requireSome(t, map[string]int{"a retransmission": total.retransmissions, "a resumed stream": resumed, "a stream of one QP": total.cases - resumed})
	})
}
