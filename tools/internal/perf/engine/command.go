// Package engine is "doorbell perf transfer", which measures package transfer between two hosts.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

type options struct {
	work
	iterations     int
	port           int
	sl             uint8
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
	set.Uint8VarP(&o.sl, "sl", "S", 0, "send with this service `LEVEL`, 0 to 15")
	set.IntVarP(&o.port, "port", "p", 18515, "meet on this TCP `PORT`")
	set.DurationVar(&o.timeout, "timeout", 10*time.Second, "fail when nothing moves for this `TIME`")
	o.budget.AddFlag(set)
	vet := func([]string) error {
		switch {
		case set.Changed("ib-dev") && (len(o.devices) == 0 || slices.Contains(o.devices, "")):
			return errors.New("--ib-dev is empty, or has an empty name")
		case ib.SL(o.sl) > ib.MaxSL:
			return fmt.Errorf("--sl %d is outside 0-%d", o.sl, ib.MaxSL)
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

// run prints the result itself, since on the simulator it is of whichever end failed.
func (o *options) run(ctx context.Context, env *cli.Env, args []string) error {
	if env.Simulated() {
		o.budget.Simulate()
	}
	r := result{work: o.work, Modelled: env.Modelled(), Rails: []railResult{}}
	var served *work // nil unless the server has run
	var called bool
	err := meet.Run(ctx, env, args, func(ctx context.Context, env *cli.Env, server string) error {
		if server == "" {
			served = new(work)
			return o.serve(ctx, env, served)
		}
		called = true
		return o.measure(ctx, env, meet.Address(server, o.port), &r)
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case served != nil && !env.Simulated():
		return errors.Join(err, printServed(env, *served, err))
	case served != nil || called:
		return errors.Join(err, r.print(env, err))
	}
	return err
}

func (o *options) config(env *cli.Env, secret []byte) transfer.Config {
	return transfer.Config{
		Secret: secret, Devices: o.devices, IgnoreDistance: o.ignoreDistance, Timeout: o.timeout,
		PKey: env.Traffic.PKey, Path: uverbs.ConnectConfig{SL: ib.SL(o.sl), TrafficClass: env.Traffic.ClassByte()},
	}
}

// vetHost refuses what needs no peer to be seen, and returns how the first active rail marks its packets.
func (o *options) vetHost(ctx context.Context, env *cli.Env) (used cli.Traffic, _ error) {
	trial, err := transfer.New(ctx, env.Host, o.config(env, nil))
	if err != nil {
		return used, err
	}
	rails := trial.Rails()
	err = trial.Close()
	for _, rail := range slices.Backward(rails) {
		marks, refusal := marksOn(env, rail)
		if err = cmp.Or(err, refusal); marks.PKey != 0 {
			used = marks
		}
	}
	return used, err
}

// marksOn leaves the P_Key zero if the rail can make no QP. The engine does without such a rail, and says why.
func marksOn(env *cli.Env, rail transfer.Rail) (cli.Traffic, error) {
	end, err := traffic.Open(env.Host, traffic.Config{Device: rail.Device, Port: rail.Port, PKey: env.Traffic.PKey})
	if err != nil {
		return cli.Traffic{}, err
	}
	defer end.Close()
	var key ib.PKey
	if flow, err := end.NewFlow(uverbs.QPConfig{Sends: 1, Recvs: 1}); err == nil && rail.Up {
		key = flow.QP.Endpoint().PKey
	}
	return env.Traffic.On(end.Port.LinkLayer, key)
}

// register takes a copy of the budget, since on the simulator each end has the whole.
func register(e *transfer.Engine, b budget.Budget, size int64) (*transfer.Buffer, error) {
	memory, err := b.Alloc(size, "lower -s")
	if err != nil {
		return nil, err
	}
	return e.Register(memory)
}
