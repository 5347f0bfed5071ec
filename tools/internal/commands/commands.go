// Package commands lists the commands of the doorbell binary.
package commands

import (
	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/counters"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode"
	"github.com/doorbell-rdma/doorbell/tools/internal/discover"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/limits"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos"
	"github.com/doorbell-rdma/doorbell/tools/internal/query"
	"github.com/doorbell-rdma/doorbell/tools/internal/route"
	"github.com/doorbell-rdma/doorbell/tools/internal/simrun"
	"github.com/doorbell-rdma/doorbell/tools/internal/stat"
	"github.com/doorbell-rdma/doorbell/tools/internal/version"
	"github.com/doorbell-rdma/doorbell/tools/internal/watch"
)

// Root returns a new command tree.
func Root() *cobra.Command {
	root := cli.Root(
		pingpong.Command(),
		perf.Command(),
		stat.Command(),
		limits.Command(),
		fabtest.Command(),
		decode.Command(),
		watch.Command(),
		export.Command(),
		check.Command(),
		discover.Command(),
		query.Command(),
		route.Command(),
		counters.Command(),
		qos.Command(),
		simrun.Command(),
		version.Command(),
	)
	root.Version = version.Current().String()
	root.SetVersionTemplate("{{.Version}}\n")
	return root
}
