// Package version is "doorbell version".
package version

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// release is set by hack/release, through the linker.
var release string

// Build describes the running binary.
type Build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Current returns the release's version, or else the one that Go stamped in.
func Current() Build {
	b := Build{Version: release, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && b.Version == "" {
		b.Version = info.Main.Version
	}
	return b
}

func (b Build) String() string { return fmt.Sprintf("doorbell %s %s %s", b.Version, b.Go, b.Platform) }

// Command returns the command.
func Command() *cobra.Command {
	return cli.Bind(&cobra.Command{
		Use:   "version",
		Short: "Print the version of this binary",
		Args:  cobra.NoArgs,
	}, cli.Tool{Uses: cli.NoHost, JSON: true, Run: func(_ context.Context, env *cli.Env, _ []string) error {
		b := Current()
		if env.JSON {
			return env.WriteJSON(b)
		}
		_, err := fmt.Fprintln(env.Stdout, b)
		return err
	}})
}
