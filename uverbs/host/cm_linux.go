package host

import (
	"errors"
	"io/fs"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const cmNode = nodeDir + "rdma_cm"

// cmFile is an open rdma_cm node. Linux takes its commands only from a thread
// that holds the very credentials object that opened it. Threads share one until
// Setuid or the like gives each its own, so one thread opens every such file
// and repeats the writes that another was refused.
//
// A file opened before the change is refused on every thread.
type cmFile struct{ File }

// cmOpener is that thread. It runs while any cmFile is open.
var cmOpener thread

func openCM(path string) (File, error) {
	var f cmFile
	cmOpener.hold()
	var err error
	cmOpener.run(func() { f.File, err = openFile(path) })
	if err != nil {
		cmOpener.release()
		return nil, err
	}
	return f, nil
}

func (f cmFile) Write(p []byte, lent ...[]byte) (int, error) {
	n, err := f.File.Write(p, lent...)
	if errors.Is(err, unix.EACCES) {
		cmOpener.hold() // against a Close meanwhile
		defer cmOpener.release()
		cmOpener.run(func() { n, err = f.File.Write(p, lent...) })
	}
	return n, err
}

func (f cmFile) Close() error {
	err := f.File.Close()
	if !errors.Is(err, fs.ErrClosed) {
		cmOpener.release()
	}
	return err
}

// thread runs functions on one operating system thread, while anyone holds it.
type thread struct {
	mu      sync.Mutex
	holders int
	jobs    chan func()
}

func (t *thread) hold() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holders++
	if t.holders > 1 {
		return
	}
	t.jobs = make(chan func())
	go func(jobs <-chan func()) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for job := range jobs {
			job()
		}
	}(t.jobs)
}

func (t *thread) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holders--
	if t.holders == 0 {
		close(t.jobs)
	}
}

// run may be called only by a holder.
func (t *thread) run(job func()) {
	done := make(chan struct{})
	t.jobs <- func() {
		job()
		close(done)
	}
	<-done
}
