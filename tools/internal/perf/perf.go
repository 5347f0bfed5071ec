// Package perf is "doorbell perf", the parent of its subcommands.
package perf

import (
	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/cluster"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/engine"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/twohosts"
)

// Command returns the command.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "perf", Short: "Measure bandwidth and latency, like perftest"}
	cmd.AddCommand(twohosts.Commands()...)
	cmd.AddCommand(engine.Command())
	cmd.AddCommand(cluster.Command())
	return cmd
}
