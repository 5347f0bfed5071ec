// Package check is "doorbell qos check".
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
)

// Command returns the command.
func Command() *cobra.Command {
	var out, expect string
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Compare every port's QoS tables with the SA's, and with an opensm.conf",
		Long: `Fetch the VL arbitration and SLtoVL records of every port from the subnet
administrator (SA), as osmtest -f q does, and compare them with what each port
itself holds. With --expect, also compare the ports with an opensm.conf.

It tests the SA too, with a LID that is not a port's first and with bad requests,
and warns of each SL whose VL is dropped or has no weight. It changes nothing.
The exit code is 1 if anything differs or could not be read.`,
		Example: `  doorbell qos check --expect /etc/opensm/opensm.conf
  doorbell qos check --topology cluster.topo --sm-config new.conf --out qos.txt`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&out, "out", "", "write the SA's records to `FILE`, as osmtest writes qos.txt")
	cmd.Flags().StringVar(&expect, "expect", "", "compare the ports with an opensm.conf `FILE`")
	check := func([]string) error {
		for _, kept := range []string{"expect", "sm-config", "topology"} {
			if name := cmd.Flag(kept).Value.String(); out != "" && name != "" && cli.SameFile(out, name) {
				return fmt.Errorf("--out would overwrite the file of --%s; give the records another name", kept)
			}
		}
		return cli.RefuseEmpty(cmd.Flags(), "out", "expect")
	}
	return manage.Bind(cmd, check, func(ctx context.Context, s *manage.Session) error {
		c := newChecker(s)
		if expect != "" {
			if err := c.loadExpectation(expect); err != nil {
				return err
			}
		}
		if err := c.run(ctx); err != nil {
			return err
		}
		err := c.report.write(s.Env)
		if out != "" {
			err = errors.Join(err, cli.WriteWhole("--out", out, func(w io.Writer) error { return writeRecords(w, c.arbitration, c.mappings) }))
		}
		return errors.Join(err, c.report.failure())
	})
}

func (c *checker) loadExpectation(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return cli.FileError(fmt.Errorf("--expect: %w", err))
	}
	defer file.Close()
	config, warnings, err := smconf.Read(file, path)
	if err != nil {
		return cli.FileError(fmt.Errorf("--expect: %w", err))
	}
	for _, w := range warnings {
		if !w.NotModelled { // those options shape no QoS table
			c.Warnf("%v", w)
		}
	}
	// A file may leave out "qos TRUE" because OpenSM is started with -Q, or by
	// mistake. Either way its tables are what was meant.
	config.QoS = config.QoS || config.HasQoSOptions()
	if !config.QoS {
		c.report.Warnings = append(c.report.Warnings, path+" has no QoS settings, so only its lmc and max_op_vls are compared")
	}
	c.expect, c.report.expectName = &config, path
	return nil
}
