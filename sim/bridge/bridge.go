// Package bridge runs unmodified RDMA programs on a simulated fabric, on Linux.
//
// Each simulated host gets network, UTS, IPC and mount namespaces of its own, in
// which /dev and /sys show its adapters. The program starts on a further node, the
// login node, which shows the adapters of several hosts. A seccomp filter hands
// the calls on those devices to this process, which passes them to the same
// simulated kernel that serves Go programs. Doorbells are found by polling shared
// pages, and the adapter reaches rings and buffers through /proc/PID/mem. None of
// it needs root, a kernel module or a preloaded library. It is not a sandbox.
//
// A run has three kinds of process besides the programs. This one serves their
// calls (serve_linux.go) and requests (control_linux.go). The stage enters a new
// user namespace and becomes the program (stage_linux.go). The keeper stays in
// that namespace, to make the hosts and start programs on them (keeper_linux.go).
//
// To enter the namespaces the running binary executes itself, and this package's
// initialisation takes over from there. Packages that are initialised before it
// run theirs a second time.
package bridge

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

const (
	// maxAdapters is how many adapters libibumad can list.
	maxAdapters = 32
	// maxHosts is how many get a management address.
	maxHosts = 1<<16 - 3
)

// Config describes a run.
type Config struct {
	// Hosts are of one fabric, made outside a synctest bubble. Their order gives
	// the ranks. A host is set up when a program first runs on it.
	Hosts []*sim.Host

	// Visible are the hosts whose adapters the login node shows, 32 adapters at
	// most. Those of a single host keep their names. Otherwise the selected
	// adapters are mlx5_0, mlx5_1 and so on, and the hosts' other adapters follow.
	// Nil means Hosts, or their first and last if they have too many adapters.
	// With Each it is not used.
	Visible []*sim.Host

	// Each runs the program on every host, and not on the login node. Each line
	// of output starts with its host's name, and the first host gets the input.
	// The status is that of the first copy that fails; 5 s later the others are stopped.
	Each bool

	// ShareNetwork lets the run reach this machine's network. Simulated addresses
	// still stay inside the run.
	ShareNetwork bool

	// Fault, unless nil, injects the fault that a program names to [Inject].
	Fault func(text string) error

	// Traffic, unless nil, is called at the end for each host that sent or
	// received over RDMA. The bytes are whole packets, less management datagrams.
	Traffic func(host *sim.Host, sent, received uint64)

	// Signals go to the program or, once it has ended, to what it left running.
	Signals <-chan os.Signal

	// Watch, unless nil, sees the events of the kinds in Trace. WQEs appear when
	// the adapter reads them, and CQEs when it writes them. Watch runs under the
	// fabric's lock and must not call the simulator.
	Watch func(trace.Event)
	Trace trace.Kinds
}

// Run is cmd.Run with the simulated devices in place. It returns when the
// program and all its descendants have ended, and kills them if ctx ends first.
// As from cmd.Run, the program's failure is an [*exec.ExitError].
//
// Run needs Linux 5.19 or later on amd64 or arm64; on other systems the error
// matches [errors.ErrUnsupported]. If Linux refuses a step, the error names it.
func Run(ctx context.Context, cmd *exec.Cmd, config Config) error {
	if n := len(config.Hosts); n == 0 || n > maxHosts {
		return fmt.Errorf("a run can have from 1 to %d simulated hosts, not %d", maxHosts, n)
	}
	if config.Each { // no program runs on the login node
		config.Visible = config.Hosts[:1]
	} else if len(config.Visible) == 0 {
		config.Visible = config.Hosts
		first, last := config.Hosts[0], config.Hosts[len(config.Hosts)-1]
		for _, fewer := range [][]*sim.Host{{first, last}, {first}} {
			if countAdapters(config.Visible) > maxAdapters {
				config.Visible = fewer
			}
		}
	}
	if n := countAdapters(config.Visible); n > maxAdapters {
		return fmt.Errorf("a program can be given %d simulated adapters, and these hosts have %d", maxAdapters, n)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return run(ctx, cmd, config)
}

func countAdapters(hosts []*sim.Host) int {
	adapters := map[*sim.Host]bool{}
	for _, h := range hosts {
		for _, a := range h.Adapters() {
			adapters[a] = true
		}
	}
	return len(adapters)
}

// On is for a program inside a run. It runs another on the host with that name,
// address or rank, and gives it this process's environment, working directory,
// umask, inherited descriptors and signals. The status is a shell's: the program's
// own, or 128 plus the signal that killed it. A program that cannot be executed
// gives an [*exec.Error].
func On(host, program string, args ...string) (status int, err error) {
	return on(host, append([]string{program}, args...))
}

// Inject is for a program inside a run. It hands a text to the run's
// [Config.Fault], and returns when the hosts show the fault.
func Inject(fault string) error { return inject(fault) }
