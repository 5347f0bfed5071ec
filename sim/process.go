package sim

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// process is this Go program as one host's kernel sees it: the kernel's front
// end for calls that arrive through [host.File].
type process struct {
	kernel.Process
	clock    *clock.Clock
	files    map[host.FD]*file // until they are released
	lastFD   host.FD
	mappings uint64

	// These are of the call in progress.
	lent   memory.Lent
	origin kernel.Origin
	caller func() kernel.Origin // finds origin, which only a call that creates something pays for
}

func (p *process) init(c *clock.Clock, memlock uint64) {
	const stderr = 2
	*p = process{Process: kernel.Process{FrontEnd: p, Memlock: memlock}, clock: c, lastFD: stderr}
	p.caller = func() kernel.Origin {
		if p.origin == nil {
			p.origin = callers()
		}
		return p.origin
	}
}

// install never uses a number again, so a stale descriptor is always EBADF.
func (p *process) install(opened kernel.File) *file {
	if p.files == nil {
		p.files = map[host.FD]*file{}
	}
	p.lastFD++
	f := &file{process: p, opened: opened, fd: p.lastFD}
	f.changed.Background, f.changed.Latency = opened.Readiness().Background, opened.Readiness().Latency
	opened.Readiness().Changed = func() { p.clock.Raise(&f.changed) }
	p.files[f.fd] = f
	return f
}

// Install implements [kernel.FrontEnd].
func (p *process) Install(opened kernel.File) (host.FD, error) {
	f := p.install(opened)
	f.path, f.origin, f.orphan = "event file", p.caller(), true
	if kernel.ChannelOf(opened) != nil {
		f.path = "completion channel"
	}
	return f.fd, nil
}

// Lookup implements [kernel.FrontEnd].
func (p *process) Lookup(fd host.FD) kernel.File {
	if f := p.files[fd]; f != nil && !f.closed {
		return f.opened
	}
	return nil
}

// Pages implements [kernel.FrontEnd]. Each mapping gets memory of its own, since
// the adapter is told of doorbells and never reads it.
func (*process) Pages(_ kernel.File, _ uint64, length int) ([]byte, error) {
	return make([]byte, length), nil
}

// enter starts a system call that may touch the given slices and no others.
func (p *process) enter(arg []byte, lent [][]byte) kernel.Call {
	p.clock.Lock()
	p.lent = append(append(p.lent, arg), lent...)
	return kernel.Call{Process: &p.Process, Memory: &p.lent, Caller: p.caller}
}

func (p *process) leave() {
	clear(p.lent)
	p.lent, p.origin = p.lent[:0], nil
	p.clock.Unlock()
}
