package proptest_test

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// tally is what a test's cases have done between them. A test requires of it
// that they reached what they are there to check.
type tally struct {
	cases, operations, faults int
	statuses                  map[uverbs.Status]int
	lost                      int // UC and UD messages
	cqWraps                   int // of the 24-bit index

	// These are seen on the wire, as packets leave their hosts.
	packets, retransmissions int
	repeatedAtomics          int
	psnWraps                 int
	retriesAcrossWrap        int

	pauses, cnps, overflows int
}

func (total *tally) add(c sim.Congestion) {
	total.pauses, total.cnps, total.overflows = total.pauses+int(c.Pauses), total.cnps+int(c.CNPs), total.overflows+int(c.Drops)
}

// newTally returns a tally that is logged when the test ends, in the form that hack/soak adds up.
func newTally(t *testing.T) *tally {
	total := &tally{statuses: map[uverbs.Status]int{}}
	t.Cleanup(func() {
		t.Logf("tally: cases %d operations %d packets %d faults %d retransmissions %d PSN-wraps %d CQ-wraps %d pauses %d CNPs %d overflows %d",
			total.cases, total.operations, total.packets, total.faults, total.retransmissions, total.psnWraps, total.cqWraps, total.pauses, total.cnps, total.overflows)
	})
	return total
}

// requireSome fails for each count that is zero, unless -short has cut the cases.
func requireSome(t *testing.T, counts map[string]int) {
	t.Helper()
	for what, n := range counts {
		if n == 0 && !testing.Short() {
			t.Errorf("no case had %s", what)
		}
	}
}

// wiretap counts the data packets that hosts send.
type wiretap struct {
	total   *tally
	highest map[sender]ib.PSN

	// For UC and UD, on the last link.
	arrived   map[sender]ib.PSN
	overtaken map[sender]bool
}

type sender struct {
	adapter ib.GUID
	qpn     ib.QPN
}

// tapWires goes beneath Fabric.Tap, which would spend most of the time on building frames.
func tapWires(f *sim.Fabric, total *tally) *wiretap {
	tap, m := &wiretap{total, map[sender]ib.PSN{}, map[sender]ib.PSN{}, map[sender]bool{}}, insides(f)
	m.Clock.Lock()
	defer m.Clock.Unlock()
	m.Kernel.Devices[0].Identity.Node.Fabric.AddTap(tap.see)
	return tap
}

func (w *wiretap) forget(h *sim.Host, qpn ib.QPN) {
	from := sender{h.Node().GUID, qpn}
	delete(w.highest, from)
	delete(w.arrived, from)
}

func (w *wiretap) seeArrival(c fabric.Crossing) {
	p := c.Packet
	from := sender{c.To.Node.Fabric.Nodes[p.Requester.Node-1].GUID, p.SrcQP}
	if latest, seen := w.arrived[from]; seen && p.PSN.Sub(latest) < 0 {
		w.overtaken[from] = true
	}
	w.arrived[from] = p.PSN
}

func (w *wiretap) see(c fabric.Crossing) {
	p := c.Packet
	if kind := p.Opcode.Transport(); (kind == wire.UC || kind == wire.UD) && p.Requester.Node != 0 && c.To.IsEndPort() {
		w.seeArrival(c)
	}
	if !c.First || p.DestQP <= 1 || p.Opcode == wire.CNP {
		return
	}
	if w.total.packets++; p.Opcode.Has(wire.Response) {
		return
	}
	from := sender{c.From.Node.GUID, p.SrcQP}
	highest, seen := w.highest[from]
	if !seen || p.PSN.Sub(highest) > 0 {
		if w.highest[from] = p.PSN; p.PSN < highest {
			w.total.psnWraps++
		}
		return
	}
	w.total.retransmissions++
	if p.PSN > highest {
		w.total.retriesAcrossWrap++
	}
	if p.Opcode.Has(wire.AtomicETH) {
		w.total.repeatedAtomics++
	}
}
