//go:build amd64 || arm64

package bridge

import (
	"errors"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// exitSignal is what a shell adds to the number of the signal that killed a program.
const exitSignal = 128

// job is a program that a client wants run on a host. The descriptors of its
// working directory and its files come with it. The client then sends signals,
// and hears the exit status.
type job struct {
	Path, Dir string
	Args, Env []string
	Umask     int
	Files     []int // the number that each file has in the program
}

// startJob puts a thread on a host and under a filter of its own, whose listener
// it returns. The thread starts the client's job, which inherits all that.
func (k *keeper) startJob(namespaces []int, clientFD int) (listener []int, err error) {
	client, err := openChannel(clientFD)
	if err != nil {
		return nil, err
	}
	confined := make(chan struct{})
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		failure := enter(namespaces)
		if failure == nil {
			var fd int
			if fd, failure = confine(k.ShareNetwork); failure == nil {
				listener = []int{fd}
			}
		}
		err = failure
		close(confined)
		pid := 0
		if failure == nil {
			pid, failure = spawn(client)
		}
		go attend(client, pid, failure)
	}()
	<-confined
	return listener, err
}

func spawn(client channel) (pid int, err error) {
	var j job
	fds, err := client.receive(&j)
	if err != nil {
		return 0, err
	}
	defer closeAll(fds)
	if len(j.Files) == 0 || len(fds) != 1+len(j.Files) || slices.Min(j.Files) < 0 || slices.Max(j.Files) >= firstFD {
		return 0, errors.New("the job's descriptors do not match its list")
	}
	changeDir(j.Dir, fds[0])
	unix.Umask(j.Umask) // of this thread alone, like the directory
	const closed = ^uintptr(0)
	files := slices.Repeat([]uintptr{closed}, slices.Max(j.Files)+1)
	for i, number := range j.Files {
		files[number] = uintptr(fds[1+i])
	}
	pid, err = syscall.ForkExec(j.Path, j.Args, &syscall.ProcAttr{Env: j.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	return pid, refused(stepExecute, err)
}

// attend passes signals to a job until it ends. The job dies with its client.
func attend(client channel, pid int, failure error) {
	defer client.Close()
	if failure != nil {
		client.answer(0, failure)
		return
	}
	signals, ended := make(chan unix.Signal), make(chan struct{})
	go func() {
		defer close(ended)
		// The job is not reaped yet, so that its ID is not used again while signals go to it.
		for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	}()
	go func() {
		for open := true; open; {
			signal := unix.SIGKILL
			_, err := client.receive(&signal)
			open = err == nil
			select {
			case signals <- signal:
			case <-ended:
				return
			}
		}
	}()
	for {
		select {
		case signal := <-signals:
			target := pid
			if signal == unix.SIGINT || signal == unix.SIGQUIT || signal == unix.SIGKILL {
				target = -pid // its whole group, as from a terminal
			}
			_ = unix.Kill(target, signal)
		case <-ended:
			var status unix.WaitStatus
			_, err := unix.Wait4(pid, &status, 0, nil)
			code := status.ExitStatus()
			if status.Signaled() {
				code = exitSignal + int(status.Signal())
			}
			client.answer(code, err)
			return
		}
	}
}
