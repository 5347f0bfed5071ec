package host

import (
	"context"
	"io/fs"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// File is an open device node, or an event file that a call on one created.
// Its methods are safe for concurrent use, and after Close they return an error
// that matches [fs.ErrClosed]. It may gain methods, so an implementation embeds
// [BaseFile], or the File that it wraps.
//
// Commands hold addresses as integers. Ioctl and Write therefore also take the
// slices that those addresses point into. Linux keeps them alive for the call;
// the simulator resolves addresses against them and the command alone, and
// keeps those that the command pins.
type File interface {
	// Ioctl makes one ioctl. The kernel may write to arg, which may be empty.
	Ioctl(request uint32, arg []byte, lent ...[]byte) error
	// Write makes one write(2). It returns EAGAIN where that would block.
	Write(p []byte, lent ...[]byte) (int, error)
	// Read makes one read(2). It returns EAGAIN where that would block.
	Read(p []byte) (int, error)
	// Wait parks the goroutine until the file is readable, ctx ends or the
	// file is closed. Like poll(2) it returns at once if the file is readable
	// already. Any number of goroutines may wait.
	Wait(ctx context.Context) error

	// Mmap maps a range of the file, shared.
	Mmap(offset uint64, length int, access Access) (*Mapping, error)

	// FD returns the file's descriptor, for use in a command.
	FD() FD
	// Adopt takes over a descriptor that a call on this file returned.
	Adopt(fd FD) (File, error)
	// Hooks returns what the driver calls on the data path of this file's queues.
	Hooks() Hooks

	// Close closes the file and wakes its waiters.
	Close() error

	file()
}

// FD is a file descriptor.
type FD int32

// Access is the protection of a mapping.
type Access uint8

// The kinds of access, numbered as PROT_READ and PROT_WRITE.
const (
	Readable Access = 1 << iota
	Writable
)

// Mapping is device or kernel memory. Bytes stays valid while the Mapping is
// reachable, even after Release, so that a late access does not fault.
type Mapping struct {
	Bytes []byte

	// Rung, unless nil, is called after each doorbell on this page, with the
	// offset and length of the store and its first eight bytes. A real adapter
	// sees the store itself.
	Rung func(offset, length int, head [8]byte)

	// Release detaches Bytes from the device. It is called once.
	Release func() error
}

// Hooks stand in for what an adapter does by running beside the processor.
// Each is zero on Linux, unless a wrapper sets it.
type Hooks struct {
	// Idle is called when a poll finds no completion. The driver polls once
	// more after it.
	Idle func()
	// RecvPosted is called after a receive queue's doorbell record has moved,
	// with its queue pair's number, or zero for an SRQ.
	RecvPosted func(ib.QPN)
	// Trace is called for each WQE, doorbell and CQE of a queue, on
	// the goroutine that posts or polls.
	Trace func(QueueEvent)
	// KeepsMemory says that the host itself refers to rings and regions for as
	// long as its adapter can use them. The driver then does not hide them from
	// the garbage collector, so a device that is left open is freed with its host.
	KeepsMemory bool
}

// QueueEvent is one thing that a provider wrote for its adapter or read from it.
// The type behind it is the provider's own, such as mlx.Event.
type QueueEvent interface {
	// String describes the event in one line.
	String() string
	// OfCQ reports whether the event is of a completion queue, and not of a work queue.
	OfCQ() bool
}

// BaseFile is a [File] that refuses every call. Embed it and override what
// you have.
type BaseFile struct{}

var _ File = BaseFile{}

func (BaseFile) file() {}

// Ioctl knows no request.
func (BaseFile) Ioctl(uint32, []byte, ...[]byte) error { return syscall.ENOTTY }

// Write refuses.
func (BaseFile) Write([]byte, ...[]byte) (int, error) { return 0, syscall.EINVAL }

// Read refuses.
func (BaseFile) Read([]byte) (int, error) { return 0, syscall.EINVAL }

// Wait reports the file as closed.
func (BaseFile) Wait(context.Context) error { return fs.ErrClosed }

// Mmap refuses.
func (BaseFile) Mmap(uint64, int, Access) (*Mapping, error) { return nil, syscall.ENODEV }

// FD returns no descriptor.
func (BaseFile) FD() FD { return -1 }

// Adopt knows no descriptor.
func (BaseFile) Adopt(FD) (File, error) { return nil, syscall.EBADF }

// Hooks returns none.
func (BaseFile) Hooks() Hooks { return Hooks{} }

// Close does nothing.
func (BaseFile) Close() error { return nil }
