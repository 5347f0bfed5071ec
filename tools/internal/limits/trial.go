package limits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// trial is one run of one test.
type trial struct {
	ctx context.Context
	dev *uverbs.Device
	guard
	result
	env      *cli.Env
	title    string
	progress *cli.Progress
	objects  []io.Closer
	lost     error // the device has failed, which is no limit
}

func (o *options) runTest(ctx context.Context, env *cli.Env, test test) (_ *result, device string, err error) {
	runtime.GC() // so that the last test's memory is this one's
	dev, err := uverbs.Open(env.Host, o.device)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = cmp.Or(err, dev.Close()) }()
	if err := dev.Info().Err; err != nil {
		return nil, "", fmt.Errorf("%s cannot be tested: %w", dev.Name(), err)
	}
	t := &trial{ctx: ctx, dev: dev, env: env, title: test.title, guard: guard{host: env.Host, budget: o.budget}}
	t.Name, t.Failures = test.name, []failure{}
	err = test.run(t)
	if err = cmp.Or(t.lost, err, ctx.Err()); err != nil {
		err = fmt.Errorf("%s testing: %w", test.title, err)
	}
	if t.progress != nil {
		t.progress.Done()
	}
	return new(t.result), dev.Name(), err
}

// expect records the device's maximum, and starts the progress bar.
func (t *trial) expect(advertised int, each byteSize) {
	t.Advertised = advertised
	t.progress = t.env.Progress(t.title, int(min(uint64(advertised), uint64(t.budget/each))))
}

// repeat makes a call until it has failed that many times in all, or the guard
// forbids it. Each success takes the memory that cost gave beforehand. It
// returns what stopped the first call that did not succeed.
func (t *trial) repeat(name string, failures int, cost func() byteSize, call func() error) (first *limit) {
	for failures > 0 && t.ctx.Err() == nil && t.lost == nil {
		more := cost()
		if stop := t.admit(more); stop != nil {
			return cmp.Or(first, stop)
		}
		t.used += more // before the call, which may itself repeat others
		if err := call(); err != nil {
			t.used -= more
			t.fail(name, err)
			first = cmp.Or(first, limitBehind(err))
			failures--
		}
	}
	return first
}

func (t *trial) fail(call string, err error) {
	t.fold(call, err)
	if errors.Is(err, uverbs.ErrDeviceFailed) {
		t.lost = err
	}
}

// fill creates objects of one size and keeps them, as the original does.
func (t *trial) fill(name string, each byteSize, create func() (io.Closer, error)) {
	t.stoppedBy(t.repeat(name, creationFailures, func() byteSize { return each }, func() error {
		object, err := create()
		if err == nil {
			t.objects = append(t.objects, object)
			t.Count++
			t.progress.Set(t.Count)
		}
		return err
	}))
}

// free closes the objects, and returns how long that took.
func (t *trial) free() (time.Duration, error) {
	start := time.Now()
	for _, object := range slices.Backward(t.objects) {
		if err := object.Close(); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}
