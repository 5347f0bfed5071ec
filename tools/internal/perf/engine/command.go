// Package engine is "doorbell perf transfer", which measures package transfer between two hosts.
package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

type options struct {
	work
	iterations     int
	port           int
	devices        []string
	ignoreDistance bool
	timeout        time.Duration
	budget         budget.Budget
}

// Command returns the command.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "transfer [SERVER]",
		Short: "Measure the transfer engine, over all adapters of two hosts",
		Long: `Measure the transfer engine, over all adapters of two hosts.

With no SERVER this end is the server, and waits for one client, whose flags
say what is transferred. On the simulator one command runs both ends, and its
times are modelled.`,
		Example: `  doorbell perf transfer --topology rail:2x8 -s 256M
  doorbell perf transfer                             # on node1
  doorbell perf transfer node1 --page 32K --verify   # on node2`,
		Args: cobra.MaximumNArgs(1),
	}
	o := &options{work: work{Size: 64 << 20}}
	set := cmd.Flags()
	set.VarP(bytesize.Flag(&o.Size), "size", "s", "the `SIZE` of a transfer")
	set.Var(bytesize.Flag(&o.Page), "page", "make it a batch of scattered pages of this `SIZE`")
	set.BoolVar(&o.Read, "read", false, "read the server's memory, instead of writing it")
	set.BoolVar(&o.Verify, "verify", false, "check every byte after each transfer")
	set.IntVarP(&o.iterations, "iters", "n", 0, "make `N` transfers, one after another (default 100; on the simulator 1)")
	set.StringSliceVarP(&o.devices, "ib-dev", "d", nil, "use these `DEVICES`, with commas between (default all)")
	set.BoolVar(&o.ignoreDistance, "ignore-distance", false, "use the adapters of other NUMA nodes than the memory's too")
	set.IntVarP(&o.port, "port", "p", 18515, "meet on this TCP `PORT`")
	set.DurationVar(&o.timeout, "timeout", 10*time.Second, "fail when nothing moves for this `TIME`")
	o.budget.AddFlag(set)
	vet := func(args []string) error {
		switch {
		case len(args) > 0 && args[0] == "":
			return errors.New("the server's name is empty")
		case set.Changed("ib-dev") && len(o.devices) == 0:
			return errors.New("--ib-dev is empty")
		case set.Changed("page") && o.Page == 0:
			return errors.New("--page must be above zero")
		case set.Changed("iters") && o.iterations < 1:
			return errors.New("--iters must be above zero")
		case o.port < 1 || o.port > math.MaxUint16:
			return fmt.Errorf("--port %d is outside 1-%d", o.port, math.MaxUint16)
		case o.timeout <= 0:
			return errors.New("--timeout must be above zero")
		}
		return o.check()
	}
	return cli.Bind(cmd, cli.Tool{Uses: cli.TwoHosts, AllPorts: true, JSON: true, Check: vet, Run: o.run})
}

func (o *options) run(ctx context.Context, env *cli.Env, args []string) error {
	switch {
	case env.Simulated() && len(args) > 0:
		return cli.Usagef("the simulator runs both ends, so it takes no SERVER; choose their hosts with --host and --peer")
	case env.Simulated():
		o.budget.Simulate()
		return env.BothEnds(ctx, o.server, o.client(env.Peer.Name()))
	case len(args) == 0:
		return o.server(ctx, env)
	}
	return o.client(args[0])(ctx, env)
}

func (o *options) config(env *cli.Env, secret []byte) transfer.Config {
	return transfer.Config{
		Secret: secret, Devices: o.devices, IgnoreDistance: o.ignoreDistance, Timeout: o.timeout,
		PKey: env.Traffic.PKey, Path: uverbs.ConnectConfig{TrafficClass: env.Traffic.ClassByte()},
	}
}

// register takes a copy of the budget, since on the simulator each end has the whole.
func register(e *transfer.Engine, b budget.Budget, size int64) (*transfer.Buffer, error) {
	memory, err := b.Alloc(size, "lower -s")
	if err != nil {
		return nil, err
	}
	return e.Register(memory)
}
