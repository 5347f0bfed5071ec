// Package check is "doorbell check".
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

type options struct {
	save, from, against, report string
	interval                    time.Duration
}

// result is all that one run has found.
type result struct {
	subnet   *snapshot.Snapshot // nil if none was read, as on RoCE
	plan     *snapshot.Snapshot // nil without --against
	whole    *snapshot.Snapshot // the subnet, if any, with the host
	findings []check.Finding
}

// Command returns the command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say whether the fabric is healthy, and if not, which cable",
		Long: `Say whether the fabric is healthy, and if not, where and what to do. It does the
work of ibdiagnet, ibqueryerrors, iblinkinfo and ibdmchk, and only reads.

It checks links, addresses, managers, firmware, partitions and the routes between
all hosts. Errors count by their rate between two readings. A port that has
lost its link is a warning; to learn what was there, give the plan with --against.

It also checks this host: ports, PCIe links, the limit on pinned memory, GIDs,
MTUs and the driver's error counters. On RoCE it checks only those.

The exit code is 1 if there is an error or a warning.`,
		Example: `  doorbell check --save good.json
  doorbell check --against good.json --report fabric.html
  doorbell check --topology fattree:4 --fault slow=edge-0-0:3`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.against, "against", "", "report how the fabric differs from the plan in `FILE`, a snapshot or any topology")
	flags.StringVar(&o.save, "save", "", "keep a snapshot of the fabric in `FILE`")
	flags.StringVar(&o.from, "from", "", "check the snapshot in `FILE`, and send nothing")
	flags.StringVar(&o.report, "report", "", "write the findings and a drawing of the fabric to `FILE`, as one HTML page")
	flags.DurationVar(&o.interval, "interval", time.Second, "the `TIME` between the two readings of the counters")
	return manage.BindUnopened(cmd, func([]string) error { return o.vet(cmd) }, o.run)
}

func (o *options) vet(cmd *cobra.Command) error {
	if o.interval <= 0 {
		return errors.New("--interval must be above zero")
	}
	for _, live := range append([]string{"sim", "topology", "interval"}, manage.PortFlags...) {
		if o.from != "" && cmd.Flags().Changed(live) {
			return fmt.Errorf("--from checks a file, and --%s is for a fabric; give one of them", live)
		}
	}
	for _, kept := range []string{o.save, o.from, o.against} {
		if o.report != "" && cli.SameFile(o.report, kept) {
			return fmt.Errorf("--report would overwrite %s; give the page another name", kept)
		}
	}
	return cli.RefuseEmpty(cmd.Flags(), "against", "save", "from", "report")
}

func (o *options) run(ctx context.Context, s *manage.Session) (err error) {
	var r result
	if o.against != "" { // first, so that a wrong name costs no reading
		if r.plan, err = load(s, o.against); err != nil {
			return cli.FileError(fmt.Errorf("--against: %w", err))
		}
		if r.plan.Local == nil && r.plan.Host != nil {
			return cli.FileError(fmt.Errorf("--against: %s holds a host alone, and no subnet", o.against))
		}
	}
	if o.from != "" {
		err = o.readFile(s, &r)
	} else {
		err = o.readFabric(ctx, s, &r)
	}
	if err != nil {
		return err
	}
	var fabric []check.Finding
	if r.subnet != nil {
		fabric = check.Fabric(r.subnet, r.plan)
	} else if r.plan != nil && r.findings == nil {
		return errors.New("--against needs an InfiniBand subnet, and a host with RoCE alone has none to read")
	}
	r.findings = slices.Concat(r.findings, fabric, check.Host(r.whole, r.plan, fabric))
	check.Sort(r.findings)

	if err := errors.Join(r.print(s.Env), o.keep(&r), o.writeReport(&r)); err != nil {
		return cli.FileError(err)
	}
	if !check.OK(r.findings) {
		return cli.Exit(1, nil)
	}
	return nil
}
