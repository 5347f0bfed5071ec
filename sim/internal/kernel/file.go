// Package kernel plays Linux for one simulated host: device nodes, sysfs and the
// uverbs core, which knows no card. Each vendor's part is a [Driver].
//
// It has one entry, in bytes. A front end (package sim for this process, the
// bridge for others) opens a node with [Kernel.Open] and calls the [File]'s
// methods with raw addresses; errors are bare [syscall.Errno] values. Other
// device nodes plug in with [Kernel.AddNode] and [Kernel.Sysfs].
//
// Everything here runs under the fabric's lock and never blocks. A call that
// would block returns EAGAIN, and the front end waits for [Readiness].
package kernel

import (
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Call says who makes a system call, and where its addresses point.
type Call struct {
	Process *Process
	Memory  memory.Space
	Caller  func() Origin // nil if the front end cannot tell
}

// Origin returns the caller's stack, to keep with what the call creates.
func (c Call) Origin() Origin {
	if c.Caller == nil {
		return nil
	}
	return c.Caller()
}

// Origin is a caller's stack, as [runtime.Callers] gives it.
type Origin []uintptr

// Node is a character device.
type Node struct {
	Path         string // such as /dev/infiniband/uverbs0
	Major, Minor uint32
	// Open makes a new open file. EAGAIN means that it would block.
	Open func(*Process) (File, error)
}

// File is an open file description. Implementations embed [BaseFile].
type File interface {
	Ioctl(c Call, request uint32, arg memory.Address) error
	Read(c Call, buffer memory.Address, length int) (int, error)
	Write(c Call, buffer memory.Address, length int) (int, error)
	Mmap(c Call, request MapRequest) (Mapping, error)
	// Readiness returns what poll(2) reports.
	Readiness() *Readiness
	// Release is called once, when the last descriptor and mapping are gone.
	Release()
}

// MapRequest is the arguments of mmap(2).
type MapRequest struct {
	Offset     uint64
	Length     int
	Access     host.Access
	Executable bool
	Private    bool // not MAP_SHARED
}

// Mapping is mapped memory of a device.
type Mapping struct {
	// Pages is what [FrontEnd.Pages] supplied.
	Pages []byte
	// Doorbells is nil unless the pages have registers.
	Doorbells Doorbells
}

// Doorbells is the card's side of mapped registers. A front end that sees each
// store calls Rung. One that does not calls Poll from time to time.
type Doorbells interface {
	// Rung takes the offset, length and first bytes of one store.
	Rung(offset, length int, head [8]byte)
	// Poll clears the page's registers and acts on those that were written. It
	// reports whether any was.
	Poll() bool
}

// FrontEnd owns a process's descriptors and mapped pages.
type FrontEnd interface {
	// Install gives the process a descriptor for a file that a call created.
	// The front end releases the file when the process has closed it.
	Install(f File) (host.FD, error)
	// Lookup returns the file behind a descriptor, or nil.
	Lookup(fd host.FD) File
	// Pages returns the memory that the process is about to map at that offset
	// of f. It must stay valid until f is released.
	Pages(f File, offset uint64, length int) ([]byte, error)
}

// Batcher is a [FrontEnd] that holds a card's writes to pinned memory back. It
// does not see stores to mapped pages, so a card calls Fence before one that tells of those writes.
type Batcher interface{ Fence() }

// Process is one program on the host.
type Process struct {
	FrontEnd FrontEnd
	// ID is the process ID that other programs of the host know it by.
	ID int
	// Memlock is RLIMIT_MEMLOCK in bytes, or host.Unlimited for CAP_IPC_LOCK.
	Memlock uint64
	// NetRaw is CAP_NET_RAW, which a Q_Key with its top bit set needs.
	NetRaw bool

	pinned uint64
}

// Pinned returns the bytes that count against Memlock.
func (p *Process) Pinned() uint64 { return p.pinned }

// Readiness says whether a file is readable.
type Readiness struct {
	// Changed, which the front end sets, is called whenever Readable changes.
	Changed func()
	// Background says that programs wait on the file all the time, so that a
	// waiter does not mean that the program has nothing else to do.
	Background bool
	// Latency is how late a program that waits on the file may wake.
	Latency time.Duration

	readable bool
}

// Readable reports whether a read would return at once.
func (r *Readiness) Readable() bool { return r.readable }

// Set is called by the file whenever its queue may have filled or emptied.
func (r *Readiness) Set(readable bool) {
	if r.readable == readable {
		return
	}
	r.readable = readable
	if r.Changed != nil {
		r.Changed()
	}
}

// BaseFile is a [File] that refuses every call as Linux does for a missing
// file operation.
type BaseFile struct{ ready Readiness }

// Ioctl knows no request.
func (*BaseFile) Ioctl(Call, uint32, memory.Address) error { return syscall.ENOTTY }

// Read refuses.
func (*BaseFile) Read(Call, memory.Address, int) (int, error) { return 0, syscall.EINVAL }

// Write refuses.
func (*BaseFile) Write(Call, memory.Address, int) (int, error) { return 0, syscall.EINVAL }

// Mmap refuses.
func (*BaseFile) Mmap(Call, MapRequest) (Mapping, error) { return Mapping{}, syscall.ENODEV }

// Readiness returns the file's readiness, for the embedder to Set.
func (f *BaseFile) Readiness() *Readiness { return &f.ready }

// Release does nothing.
func (*BaseFile) Release() {}
