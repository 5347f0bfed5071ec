// Package commands lists the commands of the doorbell binary.
package commands

import (
	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/version"
)

// Root returns a new command tree.
func Root() *cobra.Command {
	return cli.Root(
		version.Command(),
	)
}
