//go:build amd64 || arm64

package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

func run(ctx context.Context, cmd *exec.Cmd, config Config) error {
	if size := os.Getpagesize(); size != memory.PageSize {
		return fmt.Errorf("running programs on the simulator needs pages of %d bytes, and this kernel's have %d: %w",
			memory.PageSize, size, errors.ErrUnsupported)
	}
	m, err := machine.Join(config.Hosts)
	if err != nil {
		return err
	}
	if m.Clock.Virtual() {
		return errors.New("a program runs in real time, and this fabric was made in a synctest bubble")
	}

	runtime.LockOSThread() // the child dies with the thread that started it
	defer runtime.UnlockOSThread()
	c, err := launch(cmd)
	if err != nil {
		return err
	}
	defer c.close()
	s := newServer(m, c, config)
	defer s.close()
	if err = s.view.err; err == nil {
		err = c.execute()
	}
	if err != nil {
		c.abort()
		return err
	}
	return supervise(ctx, s, c, config.Signals)
}

func newServer(m *machine.Machine, c *child, config Config) *server {
	s := &server{
		Machine: m, child: c, view: &view{Machine: m, child: c},
		byInode: map[inode]*file{}, processes: map[int]*process{}, threads: map[int32]*process{},
	}
	m.Clock.Lock()
	defer m.Clock.Unlock()
	s.tracer = newTracer(m, config)
	for _, device := range m.Kernel.Devices {
		device.WatchPorts(func(*fabric.Port, fabric.Change) { s.view.stale = true })
		device.Health().Watch(func(fabric.Condition) { s.view.stale = true })
	}
	s.view.render()
	return s
}

// supervise serves the child and passes signals on, until all its processes have ended.
func supervise(ctx context.Context, s *server, c *child, signals <-chan os.Signal) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var exit, stopped error
	var helpers sync.WaitGroup
	ended := make(chan struct{})
	helpers.Go(func() {
		exit = c.cmd.Wait()
		c.reaped.Store(true)
	})
	helpers.Go(func() {
		for {
			select {
			case <-ended:
				return
			case signal, open := <-signals:
				if !open {
					signals = nil
				} else if errors.Is(c.cmd.Process.Signal(signal), os.ErrProcessDone) {
					c.signalAll(signal)
				}
			case <-ctx.Done():
				stopped = context.Cause(ctx)
				c.signalAll(os.Kill)
				time.Sleep(sweepInterval) // and again, for what was forked meanwhile
			}
		}
	})
	served := make(chan error)
	go func() { served <- s.serve() }() // on a thread that is not locked, which wakes more cheaply
	err := <-served
	if err != nil {
		fail(err)
		c.awaitEnd()
	}
	close(ended)
	helpers.Wait()
	return cmp.Or(err, stopped, exit)
}
