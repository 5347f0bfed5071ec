// Package qos is "doorbell qos", the parent of its subcommands.
package qos

import (
	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/qos/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos/measure"
)

// Command returns the command.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "qos", Short: "Check or measure a fabric's quality of service"}
	cmd.AddCommand(
		check.Command(),
		measure.Command(),
	)
	return cmd
}
