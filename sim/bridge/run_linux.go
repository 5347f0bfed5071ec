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

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

func run(ctx context.Context, cmd *exec.Cmd, config Config) error {
	if size := os.Getpagesize(); size != memory.PageSize {
		return fmt.Errorf("running programs on the simulator needs pages of %d bytes, and this kernel's have %d: %w",
			memory.PageSize, size, errors.ErrUnsupported)
	}
	k, err := newCluster(config)
	if err != nil {
		return err
	}

	runtime.LockOSThread() // the child dies with the thread that started it
	defer runtime.UnlockOSThread()
	c, err := launch(cmd, k.environment(cmd.Environ()))
	if err != nil {
		return err
	}
	defer c.close()
	defer k.close()
	if err := k.start(c); err != nil {
		c.abort()
		return err
	}
	defer k.reportTraffic()
	return supervise(ctx, k, c)
}

// supervise serves the child and passes signals on, until all its processes have ended.
func supervise(ctx context.Context, k *cluster, c *child) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var exit, stopped error
	var helpers sync.WaitGroup
	signals, ended := k.Signals, make(chan struct{})
	helpers.Go(func() {
		exit = c.cmd.Wait()
		c.reaped.Store(true)
	})
	helpers.Go(func() { k.serveControl(ended) })
	helpers.Go(func() {
		if err := k.followLinks(ended); err != nil {
			fail(err)
		}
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
	go func() { served <- k.server.serve() }()
	err := <-served
	if err != nil {
		c.stopKeeper()
		c.killAll()
	}
	close(ended)
	helpers.Wait()
	return cmp.Or(err, stopped, exit)
}
