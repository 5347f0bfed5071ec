// Package decode is "doorbell decode": it explains dumps of WQEs, CQEs, MADs
// and packets, and reads capture files.
package decode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

type options struct {
	text.Options
	files   []string
	summary bool
	diff    bool
	fabric  string
}

// Command returns the command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "decode [wqe|cqe|mad|packet] [FILE...]",
		Short: "Explain a log, a hex dump or a capture",
		Long: `Explain a log, a hex dump or a capture.

Reads FILE, or standard input: a pcap or pcapng file, or text as you would paste
it. The text may hold dumps by libmlx5, the kernel, DPDK, libibmad, xxd or
hexdump -C, and the error lines of NCCL, UCX, MPI or storage, among anything else.
It may also hold the firmware commands that mlx5_core dumps.
With no kind given, each record says which was assumed, and why.

With --summary, reads all the logs of a job, and names its first failure and the
likeliest cause. Of a capture, --summary lists the flows.`,
		Example: `  doorbell decode --summary job.out job.err
  doorbell decode --summary --against fabric.json job.out
  dmesg | doorbell decode
  doorbell decode wqe --qp-type ud dump.txt
  doorbell decode --diff ours.txt libmlx5.txt
  doorbell decode -v traffic.pcap`,
		Args: cobra.ArbitraryArgs,
	}
	cmd.Flags().BoolVar(&o.summary, "summary", false, "sum up the failures in one or more logs, or the flows in a capture")
	cmd.Flags().BoolVar(&o.diff, "diff", false, "show the fields in which the WQEs, CQEs or MADs of two files differ")
	cmd.Flags().StringVar(&o.fabric, "against", "", "name addresses, switches and cables from the plan in `FILE`, a snapshot or any topology; --fabric is the same")
	cmd.Flags().StringVar(&o.fabric, "fabric", "", "")
	cmd.Flag("fabric").Hidden = true
	cmd.Flags().StringVar(&o.QPType, "qp-type", "", "read WQEs as those of this `TYPE` of QP: rc, uc, ud, xrc, srd or eth")
	cmd.Flags().BoolVar(&o.EFA, "efa", false, "read WQEs, CQEs and vendor codes as those of an AWS EFA")
	cmd.Flags().BoolVar(&o.Receive, "receive", false, "read WQEs as those of a receive queue")
	cmd.Flags().BoolVarP(&o.Verbose, "verbose", "v", false, "show every field of a capture's packets, every entry of a dumped queue, and every group of a summary")
	return cli.Bind(cmd, cli.Tool{Uses: cli.NoHost, JSON: true, NodeNames: true, Check: o.check, Run: o.run})
}

func (o *options) check(args []string) error {
	o.QPType = strings.ToLower(o.QPType)
	if o.QPType == "srd" { // whose WQEs are like those of UD on the same adapter
		o.QPType, o.EFA = "", true
	}
	if _, ok := text.QPTypes[o.QPType]; !ok && o.QPType != "" {
		return fmt.Errorf("--qp-type %q is none of %s, srd", o.QPType, strings.Join(slices.Sorted(maps.Keys(text.QPTypes)), ", "))
	}
	if len(args) > 0 && slices.Contains([]record.Kind{record.WQE, record.CQE, record.MAD, record.Packet}, record.Kind(strings.ToLower(args[0]))) {
		o.Kind, args = record.Kind(strings.ToLower(args[0])), args[1:]
	}
	if o.Receive {
		o.Kind = cmp.Or(o.Kind, record.WQE)
	}
	switch {
	case o.diff:
		return o.checkDiff(args)
	case len(args) == 0:
		o.files = []string{"-"}
	case len(args) == 1 || o.summary:
		o.files = args
	case o.Kind == "" && len(args) == 2 && !strings.ContainsAny(args[0], "./"):
		return fmt.Errorf("%q is none of wqe, cqe, mad and packet; to read several files, add --summary", args[0])
	default:
		return errors.New("give one file, or add --summary")
	}
	return nil
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	if o.diff {
		return o.compare(ctx, env)
	}
	var names *fabric.Fabric
	if o.fabric != "" {
		loaded, warnings, err := snapshot.Load(o.fabric)
		for _, warning := range warnings {
			env.Warnf("%v", warning)
		}
		if err != nil {
			return err
		}
		env.Names.Apply(loaded.Graph)
		names = fabric.New(loaded)
	}
	if o.summary {
		return o.summarize(ctx, env, names)
	}

	out := record.NewPrinter(env)
	if names != nil {
		out.Annotate = names.Annotate
	}
	in, err := open(ctx, env, o.files[0], out.Flush)
	if err != nil {
		return err
	}
	faults := o.decode(in, out)
	out.Flush()
	err = errors.Join(in.judge(env, faults...), in.close())
	return errors.Join(err, out.Close(err == nil))
}

func (o *options) decode(in *input, out *record.Printer) []error {
	if in.isCapture {
		return []error{capture.List(in, o.Kind, o.Verbose, out)}
	}
	return text.Read(in, o.Options, out.Print)
}
