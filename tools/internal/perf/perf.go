// Package perf is "doorbell perf", the parent of its subcommands.
package perf

import "github.com/spf13/cobra"

// Command returns the command.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "perf", Short: "Measure bandwidth and latency, like perftest"}
	cmd.AddCommand()
	return cmd
}
