// Package manage is what the management commands share: the choice of a local
// port, discovery with progress, and nodes by name.
package manage

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

// Session is a running management command.
type Session struct {
	*cli.Env
	Config umad.Config // what the flags ask for
	Port   *umad.Port

	subnet *snapshot.Snapshot // read when a name is first looked up
}

// Bind is [cli.Bind] for a command that works through one local port. check may be nil.
func Bind(cmd *cobra.Command, check func(args []string) error, run func(context.Context, *Session) error) *cobra.Command {
	return BindUnopened(cmd, check, func(ctx context.Context, s *Session) (err error) {
		if s.Port, err = umad.Open(s.Host, s.Config); err != nil {
			return err
		}
		defer s.Port.Close()
		return run(ctx, s)
	})
}

// BindUnopened is [Bind] for a command that may need no port, and opens Session.Port itself.
func BindUnopened(cmd *cobra.Command, check func(args []string) error, run func(context.Context, *Session) error) *cobra.Command {
	config := umad.Config{Timeout: time.Second, Tries: 3}
	AddPortFlags(cmd.Flags(), &config)
	return cli.Bind(cmd, cli.Tool{
		Uses: cli.OneHost, JSON: true, VirtualTime: true, NodeNames: true,
		Check: func(args []string) error {
			if err := CheckPortFlags(config); err != nil || check == nil {
				return err
			}
			return check(args)
		},
		Run: func(ctx context.Context, env *cli.Env, _ []string) error {
			return run(ctx, &Session{Env: env, Config: config})
		},
	})
}

// PortFlags lists what [AddPortFlags] adds.
var PortFlags = []string{"ib-dev", "ib-port", "timeout", "tries", "mkey"}

// AddPortFlags adds the flags that choose a local port, and say how to ask through it.
// What config holds are their defaults.
func AddPortFlags(set *pflag.FlagSet, config *umad.Config) {
	set.StringVarP(&config.Device, "ib-dev", "d", "", "use this `DEVICE` (default the first with a linked port)")
	set.Uint8VarP((*uint8)(&config.Port), "ib-port", "i", 0, "use this `PORT` of the device (default the first linked one)")
	set.DurationVar(&config.Timeout, "timeout", config.Timeout, "give up on a try of a request when the node is silent for this `TIME`")
	set.IntVar(&config.Tries, "tries", config.Tries, "send a request that gets no answer `N` times")
	set.Uint64Var(&config.MKey, "mkey", 0, "send this `KEY` to nodes that demand an M_Key")
}

// CheckPortFlags vets what [AddPortFlags] has read.
func CheckPortFlags(config umad.Config) error {
	if config.Timeout <= 0 || config.Tries <= 0 || config.Timeout > umad.MaxTimeout || config.Tries > umad.MaxTries {
		return fmt.Errorf("--timeout and --tries must be above zero, and at most %v and %d", umad.MaxTimeout, umad.MaxTries)
	}
	return nil
}

// Snapshot reads the subnet, with a progress bar for each phase.
func (s *Session) Snapshot(ctx context.Context, config snapshot.Config) (*snapshot.Snapshot, error) {
	var done func()
	config.Progress, done = s.Phases("")
	defer done()
	found, err := snapshot.Read(ctx, s.Port, config)
	if err == nil {
		found.Rename(s.Names)
	}
	return found, err
}

// Discover reads the nodes and links, and prints a warning for each flaw.
func (s *Session) Discover(ctx context.Context) (*snapshot.Snapshot, error) {
	found, err := s.Snapshot(ctx, snapshot.Config{LinksOnly: true})
	if err != nil {
		return nil, err
	}
	for _, flaw := range found.Flaws {
		s.Warnf("%v", flaw)
	}
	return found, nil
}
