package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

const (
	ringAlignment = 64
	recordSize    = 8 // two words
)

// charge is pages that count against a process's memlock limit.
type charge struct {
	process *Process
	bytes   uint64
}

func (ch charge) release() {
	if ch.process != nil {
		ch.process.pinned -= ch.bytes
	}
}

// pinned is memory that the adapter may use until it is released.
type pinned struct {
	memory.Region
	charge
}

func (c *command) pageSize() uint64 { return uint64(c.file.device.Adapter.Profile.PageSize) }

// charge counts a range against the limit, even if its pages are pinned already.
func (c *command) charge(address memory.Address, length uint64) charge {
	p, pages := c.Process, memory.Pages(address, length, c.pageSize())
	c.require(pages > 0 && pages < 1<<32, syscall.EINVAL)
	c.require(p.Memlock > 0, syscall.EPERM)
	c.require(p.pinned+pages*c.pageSize() <= p.Memlock, syscall.ENOMEM)
	if c.failed() {
		return charge{}
	}
	p.pinned += pages * c.pageSize()
	return charge{p, pages * c.pageSize()}
}

func (c *command) reach(address memory.Address, length uint64, writable bool) memory.Region {
	if c.failed() {
		return nil
	}
	region, err := c.Memory.Pin(address, length, writable)
	c.fail(err)
	return region
}

// pin must be followed by release, whether or not the command has failed.
func (c *command) pin(address, length uint64, writable bool) pinned {
	ch := c.charge(memory.Address(address), length)
	return pinned{c.reach(memory.Address(address), length, writable), ch}
}

func (c *command) pinRing(address, length uint64, writable bool) pinned {
	ring := c.pin(address, length, writable)
	c.require(address%ringAlignment == 0, syscall.EINVAL)
	return ring
}

// checkCQRing refuses a ring that starts inside a large page, as Linux did
// until commit 4fbc3a52cd4d. Linux 5.10 took it, and wrote to the page's start.
func (c *command) checkCQRing(address uint64) {
	c.require(c.pageSize() == memory.PageSize || address%c.pageSize() == 0, syscall.EINVAL)
}

// recordPage is a page of doorbell records. It is charged once per context.
type recordPage struct {
	charge
	file    *uverbsFile
	address memory.Address
	users   int
}

// queueMemory is what every queue pins: a ring and a doorbell record.
type queueMemory struct {
	ring   pinned
	record memory.Region
	page   *recordPage
}

func (c *command) pinQueue(ring, length uint64, writable bool, record uint64) (q queueMemory) {
	if ring != 0 || length != 0 {
		q.ring = c.pinRing(ring, length, writable)
	}
	if c.failed() {
		return q
	}
	address := memory.Address(record) &^ memory.Address(c.pageSize()-1)
	if q.page = c.file.recordPages[address]; q.page == nil {
		q.page = &recordPage{charge: c.charge(address, c.pageSize()), file: c.file, address: address}
		c.file.recordPages[address] = q.page
	}
	q.page.users++
	q.record = c.reach(memory.Address(record), recordSize, false)
	if record%recordSize != 0 && !c.failed() {
		c.report(incident.Incident{Cause: incident.MisalignedRecord, Address: record})
	}
	return q
}

func (q *queueMemory) release() {
	q.ring.release()
	if q.page == nil {
		return
	}
	if q.page.users--; q.page.users == 0 {
		q.page.release()
		delete(q.page.file.recordPages, q.page.address)
	}
}

// report notes something that Linux accepts, but that cannot be what was meant.
func (c *command) report(i incident.Incident) { c.file.device.Adapter.Report(i) }
