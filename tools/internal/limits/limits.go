// Package limits is doorbell limits: ib_limits, which creates objects until
// something stops it, and here also says how many and what that was.
package limits

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
)

type options struct {
	chosen  []bool // parallel to tests
	verbose bool
	device  string
	budget  byteSize
}

// Command returns doorbell limits.
func Command() *cobra.Command {
	o := options{chosen: make([]bool, len(tests)), budget: 256 << 20}
	cmd := &cobra.Command{
		Use:   "limits",
		Short: "Find how many MRs, CQs and QPs a process can have, like ib_limits",
		Long: `Find how many MRs, CQs and QPs a process can have, like ib_limits.

Each test creates objects until something stops it, says what that was, and
frees them. It stays within a memory budget, and short of vm.max_map_count.
With no test chosen, all four run.`,
		Example: "  doorbell limits --sim\n  doorbell limits -m --budget 4G",
		Args:    cobra.NoArgs,
	}
	set := cmd.Flags()
	for i, t := range tests {
		set.BoolVarP(&o.chosen[i], t.name, t.name[:1], false, t.usage)
	}
	set.BoolVarP(&o.verbose, "verbose", "v", false, "describe the host's limits, and the failures in full")
	set.StringVarP(&o.device, "ib-dev", "d", "", "test this `DEVICE` (default the first with an active port)")
	set.Var(bytesize.Flag(&o.budget), "budget", "use at most this `SIZE` of memory in each test")
	return cli.Bind(cmd, cli.Tool{JSON: true, Link: "ib_limits", Check: o.check, Run: o.run})
}

func (o *options) check([]string) error {
	if o.budget == 0 {
		return errors.New("--budget must be above zero")
	}
	return nil
}

// report is the command's JSON.
type report struct {
	Device string    `json:"device"`
	Budget byteSize  `json:"budget_bytes"`
	Tests  []*result `json:"tests"`
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	var chosen []test
	for i, t := range tests {
		if o.chosen[i] || !slices.Contains(o.chosen, true) {
			chosen = append(chosen, t)
		}
	}
	all := report{Budget: o.budget}
	for i, t := range chosen {
		// Each test has the device to itself, so that none inherits what another left.
		r, device, err := o.runTest(ctx, env, t)
		if err != nil {
			return err
		}
		all.Device, all.Tests = device, append(all.Tests, r)
		if env.JSON {
			continue
		}
		text := r.text(t, o.verbose)
		if i == 0 {
			text = o.heading(chosen, device, env.Host.Limits()) + text
		}
		if _, err := fmt.Fprint(env.Stdout, text); err != nil {
			return err
		}
	}
	if env.JSON {
		return env.WriteJSON(all)
	}
	if env.Simulated() && chosen[0].name == "memory" {
		env.Notef("the times are the simulator's own, and model no adapter")
	}
	return nil
}
