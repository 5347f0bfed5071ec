package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
)

// mostFindings is how much of a diagnosis a failed command prints.
const mostFindings = 5

// How long the subnet manager gets to deal with standing faults. In real time
// the fabric runs at the processor's speed meanwhile.
const virtualReaction, realReaction = time.Second, 50 * time.Millisecond

// injectFaults starts each --fault. The standing ones come first, so that the
// command finds the routes that lead around them. The review warns of faults
// that never struck, since the run then proves nothing about them.
func (f *sharedFlags) injectFaults(env *Env) (review func(), err error) {
	injections := make([]*sim.Injection, len(f.faults))
	for _, standing := range []bool{true, false} {
		for i, fault := range f.faults {
			if fault.Standing != standing {
				continue
			}
			if injections[i], err = fault.Inject(env.Fabric); err != nil {
				return nil, Usagef("%w", err)
			}
		}
		if standing && slices.ContainsFunc(f.faults, func(fault faultflag.Flag) bool { return fault.Standing }) {
			time.Sleep(f.reaction())
		}
	}
	return func() {
		for i, injection := range injections {
			if injection.Hits() == 0 {
				env.Warnf("%v never struck", f.faults[i])
			}
		}
	}, nil
}

func (f *sharedFlags) reaction() time.Duration {
	if f.virtual {
		return virtualReaction
	}
	return realReaction
}

// diagnose returns what the fabric knows of a command's failure, or else of what slowed it, in lines.
// A healthy Clos has many ECMP collisions, so they get one line at most, and after a success only if wanted.
func diagnose(ctx context.Context, fabric *sim.Fabric, failure error, wantCollisions bool) (lines []string) {
	// A bare status, such as that of sim run's program, gets a diagnosis after Ctrl-C too: the program may have hung.
	exit, ok := errors.AsType[*exitError](failure)
	if isStatus := ok && exit.err == nil; ctx.Err() != nil && !isStatus || ok && exit.usage {
		return nil
	}
	failed := failure != nil
	if !failed && !hasEthernet(fabric.Topology()) {
		return nil
	}
	diagnosis := fabric.Diagnose()
	var findings, collisions []sim.Finding
	for _, f := range diagnosis.Findings {
		if f.Cause == sim.CauseECMPCollision {
			collisions = append(collisions, f)
		} else if failed || f.Outcome == sim.Slowed {
			findings = append(findings, f)
		}
	}
	for _, finding := range findings[:min(len(findings), mostFindings)] {
		lines = append(lines, fmt.Sprint("diagnosis: ", finding))
	}
	if more := len(findings) - mostFindings; more > 0 {
		lines = append(lines, fmt.Sprintf("diagnosis: and %s more", countOf(more, diagnosis)))
	}
	if len(collisions) > 0 && (failed || wantCollisions) {
		line := fmt.Sprint("diagnosis: ", collisions[0])
		if len(collisions) > 1 {
			line += fmt.Sprintf(" (the first of %s such ports)", countOf(len(collisions), diagnosis))
		}
		lines = append(lines, line)
	}
	return lines
}

// countOf gives a number of findings. Those that a diagnosis has omitted may be of any kind.
func countOf(kept int, d sim.Diagnosis) string {
	if d.Omitted > 0 {
		return fmt.Sprint("at least ", kept)
	}
	return strconv.Itoa(kept)
}
