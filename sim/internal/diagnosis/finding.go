// Package diagnosis turns what a fabric sees into findings: what went wrong
// with a program's request, and why. It knows cards only through package inspect.
//
// It works in three steps:
//
//   - recorder.go hears of each dropped packet and each incident, and keeps it
//     with the queue pair whose request it struck. Most are made good by a retry.
//   - judge.go and waits.go pick the one to blame, once a request has failed or
//     is found stuck.
//   - explain.go, explain_keys.go, names.go and misuse.go put that into words.
//
// congestion.go does all three for PFC, full buffers and ECMP.
//
// Everything needs the clock's lock.
package diagnosis

import (
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Finding is a sim.Finding, which documents the fields.
type Finding struct {
	Outcome      Outcome
	Cause        Cause
	Host, Device string
	QPN          ib.QPN
	Op           uverbs.Op
	Status       uverbs.Status
	CreatedAt    string
	Port         *topo.Port
	Key          uint32
	Got, Want    uint64
	Count        int
	Sentence     string
	Cycle        *[]*topo.Port
}

// Outcome is what became of an operation.
type Outcome string

// The outcomes.
const (
	Failed  Outcome = "failed"
	Stuck   Outcome = "stuck"
	Lost    Outcome = "lost"
	Misused Outcome = "misused"
	Slowed  Outcome = "slowed"
)

// Findings returns what has happened, then what is stuck now, misuse, and congestion.
// It also counts the findings that there was no room for.
func (r *Recorder) Findings() (findings []Finding, omitted int) {
	for _, j := range []*journal{&r.past, r.present(), &r.misuse, &r.trouble, &r.collisions} {
		for _, e := range j.entries {
			findings = append(findings, e.Finding)
		}
		omitted += j.omitted
	}
	return findings, omitted
}
