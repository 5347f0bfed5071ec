package simrun

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// catchSignals returns the signals that are meant for the program.
func catchSignals() (_ <-chan os.Signal, stop func()) {
	const backlog = 16
	caught, meant := make(chan os.Signal, backlog), make(chan os.Signal, backlog)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(s) { // as under nohup, which the program then inherits
			signal.Notify(caught, s)
		}
	}
	w := startWitness()
	var passing sync.WaitGroup
	passing.Go(func() {
		defer close(meant)
		for s := range caught {
			// The terminal has sent a first Ctrl-C to the program as well. A second
			// goes on, to reach what has left the foreground.
			if (s == unix.SIGINT || s == unix.SIGQUIT) && w != nil {
				if w.saw(s) {
					w = nil
					continue
				}
				w = startWitness()
			}
			select {
			case meant <- s:
			default:
			}
		}
		if w != nil {
			_ = w.cmd.Process.Kill()
			_ = w.cmd.Wait()
		}
	})
	return meant, func() {
		signal.Stop(caught)
		close(caught)
		passing.Wait()
	}
}

// witnessName lacks the word "doorbell", so that a pkill -f of that spares it.
const witnessName = "sim-run-witness"

// witness is an idle process in doorbell's process group. Go does not say who
// sent a signal, but one that goes to the whole group also ends the witness.
type witness struct {
	cmd   *exec.Cmd
	input io.Closer
}

func init() {
	if len(os.Args) == 1 && os.Args[0] == witnessName {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
}

// startWitness returns nil if it cannot, and then every signal goes on.
func startWitness() *witness {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{witnessName}}
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	return &witness{cmd, input}
}

// saw ends the witness, and reports whether it had been sent this signal.
func (w *witness) saw(s os.Signal) bool {
	const exitOnQuit = 2 // how Go's runtime ends on SIGQUIT
	_ = w.input.Close()
	_ = w.cmd.Wait()
	status := w.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signal() == s || s == unix.SIGQUIT && status.ExitStatus() == exitOnQuit
}
