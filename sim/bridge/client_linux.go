//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// controlSocket is where the programs of a run reach Run.
const controlSocket = runDir + "/control"

// request is what a program asks of Run: a place for a job, or else a fault.
type request struct {
	IsFault bool
	Text    string // the host or the fault
}

func dial(r request) (c channel, rank int, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: controlSocket})
	if errors.Is(err, fs.ErrNotExist) {
		return channel{}, 0, errors.New("this works only inside doorbell sim run")
	} else if err != nil {
		return channel{}, 0, err
	}
	c = channel{conn}
	if rank, _, err = c.ask(r); err != nil {
		_ = c.Close()
	}
	return c, rank, err
}

func inject(fault string) error {
	c, _, err := dial(request{IsFault: true, Text: fault})
	if err != nil {
		return err
	}
	return c.Close()
}

// remote is a place on a host for one job.
type remote struct {
	channel
	rank int
	path string
}

func reach(host string) (*remote, error) {
	c, rank, err := dial(request{Text: host})
	return &remote{channel: c, rank: rank}, err
}

// start runs a program with this process's environment, working directory and umask.
// Its descriptor numbers[i] is this process's fds[i].
func (r *remote) start(path string, argv []string, numbers, fds []int) error {
	dir, err := openWorkingDir()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	status, err := os.ReadFile("/proc/self/status") // umask(2) cannot ask without changing it
	if err != nil {
		return err
	}
	const rank = "DOORBELL_RANK="
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, rank) })
	j := job{Path: path, Args: argv, Env: append(env, fmt.Sprint(rank, r.rank)), Umask: int(procField(status, "Umask", 8)), Files: numbers}
	j.Dir, _ = os.Getwd()
	r.path = path
	return r.send(j, append([]int{dir}, fds...)...)
}

func (r *remote) signal(s os.Signal) { _ = r.send(s.(unix.Signal)) } // the job may have ended

func (r *remote) wait() (status int, err error) {
	status, _, err = r.hear()
	return status, asExecError(r.path, err)
}

// asExecError words a failure to execute a program as package exec does.
func asExecError(path string, err error) error {
	if failed, ok := errors.AsType[*stepError](err); ok && failed.Step == stepExecute {
		return &exec.Error{Name: path, Err: failed.Errno}
	}
	return err
}

// catchSignals returns the signals that a client passes on.
func catchSignals() chan os.Signal {
	const backlog = 16
	caught := make(chan os.Signal, backlog)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
}

// passedFDs returns the descriptors from first on that a job inherits.
func passedFDs(first int) []int {
	return slices.DeleteFunc(inheritedFDs(first), func(fd int) bool { return fd >= firstFD })
}

func on(host string, argv []string) (int, error) { return runRemotely(host, argv, passedFDs(0)) }

func runRemotely(host string, argv []string, fds []int) (status int, err error) {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return 0, err
	}
	r, err := reach(host)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	signals := catchSignals()
	defer close(signals)
	defer signal.Stop(signals)
	if err := r.start(path, argv, fds, fds); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			r.signal(s)
		}
	}()
	return r.wait()
}
