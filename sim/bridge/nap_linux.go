//go:build amd64 || arm64

package bridge

import (
	"errors"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A store to a UAR wakes nobody, so the server naps between looks. It must nap
// and not spin, because the program that it has just answered may need its core.
const (
	// napFraction makes a nap this fraction of the time since anything happened.
	napFraction = 8
	shortestNap = 20 * time.Microsecond
	longestNap  = 125 * time.Millisecond

	// briefNap is the longest for which the server keeps its place in Go's scheduler.
	briefNap = 200 * time.Microsecond

	shortestSlice = 100 * time.Microsecond // that Linux allows
)

func napAfter(idle time.Duration) time.Duration {
	return min(max(idle/napFraction, shortestNap), longestNap)
}

// napper naps on whichever thread the server is. A locked thread would be worse: every
// 10 ms Go would hand it over by way of another, which waits behind a program that spins.
type napper struct {
	hasSpareProcessor bool
	thread            int // the last that was made prompt
}

func newNapper() *napper { return &napper{hasSpareProcessor: runtime.GOMAXPROCS(0) > 1} }

// makePrompt has the calling thread wake on time. A refusal only makes the server slower.
func makePrompt() {
	// Linux would add 50 µs to each nap.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	// From Linux 6.12, a waking thread goes ahead of one that has longer slices.
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		attr.Runtime = uint64(shortestSlice)
		_ = unix.SchedSetAttr(0, attr, 0)
	}
}

// nap is ppoll. Go is not told of a brief one: it would wake two more threads to
// take over the processor, which costs more than the nap.
func (n *napper) nap(fds []unix.PollFd, limit time.Duration) (err error) {
	if thread := unix.Gettid(); thread != n.thread {
		n.thread = thread
		makePrompt()
	}
	timeout := unix.NsecToTimespec(int64(limit))
	if !n.hasSpareProcessor {
		runtime.Gosched() // or no other goroutine would run
	}
	if limit > briefNap {
		_, err = unix.Ppoll(fds, &timeout, nil)
	} else if _, _, errno := unix.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0); errno != 0 {
		err = errno
	}
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}
