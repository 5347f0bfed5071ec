package sim

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// file is a descriptor on a simulated host.
type file struct {
	host.BaseFile
	process *process
	opened  kernel.File
	fd      host.FD
	changed clock.Signal

	orphan   bool // a call made it, and nobody has adopted it
	closed   bool
	mappings int

	path   string
	origin kernel.Origin
}

func (f *file) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	call := f.process.enter(arg, lent)
	defer f.process.leave()
	if f.closed {
		return fs.ErrClosed
	}
	return f.opened.Ioctl(call, request, memory.AddressOf(arg))
}

func (f *file) Write(p []byte, lent ...[]byte) (int, error) {
	call := f.process.enter(p, lent)
	defer f.process.leave()
	if f.closed {
		return 0, fs.ErrClosed
	}
	return f.opened.Write(call, memory.AddressOf(p), len(p))
}

func (f *file) Read(p []byte) (int, error) {
	call := f.process.enter(p, nil)
	defer f.process.leave()
	if f.closed {
		return 0, fs.ErrClosed
	}
	return f.opened.Read(call, memory.AddressOf(p), len(p))
}

func (f *file) Wait(ctx context.Context) error {
	c := f.process.clock
	c.Lock()
	defer c.Unlock()
	if channel := kernel.ChannelOf(f.opened); channel != nil && !host.IsWatch(ctx) && !f.opened.Readiness().Readable() && channel.Sleep() {
		defer func() { channel.Wake(errors.Is(ctx.Err(), context.DeadlineExceeded)) }()
	}
	err := c.Wait(ctx, &f.changed, func() bool { return f.closed || f.opened.Readiness().Readable() })
	if f.closed {
		return fs.ErrClosed
	}
	return err
}

func (f *file) Mmap(offset uint64, length int, access host.Access) (*host.Mapping, error) {
	p := f.process
	call := p.enter(nil, nil)
	defer p.leave()
	if f.closed {
		return nil, fs.ErrClosed
	}
	mapped, err := f.opened.Mmap(call, kernel.MapRequest{Offset: offset, Length: length, Access: access})
	if err != nil {
		return nil, err
	}
	f.mappings++
	p.mappings++
	m := &mapping{file: f, doorbells: mapped.Doorbells}
	result := &host.Mapping{Bytes: mapped.Pages[:length], Release: m.release}
	if mapped.Doorbells != nil {
		result.Rung = m.rung
	}
	return result, nil
}

type mapping struct {
	file      *file
	doorbells kernel.Doorbells
	released  bool
}

func (m *mapping) rung(offset, length int, head [8]byte) {
	c := m.file.process.clock
	c.Lock()
	defer c.Unlock()
	if !m.released {
		m.doorbells.Rung(offset, length, head)
	}
}

func (m *mapping) release() error {
	p := m.file.process
	p.clock.Lock()
	defer p.clock.Unlock()
	if m.released {
		return fs.ErrClosed
	}
	m.released = true
	p.mappings--
	m.file.mappings--
	m.file.releaseIfUnused()
	return nil
}

func (f *file) FD() host.FD { return f.fd }

func (f *file) Adopt(fd host.FD) (host.File, error) {
	p := f.process
	p.clock.Lock()
	defer p.clock.Unlock()
	child := p.files[fd]
	if child == nil || !child.orphan {
		return nil, syscall.EBADF
	}
	child.orphan = false
	return child, nil
}

func (f *file) Hooks() host.Hooks {
	device := kernel.DeviceOf(f.opened)
	if device == nil {
		return host.Hooks{}
	}
	c, card := f.process.clock, kernel.Card(device.Ops)
	monitor := card.Inspect().Monitor()
	var seen uint64
	return host.Hooks{
		KeepsMemory: true,
		Idle: func() {
			c.Lock()
			defer c.Unlock()
			// A CQE since the last call may have come after the caller's poll.
			if count, completed := card.Completions(); count == seen {
				monitor.PolledNothing()
				c.Idle(completed)
			}
			seen, _ = card.Completions()
		},
		RecvPosted: func(qp ib.QPN) {
			monitor.ReceivePosted(qp)
			if card.Flushing() {
				c.Lock()
				defer c.Unlock()
				card.RecvPosted(qp)
			}
		},
	}
}

func (f *file) Close() error {
	c := f.process.clock
	c.Lock()
	defer c.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	c.Raise(&f.changed)
	f.releaseIfUnused()
	return nil
}

// releaseIfUnused follows Linux, where a mapping keeps its file open.
func (f *file) releaseIfUnused() {
	if f.closed && f.mappings == 0 {
		delete(f.process.files, f.fd)
		f.opened.Release()
	}
}
