package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/diagnosis"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Diagnosis is what the fabric knows of its programs' troubles. The programs
// themselves see only what hardware would show them.
type Diagnosis struct {
	// Findings has what has happened, oldest first; then what is stuck now; then
	// misuse; and last congestion on RoCE. Apart from that, a loss that a retry made good is
	// not among them, and nor is a request that was only flushed.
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
	Device string // such as mlx5_0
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
	cycle    *[]*topo.Port // a pointer keeps findings comparable
}

// Cycle returns the ports of a [CausePFCDeadlock]. Each waits for the next, and the last for the first.
func (f Finding) Cycle() []*topo.Port {
	if f.cycle == nil {
		return nil
	}
	return slices.Clone(*f.cycle)
}

// Outcome is what became of an operation.
type Outcome string

// The outcomes.
const (
	Failed  Outcome = Outcome(diagnosis.Failed)  // it ended in an error
	Stuck   Outcome = Outcome(diagnosis.Stuck)   // it is waiting, or was when its QP was closed or flushed; or a wait got nothing
	Lost    Outcome = Outcome(diagnosis.Lost)    // a UC or UD message or a MAD did not arrive, and its sender was not told
	Misused Outcome = Outcome(diagnosis.Misused) // one of the [Checks] caught the program breaking a rule
	Slowed  Outcome = Outcome(diagnosis.Slowed)  // congestion struck all who used a port; the finding names no operation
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
//
// For a fabric in a synctest bubble, Diagnose may also be called from outside the
// bubble. Only then can it find [CauseMutex].
func (f *Fabric) Diagnose() (d Diagnosis) {
	var findings []diagnosis.Finding
	f.clock.Observe(func() {
		findings, d.Omitted = f.recorder.Findings()
		d.Packets = f.recorder.Packets()
	})
	if lines := f.clock.StoppedByMutexes(); len(lines) > 0 {
		findings = slices.Insert(findings, 0, diagnosis.StoppedTime(lines))
	}
	for _, found := range findings {
		d.Findings = append(d.Findings, Finding{
			Outcome(found.Outcome), Cause(found.Cause), found.Host, found.Device, found.QPN, found.Op, found.Status,
			found.CreatedAt, found.Port, found.Key, found.Got, found.Want, found.Count, found.Sentence, found.Cycle,
		})
	}
	return d
}

// observe starts the diagnosis and joins the adapters' checks, once the fabric is up.
func (f *Fabric) observe() {
	config := diagnosis.Config{Network: f.network, GraphPort: f.graphPort, Delaying: f.faults.Delaying}
	for _, h := range f.hosts {
		card := h.adapter.Inspect()
		card.Monitor().Checker = &f.checker
		config.Adapters = append(config.Adapters, &diagnosis.Adapter{Card: card, Host: h.name, Device: h.device, Name: h.String()})
	}
	f.recorder = diagnosis.Start(config)
}
