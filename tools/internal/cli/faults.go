package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
)

// mostFindings is how much of a diagnosis a failed command prints.
const mostFindings = 5

// injectFaults starts each --fault. Its review warns of those that never struck,
// since a run that they did not touch proves nothing about them.
func (f *sharedFlags) injectFaults(env *Env) (review func(), err error) {
	injections := make([]*sim.Injection, len(f.faults))
	for i, text := range f.faults {
		if injections[i], err = faultflag.Inject(env.Fabric, text); err != nil {
			return nil, Usagef("%w", err)
		}
	}
	return func() {
		for i, injection := range injections {
			if injection.Hits() == 0 {
				env.Warnf("--fault %q never struck", f.faults[i])
			}
		}
	}, nil
}

// diagnose returns what the fabric knows of a command's failure, in lines.
func diagnose(ctx context.Context, fabric *sim.Fabric, failure error) (lines []string) {
	if exit, ok := errors.AsType[*exitError](failure); failure == nil || ctx.Err() != nil || ok && exit.usage {
		return nil
	}
	findings := fabric.Diagnose().Findings
	for _, finding := range findings[:min(len(findings), mostFindings)] {
		lines = append(lines, fmt.Sprint("diagnosis: ", finding))
	}
	if more := len(findings) - mostFindings; more > 0 {
		lines = append(lines, fmt.Sprintf("diagnosis: and %d more", more))
	}
	return lines
}
