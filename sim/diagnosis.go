package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Diagnosis is what the fabric knows of its programs' troubles. The programs
// themselves see only what hardware would show them.
type Diagnosis struct {
	// Findings has what has happened, oldest first; then what is stuck now; and
	// then misuse. A loss that a retry made good is not among them, and nor is a
	// request that was only flushed.
	Findings []Finding
	// Omitted counts the findings that there was no room for. The earliest and
	// the latest are kept.
	Omitted int
	// Packets describes the last packets that were sent or dropped, oldest first.
	Packets []string
}

// Finding is one operation that went wrong, and why. Its fields are zero where
// they do not apply.
type Finding struct {
	Outcome Outcome
	Cause   Cause

	// Whose operation it was.
	Host   string
	QPN    ib.QPN
	Op     uverbs.Op
	Status uverbs.Status // of its completion, if it failed
	// CreatedAt is the file and line that made the QP, or the object misused.
	CreatedAt string

	// Port is where the packet was dropped, held up or refused.
	Port *topo.Port
	// Key is the lkey or rkey at fault.
	Key uint32
	// Got and Want are the values that disagree. Each [Cause] says what they are.
	Got, Want uint64
	// Count is how often the same has happened. The other fields tell of the first time.
	Count int

	sentence string
}

// Outcome is what became of an operation.
type Outcome string

// The outcomes.
const (
	Failed  Outcome = "failed"  // it ended in an error
	Stuck   Outcome = "stuck"   // it is waiting, or was when its QP was closed or flushed
	Lost    Outcome = "lost"    // a UC or UD message or a MAD did not arrive, and its sender was not told
	Misused Outcome = "misused" // one of the [Checks] caught the program breaking a rule
)

// String says what happened, in one sentence.
func (f Finding) String() string {
	if f.Count > 1 {
		return fmt.Sprintf("%s (%d times)", f.sentence, f.Count)
	}
	return f.sentence
}

// Find returns the first finding with that cause.
func (d Diagnosis) Find(cause Cause) (Finding, bool) {
	if i := slices.IndexFunc(d.Findings, func(f Finding) bool { return f.Cause == cause }); i >= 0 {
		return d.Findings[i], true
	}
	return Finding{}, false
}

// String returns the findings, one to a line. It is empty if there are none.
func (d Diagnosis) String() string {
	var lines []string
	for _, f := range d.Findings {
		lines = append(lines, f.String())
	}
	if d.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", d.Omitted))
	}
	return strings.Join(lines, "\n")
}

// Diagnose says what has gone wrong so far. It changes nothing, and still works
// after the programs have closed their devices, and after [Fabric.Close].
func (f *Fabric) Diagnose() Diagnosis {
	f.clock.Lock()
	defer f.clock.Unlock()
	w := &f.witness
	d := Diagnosis{Packets: w.lastPackets()}
	for _, j := range []*journal{&w.past, w.present(), &w.misuse} {
		for _, e := range j.entries {
			d.Findings = append(d.Findings, e.Finding)
		}
		d.Omitted += j.omitted
	}
	return d
}
