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

// Root returns a new command tree, whose help lists the commands by task.
func Root() *cobra.Command {
	tasks := []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Test hosts:", []*cobra.Command{stat.Command(), limits.Command(), pingpong.Command(), perf.Command(), fabtest.Command()}},
		{"Look after a fabric:", []*cobra.Command{
			check.Command(), discover.Command(), route.Command(), query.Command(), counters.Command(), qos.Command(), export.Command(),
		}},
		{"Debug a program:", []*cobra.Command{decode.Command(), watch.Command(), simrun.Command()}},
	}
	all := []*cobra.Command{version.Command()}
	var groups []*cobra.Group
	for _, task := range tasks {
		groups = append(groups, &cobra.Group{ID: task.title, Title: task.title})
		for _, cmd := range task.commands {
			cmd.GroupID = task.title
		}
		all = append(all, task.commands...)
	}
	root := cli.Root(all...)
	root.AddGroup(groups...)
	root.Version = version.Current().String()
	root.SetVersionTemplate("{{.Version}}\n")
	return root
}
