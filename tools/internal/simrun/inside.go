package simrun

import (
	"context"
	"errors"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
)

func onCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "on HOST -- PROGRAM [ARG...]",
		Short: "Inside sim run, run a program on one of the hosts",
		Long: `Inside sim run, run a program on one of the hosts.

HOST is a name, an address or a rank. The program gets this command's streams,
environment, working directory and signals. The exit status is the program's, or
128 plus the signal that killed it.`,
		Example: `  doorbell sim run -- doorbell sim on host1 -- ibv_devinfo`,
	}
	cmd.Flags().SetInterspersed(false)
	program := func(args []string) []string {
		if len(args) > 1 && args[1] == "--" {
			return args[2:]
		}
		return args[min(1, len(args)):]
	}
	return cli.Bind(cmd, cli.Tool{
		Uses: cli.NoHost,
		Check: func(args []string) error {
			if len(program(args)) == 0 {
				return errors.New("name a host and a program, as in: doorbell sim on host1 -- ibv_devinfo")
			}
			return findProgram(program(args)[0])
		},
		Run: func(_ context.Context, _ *cli.Env, args []string) error {
			argv := program(args)
			status, err := bridge.On(args[0], argv[0], argv[1:]...)
			if unusable, ok := errors.AsType[*exec.Error](err); ok {
				return cannotRun(argv[0], unusable, execAdvice(unusable))
			}
			if err != nil || status == 0 {
				return err
			}
			return cli.Exit(status, nil)
		},
	})
}

func faultCommand() *cobra.Command {
	return cli.Bind(&cobra.Command{
		Use:   "fault FAULT",
		Short: "Inside sim run, inject a fault",
		Long: `Inside sim run, inject a fault.

FAULT is written as for the flag --fault, which "doorbell sim run --help" explains.
It lasts until the run ends, unless it has for=TIME.`,
		Example: `  doorbell sim run -- sh -c 'doorbell sim fault cut=host1; ibv_devinfo'`,
	}, cli.Tool{
		Uses: cli.NoHost,
		Check: func(args []string) error {
			if len(args) != 1 {
				return errors.New("name one fault, as in: doorbell sim fault cut=host1")
			}
			_, err := faultflag.Parse(args[0])
			return err
		},
		Run: func(_ context.Context, _ *cli.Env, args []string) error { return bridge.Inject(args[0]) },
	})
}
