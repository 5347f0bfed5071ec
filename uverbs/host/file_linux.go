package host

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// linuxFile is a non-blocking descriptor. Calls go straight to the kernel and
// allocate nothing; only Wait and Close involve Go's poller.
type linuxFile struct {
	BaseFile
	fd     int
	polled *os.File      // owns fd
	turn   chan struct{} // held by the one waiter that is in the poller
	poller syscall.RawConn

	// These belong to whoever has the turn.
	watched      <-chan struct{}
	stopWatching func() bool
	interrupted  chan struct{}

	mu     sync.RWMutex // read-held around each call, so that fd is not reused under it
	closed bool
}

func (local) Open(path string) (File, error) {
	if path == cmNode {
		return openCM(path)
	}
	return openFile(path)
}

func openFile(path string) (File, error) {
	fd, err := uninterrupted(func() (int, error) {
		return unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return newFile(fd, path)
}

func newFile(fd int, name string) (File, error) {
	// os.NewFile offers only a non-blocking descriptor to the poller.
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, &fs.PathError{Op: "fcntl", Path: name, Err: err}
	}
	f := &linuxFile{fd: fd, polled: os.NewFile(uintptr(fd), name), turn: make(chan struct{}, 1)}
	f.poller, _ = f.polled.SyscallConn() // fails only for a nil file
	return f, nil
}

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != unix.EINTR { //nolint:errorlint // a bare errno, on the data path
			return max(n, 0), err
		}
	}
}

// call makes a system call on the descriptor, unless it is closed.
func (f *linuxFile) call(syscall func() (int, error)) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.closed {
		return 0, fs.ErrClosed
	}
	return uninterrupted(syscall)
}

func (f *linuxFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	_, err := f.call(func() (int, error) {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(f.fd), uintptr(request), uintptr(unsafe.Pointer(unsafe.SliceData(arg))))
		if errno != 0 {
			return 0, errno
		}
		return 0, nil
	})
	runtime.KeepAlive(lent)
	return err
}

func (f *linuxFile) Write(p []byte, lent ...[]byte) (int, error) {
	n, err := f.call(func() (int, error) { return unix.Write(f.fd, p) })
	runtime.KeepAlive(lent)
	return n, err
}

func (f *linuxFile) Read(p []byte) (int, error) {
	return f.call(func() (int, error) { return unix.Read(f.fd, p) })
}

// Wait lets one waiter at a time into the poller, which has one deadline for
// the file. The others queue, and look for themselves when their turn comes.
func (f *linuxFile) Wait(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}

	f.watch(ctx)
	err := f.poller.Read(readable)
	if err == nil {
		return nil
	}
	f.unwatch()
	// The poller has its own errors for a closed file and for a deadline.
	_, err = f.call(func() (int, error) { return 0, cmp.Or(ctx.Err(), err) })
	return err
}

// watch has the end of ctx interrupt the poller. That stays so until a waiter
// brings another context, so that waiting again allocates nothing.
func (f *linuxFile) watch(ctx context.Context) {
	if f.watched == ctx.Done() {
		return
	}
	f.unwatch()
	if ctx.Done() == nil {
		return
	}
	interrupted := make(chan struct{})
	f.watched, f.interrupted = ctx.Done(), interrupted
	f.stopWatching = context.AfterFunc(ctx, func() {
		_ = f.polled.SetReadDeadline(time.Unix(1, 0)) // fails only where nobody is parked
		close(interrupted)
	})
}

func (f *linuxFile) unwatch() {
	if f.watched != nil && !f.stopWatching() {
		<-f.interrupted
		_ = f.polled.SetReadDeadline(time.Time{})
	}
	f.watched, f.stopWatching = nil, nil
}

// readable asks poll(2), since the poller reports only changes. A file that
// cannot be polled, such as a uverbs node, always is.
func readable(fd uintptr) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, err := uninterrupted(func() (int, error) { return unix.Poll(fds, 0) })
	return n > 0 || err != nil
}

func (f *linuxFile) FD() FD { return FD(f.fd) }

func (f *linuxFile) Adopt(fd FD) (File, error) { return newFile(int(fd), f.polled.Name()+" events") }

func (f *linuxFile) Close() error {
	f.mu.Lock()
	closed := f.closed
	f.closed = true
	f.mu.Unlock()
	if closed {
		return fs.ErrClosed
	}
	err := f.polled.Close()
	f.turn <- struct{}{} // every waiter is on its way out
	f.unwatch()
	<-f.turn
	return err
}
