package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// Pinned is memory that counts against a process's memlock limit, and that a
// card may use, until Release: Linux's struct ib_umem. A command that fails
// releases what it pinned.
type Pinned struct {
	memory.Region // nil after Charge
	process       *Process
	bytes         uint64
}

// Release gives the pages back. A second call, or one on nil, does nothing.
func (p *Pinned) Release() {
	if p != nil && p.bytes > 0 {
		p.process.pinned -= p.bytes
		p.bytes = 0
	}
}

// PageSize returns that of the caller's machine.
func (c *Command) PageSize() uint64 { return c.file.device.Identity.PageSize }

// Charge counts a range against the limit, even if its pages are pinned
// already. The errnos are those of Linux's ib_umem_get.
func (c *Command) Charge(address, length uint64) *Pinned {
	p := &Pinned{process: c.Process}
	pages := memory.Pages(memory.Address(address), length, c.PageSize())
	c.Require(pages > 0 && pages < 1<<32, syscall.EINVAL)
	c.Require(c.Process.Memlock > 0, syscall.EPERM)
	c.Require(c.Process.pinned+pages*c.PageSize() <= c.Process.Memlock, syscall.ENOMEM)
	if !c.Failed() {
		p.bytes = pages * c.PageSize()
		c.Process.pinned += p.bytes
		c.pinned = append(c.pinned, p)
	}
	return p
}

// Reach gives a card access to a range that is charged already.
func (c *Command) Reach(address, length uint64, writable bool) memory.Region {
	if c.Failed() {
		return nil
	}
	region, err := c.Memory.Pin(memory.Address(address), length, writable)
	c.Fail(err)
	return region
}

// Pin charges for a range and gives a card access to it.
func (c *Command) Pin(address, length uint64, writable bool) *Pinned {
	p := c.Charge(address, length)
	p.Region = c.Reach(address, length, writable)
	return p
}

// keepPinned follows a change to an object that a later failure cannot undo.
func (c *Command) keepPinned() {
	if !c.Failed() {
		c.pinned = nil
	}
}
