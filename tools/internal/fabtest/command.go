// Package fabtest is doorbell fabtest: libfabric's fabtests, on verbs.
package fabtest

import (
	"context"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/cases"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
)

// Command returns doorbell fabtest.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fabtest NAME|all|list [SERVER]",
		Short: "Qualify a pair of hosts with functional tests and benchmarks, like fabtests",
		Long: `Qualify a pair of hosts with libfabric's fabtests, on verbs.

With no SERVER this end is the server. Give both ends the same test, sizes and
counts. SERVER is an address of the RDMA port itself, unless -b or -E is given.
On the simulator one command runs both ends, and its times are modelled.

The exit code is Linux's number for the error, and 61 for a test that was not run.`,
		Example: `  doorbell fabtest list
  doorbell fabtest all --sim
  doorbell fabtest msg_bw -S all             # on node1
  doorbell fabtest msg_bw -S all 10.0.0.1    # on node2`,
		Args:      cobra.ArbitraryArgs,
		ValidArgs: []string{"all", "list"},
	}
	for _, test := range cases.All() {
		if test.Run != nil {
			cmd.ValidArgs = append(cmd.ValidArgs, test.Name)
		}
	}
	o := newOptions(cmd.Flags())
	return cli.Bind(cmd, cli.Tool{Uses: cli.TwoHosts, JSON: true, Check: o.vet, Run: o.run})
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	switch {
	case o.list:
		return list(env)
	case o.machine && env.JSON:
		return cli.Usagef("-m and --json are two forms of the same output; choose one")
	case env.Simulated() && o.server != "":
		return cli.Usagef("on the simulator both ends run here; choose the server with --peer, not %q", o.server)
	case env.Simulated() && o.clients > 1:
		return cli.Usagef("on the simulator there is one client, so -C does not apply")
	case env.Simulated():
		o.Budget.Simulate()
		o.Brief = o.all // modelled times have no noise to average out
		return withExitCode(env.BothEnds(ctx, o.serve, func(ctx context.Context, client *cli.Env) error {
			return o.call(ctx, client, env.Peer.Name())
		}))
	case o.server != "":
		return withExitCode(o.call(ctx, env, o.server))
	}
	return withExitCode(o.serve(ctx, env))
}

func list(env *cli.Env) error {
	type entry struct {
		Name      string                 `json:"name"`
		Kind      string                 `json:"kind"`
		Endpoints []harness.EndpointType `json:"endpoints,omitempty"`
		Summary   string                 `json:"summary"`
	}
	var entries []entry
	for _, test := range cases.All() {
		kind := "functional"
		if test.Run == nil {
			kind = statusNotRun
		} else if test.Benchmark {
			kind = "benchmark"
		}
		entries = append(entries, entry{test.Name, kind, test.Types, test.Summary})
	}
	if env.JSON {
		return env.WriteJSON(map[string][]entry{"tests": entries})
	}
	table := tabwriter.NewWriter(env.Stdout, 0, 0, 2, ' ', 0)
	for _, e := range entries {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", e.Name, e.Kind, e.Summary) // Flush reports it
	}
	return table.Flush()
}
