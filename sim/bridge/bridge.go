// Package bridge runs unmodified RDMA programs on a simulated fabric, on Linux.
//
// The program gets user and mount namespaces of its own, in which /dev and
// /sys/class show the simulated adapters. A seccomp filter hands its calls on
// those devices to this process, which passes them to the same simulated kernel
// that serves Go programs. Doorbells are found by polling shared pages, and the
// adapter reaches rings and buffers through /proc/PID/mem. None of it needs
// root, a kernel module or a preloaded library. It is not a sandbox.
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

// maxAdapters is how many adapters libibumad can list.
const maxAdapters = 32

// Config describes a run.
type Config struct {
	// Hosts are of one fabric, made outside a synctest bubble. The program sees
	// all their adapters, 32 at most. Those of a single host keep their names.
	// Otherwise the selected adapters are mlx5_0, mlx5_1 and so on, and the
	// hosts' other adapters follow.
	Hosts []*sim.Host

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
	if n := len(config.Hosts); n == 0 || n > maxAdapters {
		return fmt.Errorf("a program can be given from 1 to %d simulated hosts, not %d", maxAdapters, n)
	}
	adapters := map[*sim.Host]bool{}
	for _, h := range config.Hosts {
		for _, a := range h.Adapters() {
			adapters[a] = true
		}
	}
	if len(adapters) > maxAdapters {
		return fmt.Errorf("a program can be given %d simulated adapters, and these hosts have %d", maxAdapters, len(adapters))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return run(ctx, cmd, config)
}
