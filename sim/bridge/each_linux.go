//go:build amd64 || arm64

package bridge

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// grace is how long the other copies get after a failure, to report what they
	// see of it. They get as long again between SIGTERM and SIGKILL.
	grace = 5 * time.Second
	// longestLine is where a line of output is broken.
	longestLine = 1 << 20

	exitCannotExecute, exitNotFound = 126, 127
)

// launcher runs one copy of a program on every host.
type launcher struct {
	hosts   []string
	remotes []*remote

	writing sync.Mutex // so that lines stay whole
	copying sync.WaitGroup
}

type ending struct {
	rank, status int
	err          error
}

// runEach returns the status of the first copy that fails.
func runEach(hosts []string, path string, argv []string, keeper int) (status int) {
	l := &launcher{hosts: hosts, remotes: make([]*remote, len(hosts))}
	run, err := ownMembers(keeper)
	if err == nil {
		err = l.reachAll()
	}
	signals, endings := catchSignals(), make(chan ending)
	inherited := passedFDs(3)
	for rank := 0; rank < len(hosts) && err == nil; rank++ {
		err = l.start(rank, path, argv, inherited, endings)
	}
	if err != nil {
		l.notef("%v", err)
		return 1
	}
	copied := make(chan struct{})
	go func() {
		l.copying.Wait()
		close(copied)
	}()

	var overdue <-chan time.Time
	stop := unix.SIGTERM
	for running := len(hosts); running > 0 || copied != nil; {
		select {
		case <-copied:
			copied = nil
		case e := <-endings:
			running--
			if code := l.judge(e); code != 0 && status == 0 {
				status, overdue = code, time.After(grace)
			}
		case s := <-signals:
			for _, r := range l.remotes {
				r.signal(s)
			}
			if running == 0 {
				run.signalAll(s)
			}
		case <-overdue:
			if stop == unix.SIGTERM {
				l.notef("stopping what still runs, %v after the first failure", grace)
			}
			run.signalAll(stop)
			stop, overdue = unix.SIGKILL, time.After(grace)
		}
	}
	return status
}

// reachAll has every host up before any copy starts.
func (l *launcher) reachAll() error {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	for rank, host := range l.hosts {
		group.Go(func() (err error) {
			l.remotes[rank], err = reach(host)
			return err
		})
	}
	return group.Wait()
}

// start gives standard input to the first copy alone, as mpirun does.
func (l *launcher) start(rank int, path string, argv []string, inherited []int, endings chan<- ending) error {
	fds := []int{0}
	if rank > 0 {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer null.Close()
		fds[0] = int(null.Fd())
	}
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		reader, writer, err := os.Pipe()
		if err != nil {
			return err
		}
		defer writer.Close()
		fds = append(fds, int(writer.Fd()))
		l.copying.Go(func() { l.copyLines(stream, reader, l.hosts[rank]+": ") })
	}
	r := l.remotes[rank]
	if err := r.start(path, argv, append([]int{0, 1, 2}, inherited...), append(fds, inherited...)); err != nil {
		return err
	}
	go func() {
		status, err := r.wait()
		endings <- ending{rank, status, err}
	}()
	return nil
}

func (l *launcher) copyLines(to io.Writer, from io.ReadCloser, prefix string) {
	defer from.Close()
	lines, line := bufio.NewReader(from), []byte(prefix)
	for {
		piece, err := lines.ReadSlice('\n')
		line = append(line, piece...)
		unfinished := errors.Is(err, bufio.ErrBufferFull)
		if unfinished && len(line) < longestLine {
			continue
		}
		if len(line) > len(prefix) {
			l.write(to, append(bytes.TrimSuffix(line, []byte("\n")), '\n'))
		}
		if err != nil && !unfinished {
			return
		}
		line = line[:len(prefix)]
	}
}

func (l *launcher) write(to io.Writer, line []byte) {
	l.writing.Lock()
	if _, err := to.Write(line); err != nil { // the output is lost, so the run has failed
		fmt.Fprintln(os.Stderr, "doorbell sim run:", err)
		os.Exit(1)
	}
	l.writing.Unlock()
}

func (l *launcher) notef(format string, args ...any) {
	l.write(os.Stderr, fmt.Appendf(nil, "doorbell sim run: "+format+"\n", args...))
}

// judge reports a copy that has failed, and returns its status.
func (l *launcher) judge(e ending) int {
	_, unusable := errors.AsType[*exec.Error](e.err)
	switch {
	case e.err == nil && e.status == 0:
		return 0
	case e.err == nil:
		l.notef("the program on %s ended with status %d", l.hosts[e.rank], e.status)
		return e.status
	}
	l.notef("on %s: %v", l.hosts[e.rank], e.err)
	switch {
	case unusable && errors.Is(e.err, fs.ErrNotExist):
		return exitNotFound
	case unusable:
		return exitCannotExecute
	}
	return 1
}
