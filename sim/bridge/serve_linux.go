//go:build amd64 || arm64

package bridge

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
)

// sweepInterval is how often, at most, the server looks for closed contexts and signals.
const sweepInterval = 10 * time.Millisecond

// server answers the calls of one run, and drives the fabric meanwhile. Its
// state is under the fabric's lock, except that it alone changes listeners and files.
type server struct {
	clock   *clock.Clock
	config  Config
	child   *child
	sharing *sharing // nil unless the machine's network is shared

	systems     []*system
	outdated    []*system
	countersDue time.Time
	viewFailure error

	listeners []listener
	arrivals  []listener
	arrived   int // an eventfd

	files     []*file
	byInode   map[inode]*file
	processes map[int]*process
	threads   map[int32]*process

	dma     dma
	current *call
	calls   []*call
	parked  []parkedCall
	polled  []unix.PollFd // arrived, and then one for each of listeners and files
	swept   time.Time
}

// listener brings the calls of one program and its descendants.
type listener struct {
	fd     int
	system *system
}

func newServer(c *clock.Clock, started *child, config Config) (*server, error) {
	arrived, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, refused("create an eventfd", err)
	}
	return &server{
		clock: c, config: config, child: started, arrived: arrived,
		byInode: map[inode]*file{}, processes: map[int]*process{}, threads: map[int32]*process{},
	}, nil
}

// addListener takes over a descriptor. The program that is to start finds fresh counters.
func (s *server) addListener(fd int, on *system) {
	s.clock.Lock()
	defer s.clock.Unlock()
	s.viewFailure = cmp.Or(s.viewFailure, on.renderCounters())
	s.arrivals = append(s.arrivals, listener{fd, on})
	_, _ = unix.Write(s.arrived, binary.NativeEndian.AppendUint64(nil, 1))
}

// parkedCall is a call that blocks: a read of an empty file, or an open of issm.
type parkedCall struct {
	*call
	file *file // nil for an open
}

// serve returns when the last process under a filter has ended.
func (s *server) serve() error {
	napper := newNapper()
	for active, limit := time.Now(), time.Duration(0); ; {
		if err := napper.nap(s.wanted(), limit); err != nil {
			return fmt.Errorf("wait for system calls: %w", err)
		}
		busy, more, err := s.turn()
		if err != nil || len(s.listeners) == 0 || s.child.reaped.Load() && s.child.onlyZombies() {
			return err
		}
		if busy {
			active = time.Now()
		}
		limit = napAfter(time.Since(active))
		if more {
			limit = 0
		}
	}
}

// wanted returns what ends a nap: a new listener, a call, or the closing of a pipe.
func (s *server) wanted() []unix.PollFd {
	s.polled = append(s.polled[:0], unix.PollFd{Fd: int32(s.arrived), Events: unix.POLLIN})
	for _, l := range s.listeners {
		s.polled = append(s.polled, unix.PollFd{Fd: int32(l.fd), Events: unix.POLLIN})
	}
	for _, f := range s.files {
		s.polled = append(s.polled, unix.PollFd{Fd: int32(f.kept)})
	}
	return s.polled
}

// turn does what is to be done. It reports whether the program did anything,
// and whether the fabric has more to do at once.
func (s *server) turn() (busy, more bool, err error) {
	s.clock.Lock()
	defer s.clock.Unlock()
	if s.clock.Closed() {
		return false, false, errors.New("the fabric was closed while the program ran")
	}
	fileResults := s.polled[1+len(s.listeners):]
	s.listen()
	// A doorbell that was rung before a call or a close takes effect before it.
	busy = s.pollDoorbells()
	s.dma.during(s.clock.Drive)
	s.releaseClosed(fileResults)
	for _, c := range s.calls {
		s.attempt(c)
	}
	if busy { // a program on another core has often answered by now, which saves a nap
		s.pollDoorbells()
	}
	more = s.dma.during(s.clock.Drive)
	resumed := s.resume()
	return busy || resumed || more || len(s.calls) > 0, more, s.updateViews()
}

// listen takes a call from each listener that has one. It closes those whose
// last process has ended, and admits the new ones.
func (s *server) listen() {
	s.calls = s.calls[:0]
	open := s.listeners[:0]
	for i, l := range s.listeners {
		events := s.polled[1+i].Revents
		if events == unix.POLLHUP {
			s.parked = slices.DeleteFunc(s.parked, func(p parkedCall) bool { return p.listener == l.fd && p.abandoned() })
			_ = unix.Close(l.fd)
			continue
		}
		open = append(open, l)
		if events&unix.POLLIN == 0 {
			continue
		}
		if c, err := receive(l); err == nil {
			s.calls = append(s.calls, c)
		}
	}
	s.listeners = open
	if len(s.arrivals) > 0 {
		_, _ = unix.Read(s.arrived, make([]byte, 8))
		s.listeners, s.arrivals = append(s.listeners, s.arrivals...), nil
	}
}

func (s *server) pollDoorbells() (rung bool) {
	for _, f := range s.files {
		for _, page := range f.doorbells {
			rung = page.Poll() || rung
		}
		if device := kernel.DeviceOf(f.File); device != nil {
			device.Ops.PollFlushing()
		}
	}
	return rung
}

func (s *server) releaseClosed(results []unix.PollFd) {
	sweep := time.Since(s.swept) >= sweepInterval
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
	_ = s.updateViews() // before the program can look; turn reports a failure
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
	s.clock.Lock()
	defer s.clock.Unlock()
	s.release(func(*file) bool { return true })
	for _, p := range s.parked {
		p.forget()
	}
	for _, each := range s.systems {
		each.tracer.stop()
		closeAll([]int{each.nodeDir, each.sysDir})
	}
	for _, l := range slices.Concat(s.listeners, s.arrivals) {
		_ = unix.Close(l.fd)
	}
	_ = unix.Close(s.arrived)
	for _, p := range s.processes {
		p.close()
	}
}
