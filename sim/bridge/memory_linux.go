//go:build amd64 || arm64

package bridge

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// space is a caller's memory during one call. Its accesses obey the pages'
// protection, as the kernel's do.
type space struct {
	thread  int
	process *process
}

type transferFunc func(pid int, local []unix.Iovec, remote []unix.RemoteIovec, flags uint) (int, error)

func transfer(move transferFunc, thread int, address memory.Address, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return move(thread, []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
}

func (s space) copy(move transferFunc, address memory.Address, p []byte) error {
	if n, _ := transfer(move, s.thread, address, p); n != len(p) {
		return memory.ErrFault
	}
	return nil
}

// Read implements [memory.Space].
func (s space) Read(address memory.Address, p []byte) error {
	return s.copy(unix.ProcessVMReadv, address, p)
}

// Write implements [memory.Space].
func (s space) Write(address memory.Address, p []byte) error {
	return s.copy(unix.ProcessVMWritev, address, p)
}

func load[T any](caller space, address uint64) (v T, err error) {
	return v, caller.Read(memory.Address(address), abi.Bytes(&v))
}

func store[T any](caller space, address uint64, v T) error {
	return caller.Write(memory.Address(address), abi.Bytes(&v))
}

// readPath returns the string at an address, which may end a mapping.
func (s space) readPath(address memory.Address) (string, bool) {
	buffer := make([]byte, unix.PathMax)
	n, _ := transfer(unix.ProcessVMReadv, s.thread, address, buffer)
	text, _, ended := strings.Cut(string(buffer[:max(n, 0)]), "\x00")
	return text, ended
}

// Pin implements [memory.Space]. Nothing is really pinned: the region follows
// the addresses.
func (s space) Pin(address memory.Address, length uint64, writable bool) (memory.Region, error) {
	start := uint64(address)
	if length > math.MaxInt64 || start > math.MaxInt64-length || !s.mapped(start, start+length, writable) {
		return nil, memory.ErrFault
	}
	return &region{process: s.process, start: start, length: length}, nil
}

func (s space) mapped(from, to uint64, writable bool) bool {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", s.thread))
	if err != nil {
		return false
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); from < to && lines.Scan(); {
		span, access, _ := strings.Cut(lines.Text(), " ")
		low, high, _ := strings.Cut(span, "-")
		start, _ := strconv.ParseUint(low, 16, 64)
		end, _ := strconv.ParseUint(high, 16, 64)
		if end <= from {
			continue
		}
		if start > from || writable && access[1] != 'w' || !writable && access[0] != 'r' {
			return false
		}
		from = end
	}
	return from >= to
}

// probeMemory tries both ways into a process's memory.
func probeMemory(pid int) error {
	if _, err := transfer(unix.ProcessVMReadv, pid, 0, make([]byte, 1)); err != nil && !errors.Is(err, unix.EFAULT) {
		return err
	}
	fd, err := openMemory(pid)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// openMemory returns the adapter's way in. Like pinned pages it ignores a later
// mprotect, and it cannot reach a new image after exec or a reused process ID.
func openMemory(pid int) (int, error) {
	return unix.Open(fmt.Sprintf("/proc/%d/mem", pid), unix.O_RDWR|unix.O_CLOEXEC, 0)
}

// region is a range that the adapter may use.
type region struct {
	process       *process
	start, length uint64
}

// Place implements misuse.Foreign, so that send buffers are checked here too.
func (r *region) Place() (process int, address memory.Address) {
	return r.process.id, memory.Address(r.start)
}

func (r *region) holds(offset uint64, p []byte) bool {
	return offset <= r.length && uint64(len(p)) <= r.length-offset
}

// Read implements [memory.Region].
func (r *region) Read(offset uint64, p []byte) error {
	if !r.holds(offset, p) {
		return memory.ErrFault
	}
	return r.process.dma.read(r.process, r.start+offset, r.start+r.length, p)
}

// Write implements [memory.Region].
func (r *region) Write(offset uint64, p []byte) error {
	if !r.holds(offset, p) {
		return memory.ErrFault
	}
	r.process.dma.write(r.process, r.start+offset, p)
	return nil
}

// Load32 implements [memory.Region].
func (r *region) Load32(offset uint64) (uint32, error) {
	var word [4]byte
	err := r.Read(offset, word[:])
	return binary.NativeEndian.Uint32(word[:]), err
}

// Store32 implements [memory.Region].
func (r *region) Store32(offset uint64, v uint32) error {
	return r.Write(offset, binary.NativeEndian.AppendUint32(nil, v))
}

// Load64 implements [memory.Region].
func (r *region) Load64(offset uint64) (uint64, error) {
	var word [8]byte
	err := r.Read(offset, word[:])
	return binary.NativeEndian.Uint64(word[:]), err
}

// Store64 implements [memory.Region].
func (r *region) Store64(offset uint64, v uint64) error {
	return r.Write(offset, binary.NativeEndian.AppendUint64(nil, v))
}
