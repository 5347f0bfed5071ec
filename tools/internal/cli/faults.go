package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
func diagnose(ctx context.Context, fabric *sim.Fabric, failure error) (lines []string) {
	if exit, ok := errors.AsType[*exitError](failure); ctx.Err() != nil || ok && exit.usage {
		return nil
	}
	if failure == nil && !hasEthernet(fabric.Topology()) {
		return nil
	}
	diagnosis := fabric.Diagnose()
	findings := diagnosis.Findings
	if failure == nil {
		findings = slices.DeleteFunc(findings, func(f sim.Finding) bool { return f.Outcome != sim.Slowed })
	}
	for _, finding := range findings[:min(len(findings), mostFindings)] {
		lines = append(lines, fmt.Sprint("diagnosis: ", finding))
	}
	if more := len(findings) + diagnosis.Omitted - mostFindings; more > 0 {
		lines = append(lines, fmt.Sprintf("diagnosis: and %d more", more))
	}
	return lines
}
