//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
)

const (
	// A store to a UAR wakes nobody, so the server naps between looks, for this
	// fraction of the time since anything happened.
	napFraction = 8
	shortestNap = 20 * time.Microsecond
	longestNap  = 125 * time.Millisecond

	// sweepInterval is how often, at most, it looks for closed contexts and signals.
	sweepInterval = 10 * time.Millisecond
)

// server answers the calls of one run, and drives the fabric meanwhile. Its
// state is under the fabric's lock.
type server struct {
	*machine.Machine
	child  *child
	view   *view
	tracer *tracer

	files     []*file
	byInode   map[inode]*file
	processes map[int]*process
	threads   map[int32]*process

	current *call
	parked  []parkedCall
	polled  []unix.PollFd // the listener, and then one for each of files
	swept   time.Time
}

// parkedCall is a call that blocks: a read of an empty file, or an open of issm.
type parkedCall struct {
	*call
	file *file // nil for an open
}

// serve returns when the last process under the filter has ended.
func (s *server) serve() error {
	for active, nap := time.Now(), time.Duration(0); ; {
		if err := s.wait(nap); err != nil {
			return err
		}
		if s.polled[0].Revents == unix.POLLHUP || s.child.onlyZombies() {
			return nil
		}
		busy, more, err := s.turn()
		if err != nil {
			return err
		}
		if busy {
			active = time.Now()
		}
		nap = min(max(time.Since(active)/napFraction, shortestNap), longestNap)
		if more {
			nap = 0
		}
	}
}

// wait sleeps until there is a call or a pipe is closed.
func (s *server) wait(limit time.Duration) error {
	s.polled = append(s.polled[:0], unix.PollFd{Fd: int32(s.child.listener), Events: unix.POLLIN})
	for _, f := range s.files {
		s.polled = append(s.polled, unix.PollFd{Fd: int32(f.kept)})
	}
	timeout := unix.NsecToTimespec(int64(limit))
	if _, err := unix.Ppoll(s.polled, &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("wait for system calls: %w", err)
	}
	return nil
}

// turn does what is to be done. It reports whether the program did anything,
// and whether the fabric has more to do at once.
func (s *server) turn() (busy, more bool, err error) {
	s.Clock.Lock()
	defer s.Clock.Unlock()
	if s.Clock.Closed() {
		return false, false, errors.New("the fabric was closed while the program ran")
	}
	var next *call
	if s.polled[0].Revents&unix.POLLIN != 0 {
		if c, err := receive(s.child.listener); err == nil {
			next = c
		}
	}
	// A doorbell that was rung before a call or a close takes effect before it.
	busy = s.pollDoorbells()
	s.Clock.Drive()
	s.releaseClosed()
	if next != nil {
		s.attempt(next)
	}
	more = s.Clock.Drive()
	resumed := s.resume()
	return busy || resumed || more || next != nil, more, s.view.update()
}

func (s *server) pollDoorbells() (rung bool) {
	for _, f := range s.files {
		for _, page := range f.doorbells {
			rung = page.Poll() || rung
		}
	}
	for _, device := range s.Kernel.Devices {
		device.Ops.PollFlushing()
	}
	return rung
}

func (s *server) releaseClosed() {
	sweep := time.Since(s.swept) >= sweepInterval
	results := s.polled[1:]
	s.release(func(f *file) bool {
		hungUp := results[0].Revents != 0
		results = results[1:]
		return hungUp || sweep && f.unlocked()
	})
	if !sweep {
		return
	}
	s.swept = time.Now()
	s.forgetProcesses()
	s.parked = slices.DeleteFunc(s.parked, func(p parkedCall) bool {
		if p.signalled() {
			p.answer(0, errRestart)
			return true
		}
		return p.abandoned()
	})
}

// attempt answers a call or parks it, and reports whether it was answered.
func (s *server) attempt(c *call) bool {
	f, result, err := s.dispatch(c)
	if errors.Is(err, errWouldBlock) {
		s.parked = append(s.parked, parkedCall{c, f})
		return false
	}
	_ = s.view.update() // before the program can look; turn reports a failure
	c.answer(result, err)
	return true
}

// resume tries the parked calls that may no longer block, oldest first.
func (s *server) resume() (answered bool) {
	waiting := s.parked
	s.parked = nil
	for _, p := range waiting {
		switch {
		case p.file != nil && !p.file.Readiness().Readable():
			s.parked = append(s.parked, p)
		case !p.abandoned():
			answered = s.attempt(p.call) || answered
		}
	}
	return answered
}

func (s *server) close() {
	s.Clock.Lock()
	defer s.Clock.Unlock()
	s.release(func(*file) bool { return true })
	s.tracer.stop()
	for _, p := range s.processes {
		p.close()
	}
}
