package umad

import (
	"cmp"
	"context"
	"errors"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// SMPs have no flow control, so a switch drops those that it has no room for.
const defaultWindow = 8

// Batch keeps many requests in flight from one goroutine. Each request's done
// function runs inside [Batch.Run], in the order that they were added, and may
// add more. So the outcome does not depend on which answer came first.
type Batch struct {
	Port   *Port
	Window int // the most requests in flight; by default 8

	jobs    []*job // the first started of them have been sent
	started int
}

type job struct {
	to        Target
	method    mad.Method
	attribute mad.Attribute
	modifier  uint32
	done      func(error)

	call *Call
	err  error
}

// Get adds a [Port.Get]. The batch owns a until it calls done.
func (b *Batch) Get(from Target, a mad.Attribute, modifier uint32, done func(error)) {
	b.jobs = append(b.jobs, &job{to: from, method: mad.Get, attribute: a, modifier: modifier, done: done})
}

// Set adds a [Port.Set]. The batch owns a until it calls done.
func (b *Batch) Set(to Target, a mad.Attribute, modifier uint32, done func(error)) {
	b.jobs = append(b.jobs, &job{to: to, method: mad.Set, attribute: a, modifier: modifier, done: done})
}

// Run returns when no request is left. It fails only if ctx ends or with
// [ErrDeviceFailed], and then drops the remaining requests without calling their
// done functions.
func (b *Batch) Run(ctx context.Context) error {
	defer b.drop()
	for len(b.jobs) > 0 && ctx.Err() == nil {
		for ; b.started < min(len(b.jobs), max(cmp.Or(b.Window, defaultWindow), 1)); b.started++ {
			j := b.jobs[b.started]
			j.call, j.err = b.Port.start(ctx, j.to, j.method, j.attribute, j.modifier)
		}
		j := b.jobs[0]
		b.jobs[0] = nil
		b.jobs, b.started = b.jobs[1:], b.started-1
		if j.err == nil {
			j.err = j.call.waitFor(ctx, j.attribute)
		}
		if errors.Is(j.err, ErrDeviceFailed) {
			return j.err
		}
		if ctx.Err() == nil {
			j.done(j.err)
		}
	}
	return context.Cause(ctx)
}

func (b *Batch) drop() {
	for _, j := range b.jobs[:b.started] {
		if j.call != nil {
			j.call.agent.take(j.call.request.TID())
		}
	}
	b.jobs, b.started = nil, 0
}
