// Package simrun is the command "sim run", which runs unmodified RDMA programs
// on the simulator.
package simrun

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

// Without --host, a program gets the whole of a fabric up to this size.
const (
	mostHosts    = 16
	mostAdapters = 32 // what libibumad can list
)

// Exit codes, as from a shell.
const (
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignal        = 128
)

// Command returns the command "sim".
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run an unmodified RDMA program on the simulator",
		Long: `Run an unmodified RDMA program on the simulator. Linux only; no root is needed.

The program and its children see the simulated hosts' adapters as mlx5_0, mlx5_1
and so on, with sysfs, uverbs, umad, issm and rdma_cm. They get all of a fabric
of up to 16 hosts and 32 adapters, and the first and last host of a larger one,
unless --host chooses.
For a server and a client, run a shell that starts both.

The run lasts until the program and all its children have ended. The exit status
is the program's, or 128 plus the signal that killed it.`,
		Example: `  doorbell sim run -- ibv_devinfo
  doorbell sim run --topology fattree:4 -- ibnetdiscover
  doorbell sim run -- sh -c 'ibv_rc_pingpong -d mlx5_0 & sleep 1; ibv_rc_pingpong -d mlx5_1 localhost'
  doorbell sim run --no-sm -- env OSM_CACHE_DIR=. OSM_TMP_DIR=. opensm --once --log_file stdout`,
	}
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	group := &cobra.Command{Use: "sim", Short: "Use the simulator from other programs"}
	group.AddCommand(cli.Bind(cmd, cli.Tool{
		Uses:      cli.Simulator,
		ManyHosts: true,
		Check: func(args []string) error {
			if len(args) == 0 {
				return errors.New("name the program to run, as in: doorbell sim run -- ibv_devinfo")
			}
			return findProgram(args[0])
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			program := exec.Command(args[0], args[1:]...)
			program.Stdin, program.Stdout, program.Stderr = env.Stdin, env.Stdout, env.Stderr
			if file, ok := cmd.ErrOrStderr().(*os.File); ok {
				program.Stderr = file // itself, not a pipe to it
			}
			return run(ctx, env, program)
		},
	}))
	return group
}

func run(ctx context.Context, env *cli.Env, program *exec.Cmd) error {
	signals, stop := catchSignals()
	defer stop()
	if err := ctx.Err(); err != nil {
		return err
	}
	program.ExtraFiles = inheritedFiles()
	// From here on it is for the program to decide what Ctrl-C means.
	err := bridge.Run(context.WithoutCancel(ctx), program, bridge.Config{
		Hosts: hosts(env), Signals: signals, Trace: env.Trace, Watch: trace.Print(env.Stderr),
	})
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return cli.Exit(exitSignal+int(status.Signal()), nil)
		}
		return cli.Exit(exit.ExitCode(), nil)
	}
	if unusable, ok := errors.AsType[*exec.Error](err); ok {
		return cannotRun(program.Args[0], unusable, execAdvice(unusable))
	}
	return err
}

// execAdvice explains why Linux refused a file that is there and executable.
func execAdvice(err error) string {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "the file is there, but not its interpreter"
	case errors.Is(err, syscall.ENOEXEC):
		return "a script needs a #! line"
	}
	return ""
}

// cannotRun words the failure to find or execute a program, with a shell's exit code.
func cannotRun(name string, err error, advice string) error {
	for errors.Unwrap(err) != nil { // the layers only repeat the name
		err = errors.Unwrap(err)
	}
	code := exitCannotExecute
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	if advice != "" {
		advice = "; " + advice
	}
	return cli.Exit(code, fmt.Errorf("cannot run %q: %w%s", name, err, advice))
}

func hosts(env *cli.Env) []*sim.Host {
	all := env.Fabric.Hosts()
	switch {
	case env.Hosts != nil:
		return env.Hosts
	case len(all) <= mostHosts && env.Fabric.Topology().Size().Adapters <= mostAdapters:
		return all
	}
	first, last := all[0], all[len(all)-1]
	env.Notef("of %d hosts, %s is mlx5_0 and %s is mlx5_1; choose others with --host", len(all), first.Name(), last.Name())
	return []*sim.Host{first, last}
}
