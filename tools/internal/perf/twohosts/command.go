// Package twohosts is perftest's eight tests between two hosts, with its flags,
// its output and its protocol. Start at [options.runEnd].
package twohosts

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// verb is the kind of request that a test makes.
type verb struct {
	name, plural string
	title        string // in perftest's banner
	op           uverbs.Op
}

var verbs = []verb{
	{"send", "sends", "Send", uverbs.OpSend},
	{"write", "RDMA writes", "RDMA_Write", uverbs.OpWrite},
	{"read", "RDMA reads", "RDMA_Read", uverbs.OpRead},
	{"atomic", "atomics", "Atomic", uverbs.OpFetchAdd},
}

// Commands returns send, write, read and atomic, each with its bw and lat.
func Commands() (commands []*cobra.Command) {
	for _, v := range verbs {
		group := &cobra.Command{Use: v.name, Short: "Measure " + v.plural + " between two hosts"}
		group.AddCommand(v.command("bw", "bandwidth"), v.command("lat", "latency"))
		commands = append(commands, group)
	}
	return commands
}

func (v verb) command(name, quantity string) *cobra.Command {
	stock, short := "ib_"+v.name+"_"+name, "Measure the "+quantity+" of "+v.plural
	cmd := &cobra.Command{
		Use:   name + " [SERVER]",
		Short: short + ", like " + stock,
		Long: short + `.

With no SERVER this end is the server, and waits for one client. Give both ends
the same flags. The other end may be ` + stock + `.
On the simulator one command runs both ends, and its times are modelled.`,
		Example: strings.ReplaceAll(`  doorbell perf % --sim
  doorbell perf %          # on node1
  doorbell perf % node1    # on node2`, "%", v.name+" "+name),
		Args: cobra.MaximumNArgs(1),
	}
	o := newOptions(v, name == "lat", cmd.Flags())
	cli.Bind(cmd, cli.Tool{Uses: cli.TwoHosts, JSON: true, Link: stock, Check: o.vet, Run: o.run})
	acceptAbbreviations(cmd.Flags())
	return cmd
}

func (o *options) run(ctx context.Context, env *cli.Env, args []string) error {
	if env.JSON && o.output != "" {
		return cli.Usagef("--output and --json are two forms of the same result; choose one")
	}
	if env.Simulated() {
		o.budget.Simulate()
	}
	return meet.Run(ctx, env, args, o.runEnd)
}
