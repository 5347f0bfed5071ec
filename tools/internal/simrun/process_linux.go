package simrun

import (
	"os"
	"os/signal"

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
	go func() {
		defer close(meant)
		typed := false
		for s := range caught {
			// The terminal has sent a first Ctrl-C to the program as well. A second
			// goes on, to reach what has left the foreground.
			if (s == unix.SIGINT || s == unix.SIGQUIT) && !typed && inForeground() {
				typed = true
				continue
			}
			select {
			case meant <- s:
			default:
			}
		}
	}()
	return meant, func() {
		signal.Stop(caught)
		close(caught)
	}
}

func inForeground() bool {
	terminal, err := unix.Open("/dev/tty", unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// inheritedFiles returns the descriptors from 3 on that this process was given,
// up to the first gap. The bridge borrows the next number, and those beyond it
// reach the program by themselves.
func inheritedFiles() []*os.File {
	var files []*os.File
	for fd := uintptr(3); ; fd++ {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files
		}
		// A copy, since an os.File closes its descriptor when it is collected.
		copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, int(fd))
		if err != nil {
			return files
		}
		files = append(files, os.NewFile(uintptr(copied), "inherited"))
	}
}
