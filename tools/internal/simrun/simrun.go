// Package simrun is the commands "sim run", "sim on" and "sim fault", which run
// unmodified RDMA programs on the simulator, and "sim pci", which serves virtual machines.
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
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
)

// Without --host, the login node shows the whole of a fabric up to this size.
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
	group := &cobra.Command{Use: "sim", Short: "Use the simulator from other programs"}
	group.AddCommand(runCommand(), onCommand(), faultCommand(), pciCommand())
	return group
}

type options struct{ each, shareNetwork, quiet bool }

func runCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run an unmodified RDMA program on the simulator",
		Long: `Run an unmodified RDMA program on the simulator. Linux only; no root is needed.

Each simulated host has its own name, network and adapters. With --each the
program runs on every host, with DOORBELL_RANK, DOORBELL_SIZE and DOORBELL_HOSTS set.

Otherwise it runs on a login node, where mpirun and "doorbell sim on" start
programs on the hosts. The login node shows the hosts' adapters as mlx5_0, mlx5_1
and so on: all of a fabric of up to 16 hosts and 32 adapters, and the first and
last host's of a larger one, unless --host chooses.

Nothing in a run can reach this machine's network without --share-network.
At the end doorbell reports what each host sent and received over RDMA.

The run lasts until the program and all its children have ended. The exit status
is the program's, or 128 plus the signal that killed it.`,
		Example: `  doorbell sim run -- ibv_devinfo
  doorbell sim run --topology fattree:4 -- ibnetdiscover
  doorbell sim run --topology star:4 --each -- hostname
  doorbell sim run --topology star:4 -- mpirun -n 4 hostname
  doorbell sim run -- sh -c 'ibv_rc_pingpong -d mlx5_0 & sleep 1; ibv_rc_pingpong -d mlx5_1 localhost'
  doorbell sim run --no-sm -- env OSM_CACHE_DIR=. OSM_TMP_DIR=. opensm --once --log_file stdout`,
	}
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	cmd.Flags().BoolVar(&o.each, "each", false, "run the program on every host")
	cmd.Flags().BoolVar(&o.shareNetwork, "share-network", false, "let the run reach this machine's network, except at the simulated addresses")
	cmd.Flags().BoolVarP(&o.quiet, "quiet", "q", false, "do not report what crossed the fabric")
	return cli.Bind(cmd, cli.Tool{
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
			return run(ctx, env, program, o)
		},
	})
}

func run(ctx context.Context, env *cli.Env, program *exec.Cmd, o options) error {
	signals, stop := catchSignals()
	defer stop()
	if err := ctx.Err(); err != nil {
		return err
	}
	program.ExtraFiles = inheritedFiles()
	var traffic []string
	config := bridge.Config{
		Hosts: env.Hosts, Each: o.each, ShareNetwork: o.shareNetwork,
		Signals: signals, Trace: env.Trace, Watch: env.Watch,
		Fault: func(text string) error { return inject(env.Fabric, text) },
		Traffic: func(h *sim.Host, sent, received uint64) {
			traffic = append(traffic, fmt.Sprintf("%s: sent %d bytes, received %d bytes", h.Name(), sent, received))
		},
	}
	if config.Hosts == nil {
		config.Hosts = env.Fabric.Hosts()
	}
	if !o.each {
		config.Visible = visible(env, config.Hosts)
	}
	// From here on it is for the program to decide what Ctrl-C means.
	err := bridge.Run(context.WithoutCancel(ctx), program, config)
	if _, ran := errors.AsType[*exec.ExitError](err); !o.quiet && (ran || err == nil) {
		report(env, traffic)
	}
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

func inject(fabric *sim.Fabric, text string) error {
	fault, err := faultflag.Parse(text)
	if err == nil {
		_, err = fault.Inject(fabric)
	}
	return err
}

// report keeps a user from taking a pass over TCP for one over RDMA.
func report(env *cli.Env, traffic []string) {
	if traffic == nil {
		env.Notef("nothing crossed the fabric over RDMA")
	}
	for _, line := range traffic {
		env.Notef("%s", line)
	}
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

// visible returns the hosts whose adapters the login node shows.
func visible(env *cli.Env, hosts []*sim.Host) []*sim.Host {
	adapters := map[*sim.Host]bool{}
	for _, h := range hosts {
		for _, a := range h.Adapters() {
			adapters[a] = true
		}
	}
	if len(adapters) <= mostAdapters && (env.Hosts != nil || len(hosts) <= mostHosts) || len(hosts) == 1 {
		return hosts
	}
	first, last := hosts[0], hosts[len(hosts)-1]
	stem := "mlx5"
	if first.Node().IsEFA() {
		stem = "efa"
	}
	env.Notef("of %d hosts, %s is %s_0 and %s is %[3]s_1; choose others with --host", len(hosts), first.Name(), stem, last.Name())
	return []*sim.Host{first, last}
}
