package kernel

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Command is one uverbs call in progress. Its first failure sticks, so a
// handler reads all its inputs and then checks once.
type Command struct {
	Call
	file  *uverbsFile
	attrs []attribute

	// A write command's own request and response.
	coreIn, coreOut Buffer
	// The driver's part of any command: struct ib_udata.
	DriverIn, DriverOut Buffer

	created *object
	pinned  []*Pinned
	err     error
}

// Buffer is a range of the caller's memory.
type Buffer struct {
	Address memory.Address
	Length  int
}

// From returns what is left of b after offset bytes.
func (b Buffer) From(offset int) Buffer {
	offset = min(offset, b.Length)
	return Buffer{b.Address + memory.Address(offset), b.Length - offset}
}

// Fail makes err, unless nil, the result of a command that has not failed yet.
func (c *Command) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// Require fails the command with errno unless ok.
func (c *Command) Require(ok bool, errno syscall.Errno) {
	if !ok {
		c.Fail(errno)
	}
}

// Failed reports whether the command has failed.
func (c *Command) Failed() bool { return c.err != nil }

// finish undoes a failed command and returns its result.
func (c *Command) finish() error {
	if !c.Failed() {
		return nil
	}
	if c.created != nil {
		c.file.remove(c.created)
	}
	for _, p := range c.pinned {
		p.Release()
	}
	return c.err
}

// Read fills a T from the start of b. What b lacks is zero.
func Read[T any](c *Command, b Buffer) (v T) {
	bytes := abi.Bytes(&v)
	c.Fail(c.Memory.Read(b.Address, bytes[:min(len(bytes), b.Length)]))
	return v
}

// IsZero reports whether b holds only zeros.
func (c *Command) IsZero(b Buffer) bool {
	bytes := make([]byte, b.Length)
	return c.Memory.Read(b.Address, bytes) == nil && !slices.ContainsFunc(bytes, func(b byte) bool { return b != 0 })
}

// ReadExtensible is Read, but refuses a longer struct that uses its extra fields.
func ReadExtensible[T any](c *Command, b Buffer) T {
	v := Read[T](c, b)
	c.Require(c.IsZero(b.From(abi.Size[T]())), syscall.EOPNOTSUPP)
	return v
}

// Write stores data in the caller's memory, unless the command has failed.
func (c *Command) Write(address memory.Address, data []byte) {
	if !c.Failed() {
		c.Fail(c.Memory.Write(address, data))
	}
}

// WriteCut writes as much of data as fits.
func (c *Command) WriteCut(b Buffer, data []byte) {
	c.Write(b.Address, data[:min(len(data), b.Length)])
}

// writePadded fills b with as much of data as fits, and then zeros.
func (c *Command) writePadded(b Buffer, data []byte) {
	if c.Failed() {
		return // and b's length may be the very thing that was refused
	}
	c.WriteCut(b, data)
	spare := b.From(len(data))
	c.Write(spare.Address, make([]byte, spare.Length))
}

// request returns a write command's request.
func request[T any](c *Command) T { return ReadExtensible[T](c, c.coreIn) }

// respond writes a write command's response.
func respond[T any](c *Command, response T) {
	c.writePadded(c.coreOut, abi.Bytes(&response))
	c.markWritten(abi.AttrCoreOut)
}
