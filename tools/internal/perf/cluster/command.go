// Package cluster is "doorbell perf cluster".
//
// A leader asks each rank what ports it has (roster.go), lays the flows of a pattern
// over them (pattern.go), and has the ranks run one round after another (leader.go,
// rank.go). It then reads the routes (wiring.go), and repeats doubtful flows alone
// until it can say which part is at fault (inquiry.go, suspects.go).
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/cluster/job"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type options struct {
	flags  *pflag.FlagSet
	getenv func(string) string
	// probeCount is how many messages a probe sends on hardware.
	probeCount int64

	pattern   pattern
	size      int
	count     int64
	both      bool
	target    string
	ports     []portName
	sl        uint8
	gidIndex  int
	traffic   cli.Traffic
	tolerance float64
	against   string
	report    string
	budget    budget.Budget

	leader, job string
	rank, ranks int
	tcpPort     uint16
	timeout     time.Duration
}

// Command returns the command.
func Command() *cobra.Command { return command(&options{getenv: os.Getenv, probeCount: 4096}) }

func command(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Measure a whole cluster at once, and name what is slow or broken",
		Long: `Run RDMA writes between all hosts of a job, show each flow's rate, and name
the host, adapter or cable that explains those that are slow or fail.

Start it on every host with srun, mpirun, torchrun or "doorbell sim run --each".
With --topology it runs every simulated host in one process, and the figures
are modelled. Flows stay on their rail: they join adapters of the same name.

  pairs        every pair of hosts, in N-1 rounds
  permutation  each host to one other, drawn at random
  incast       all hosts to one
  alltoall     each host to every other
  ring         each host to the next, with the bus bandwidth of nccl-tests

The exit code is 1 if there is a suspect.`,
		Example: `  srun -N 16 doorbell perf cluster --report cluster.html
  mpirun --host n1,n2,n3 doorbell perf cluster --leader n1 --pattern ring
  doorbell perf cluster --topology fattree:4 --fault slow=agg-1-0:3`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	o.flags, o.pattern, o.size = flags, pairs, 64<<10
	var devices []string
	flags.Var(&o.pattern, "pattern", "who sends to whom: pairs, permutation, incast, alltoall or ring")
	flags.VarP(bytesize.Flag(&o.size), "size", "s", "the `SIZE` of a message")
	flags.Int64VarP(&o.count, "iters", "n", 0, "send `N` messages in each flow (default 5000, or fewer to keep a flow within 1 GiB; 1 MiB if simulated)")
	flags.BoolVarP(&o.both, "bidirectional", "b", false, "with pairs, send both ways at once")
	flags.StringVar(&o.target, "target", "", "with incast, send to this `HOST` (default the first)")
	flags.StringSliceVarP(&devices, "ib-dev", "d", nil, "use only these `DEVICES`, such as mlx5_0,mlx5_1:2, which every host must have (default all)")
	flags.Uint8VarP(&o.sl, "sl", "S", 0, "send with this service `LEVEL`, 0 to 15")
	flags.IntVarP(&o.gidIndex, "gid-index", "x", 0, "send from the GID at this `INDEX` (default none on InfiniBand, the best on RoCE)")
	o.traffic.AddFlags(flags)
	flags.Float64Var(&o.tolerance, "tolerance", 20, "a flow is slow if it is this many `PERCENT` below the best")
	flags.StringVar(&o.against, "against", "", "take the cables and their rates from the plan in `FILE`, a snapshot or any topology")
	flags.StringVar(&o.report, "report", "", "write the suspects, a heat map and plots to `FILE`, as one HTML page")
	o.budget.AddFlag(flags)
	flags.StringVar(&o.leader, "leader", "", "the `HOST` of rank 0, if the launcher names none")
	flags.Uint16VarP(&o.tcpPort, "port", "p", 0, fmt.Sprintf("the leader's TCP `PORT` (default the first free one from %d to %d)", job.FirstPort, job.LastPort))
	flags.DurationVar(&o.timeout, "timeout", 30*time.Second, "give up on a rank that does not start, or is silent, for this `TIME`")
	flags.IntVar(&o.rank, "rank", 0, "without a launcher: this process is rank `N`, from 0")
	flags.IntVar(&o.ranks, "ranks", 0, "without a launcher: there are `N` processes")
	flags.StringVar(&o.job, "job", "", "let only ranks with this `NAME` in (default what the launcher calls the job)")
	return cli.Bind(cmd, cli.Tool{
		JSON: true, VirtualTime: true, ManyHosts: true, NodeNames: true,
		Check: func([]string) error { return o.check(devices) },
		Run: func(ctx context.Context, env *cli.Env, _ []string) error {
			if env.Simulated() {
				env.TellCollisions = o.pattern != pairs
				return o.simulate(ctx, env)
			}
			return o.launched(ctx, env)
		},
	})
}

func (o *options) check(devices []string) error {
	const mostMessages = 1 << 40
	if !o.flags.Changed("tclass") {
		o.traffic.Class = nil
	}
	for _, text := range devices {
		device, port, numbered := strings.Cut(strings.TrimSpace(text), ":")
		number, err := strconv.ParseUint(port, 10, 8)
		if device == "" || numbered && (err != nil || number == 0) {
			return fmt.Errorf("--ib-dev: %q is not a device, such as mlx5_0 or mlx5_0:2", text)
		}
		o.ports = append(o.ports, portName{device, ib.Port(number)})
	}
	switch {
	case o.flags.Changed("ib-dev") && o.ports == nil:
		return errors.New("--ib-dev is empty")
	case o.size < 1:
		return errors.New("--size must be at least 1")
	case o.flags.Changed("iters") && (o.count < 1 || o.count > mostMessages):
		return fmt.Errorf("--iters is from 1 to %d", int64(mostMessages))
	case o.both && o.pattern != pairs:
		return errors.New("--bidirectional is for --pattern pairs")
	case o.target != "" && o.pattern != incast:
		return errors.New("--target is for --pattern incast")
	case ib.SL(o.sl) > ib.MaxSL:
		return fmt.Errorf("--sl is from 0 to %d", ib.MaxSL)
	case o.gidIndex < 0:
		return errors.New("--gid-index cannot be negative")
	case !(o.tolerance > 0 && o.tolerance <= 100):
		return errors.New("--tolerance is above 0, and at most 100")
	case o.timeout < 10*time.Millisecond || o.timeout > 24*time.Hour:
		return errors.New("--timeout is from 10ms to 24h")
	case o.flags.Changed("rank") != o.flags.Changed("ranks"):
		return errors.New("--rank and --ranks go together")
	}
	for _, kept := range []string{o.against, o.flags.Lookup("topology").Value.String()} {
		if o.report != "" && kept != "" && cli.SameFile(o.report, kept) {
			return fmt.Errorf("--report would overwrite %s; give the page another name", kept)
		}
	}
	return cli.RefuseEmpty(o.flags, "target", "against", "report", "leader", "job")
}

// terms returns the flags that all ranks must agree on.
func (o *options) terms() map[string]string {
	terms := map[string]string{"pkey": o.traffic.PKey.String()}
	for _, name := range []string{"pattern", "size", "iters", "bidirectional", "sl", "tclass"} {
		terms[name] = o.flags.Lookup(name).Value.String()
	}
	return terms
}
