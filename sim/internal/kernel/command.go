package kernel

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// command is one uverbs call in progress. Its first failure sticks, so a
// handler reads all its inputs and then checks once.
type command struct {
	Call
	file  *uverbsFile
	attrs []attribute

	// A write command's own request and response, and any command's driver data.
	coreIn, coreOut     buffer
	driverIn, driverOut buffer

	created object
	err     error
}

// buffer is a range of the caller's memory.
type buffer struct {
	address memory.Address
	length  int
}

func (b buffer) from(offset int) buffer {
	offset = min(offset, b.length)
	return buffer{b.address + memory.Address(offset), b.length - offset}
}

func (c *command) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// require fails the command with errno unless ok.
func (c *command) require(ok bool, errno syscall.Errno) {
	if !ok {
		c.fail(errno)
	}
}

func (c *command) failed() bool { return c.err != nil }

// finish undoes a failed command and returns its result.
func (c *command) finish() error {
	if c.failed() && c.created != nil {
		c.file.remove(c.created)
	}
	return c.err
}

// read fills a T from the start of b. What b lacks is zero.
func read[T any](c *command, b buffer) (v T) {
	bytes := abi.Bytes(&v)
	c.fail(c.Memory.Read(b.address, bytes[:min(len(bytes), b.length)]))
	return v
}

// isZero reports whether b holds only zeros.
func (c *command) isZero(b buffer) bool {
	bytes := make([]byte, b.length)
	return c.Memory.Read(b.address, bytes) == nil && !slices.ContainsFunc(bytes, func(b byte) bool { return b != 0 })
}

// readExtensible is read, but refuses a longer struct that uses its extra fields.
func readExtensible[T any](c *command, b buffer) T {
	v := read[T](c, b)
	c.require(c.isZero(b.from(abi.Size[T]())), syscall.EOPNOTSUPP)
	return v
}

func (c *command) write(address memory.Address, data []byte) {
	if !c.failed() {
		c.fail(c.Memory.Write(address, data))
	}
}

// writeCut writes as much of data as fits.
func (c *command) writeCut(b buffer, data []byte) {
	c.write(b.address, data[:min(len(data), b.length)])
}

// writePadded fills b with as much of data as fits, and then zeros.
func (c *command) writePadded(b buffer, data []byte) {
	c.writeCut(b, data)
	spare := b.from(len(data))
	c.write(spare.address, make([]byte, spare.length))
}

// request returns a write command's request.
func request[T any](c *command) T { return readExtensible[T](c, c.coreIn) }

// respond writes a write command's response.
func respond[T any](c *command, response T) {
	c.writePadded(c.coreOut, abi.Bytes(&response))
	c.markWritten(abi.AttrCoreOut)
}

// respondNumber writes the four bytes that mlx5_ib returns for a PD or CQ
// without asking how large the buffer is.
func (c *command) respondNumber(n uint32) { c.write(c.driverOut.address, abi.Bytes(&n)) }
