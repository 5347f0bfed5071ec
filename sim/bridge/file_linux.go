//go:build amd64 || arm64

package bridge

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// inode identifies a real file, whatever number a process has for it.
type inode struct{ device, number uint64 }

func inodeAt(path string) (inode, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return inode{stat.Dev, stat.Ino}, err
}

// file is an open simulated file. The program holds a real one in its place,
// for the calls that the simulator does not answer.
//
// For a uverbs node that is a memfd, whose pages are the UARs. The program's
// description of it holds a lock, which Linux drops with the last descriptor
// and mapping. For any other file it is a pipe, which holds a byte while the
// simulated file is readable, so that poll(2) works.
type file struct {
	kernel.File
	system *system
	node   *node // nil for an event file or a netlink socket
	inode  inode
	kept   int // our description of the memfd, or the pipe's writing end

	isMemfd   bool
	size      int64
	pages     map[uint64][]byte           // by offset
	doorbells map[uint64]kernel.Doorbells // likewise
}

// install gives the caller a descriptor for a simulated file.
func (s *server) install(c *call, opened kernel.File, n *node, flags int) (int, error) {
	f := &file{File: opened, system: c.system, node: n, isMemfd: n != nil && strings.HasPrefix(n.name(), "uverbs")}
	create := f.createPipe
	if f.isMemfd {
		create = f.createMemfd
	}
	theirs, err := create()
	if err != nil {
		return 0, err
	}
	defer unix.Close(theirs)
	fd := 0
	f.inode, err = inodeAt(ownFD(theirs))
	if err = errors.Join(err, unix.SetNonblock(theirs, flags&unix.O_NONBLOCK != 0)); err == nil {
		fd, err = c.inject(theirs, flags&unix.O_CLOEXEC != 0)
	}
	if err != nil {
		_ = unix.Close(f.kept)
		return 0, err
	}
	if !f.isMemfd {
		f.Readiness().Changed = f.showReadiness
		if f.Readiness().Readable() {
			f.showReadiness()
		}
	}
	s.files, s.byInode[f.inode] = append(s.files, f), f
	return fd, nil
}

func (f *file) createPipe() (theirs int, err error) {
	var ends [2]int
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
	f.kept = ends[1]
	return ends[0], err
}

func (f *file) createMemfd() (theirs int, err error) {
	if f.kept, err = unix.MemfdCreate(f.node.name(), unix.MFD_CLOEXEC); err != nil {
		return 0, err
	}
	f.pages, f.doorbells = map[uint64][]byte{}, map[uint64]kernel.Doorbells{}
	if theirs, err = unix.Open(ownFD(f.kept), unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		if err = unix.Flock(theirs, unix.LOCK_EX); err == nil {
			return theirs, nil
		}
		_ = unix.Close(theirs)
	}
	_ = unix.Close(f.kept)
	return 0, err
}

// showReadiness puts the byte into the pipe or takes it out. The reading end is
// opened only for that, since keeping one would hide the program's close.
func (f *file) showReadiness() {
	token := make([]byte, 1)
	if f.Readiness().Readable() {
		_, _ = unix.Write(f.kept, token) // fails only once the program has closed its end
	} else if reader, err := unix.Open(ownFD(f.kept), unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Read(reader, token)
		_ = unix.Close(reader)
	}
}

// unlocked reports whether the last descriptor and mapping of a memfd are gone.
func (f *file) unlocked() bool {
	return f.isMemfd && unix.Flock(f.kept, unix.LOCK_EX|unix.LOCK_NB) == nil
}

// release closes the files for which closed reports true.
func (s *server) release(closed func(*file) bool) {
	s.files = slices.DeleteFunc(s.files, func(f *file) bool {
		if !closed(f) {
			return false
		}
		f.Readiness().Changed = nil
		f.Release()
		for _, page := range f.pages {
			_ = unix.Munmap(page)
		}
		_ = unix.Close(f.kept)
		delete(s.byInode, f.inode)
		if f.node != nil {
			s.outdate(f.system)
		}
		return true
	})
}

// fileOf returns the simulated file behind one of a caller's descriptors, or nil.
func (s *server) fileOf(c *call, fd int) *file {
	id, _ := inodeAt(c.proc("fd/%d", fd))
	return s.byInode[id]
}

// Install implements [kernel.FrontEnd].
func (s *server) Install(f kernel.File) (host.FD, error) {
	fd, err := s.install(s.current, f, nil, unix.O_CLOEXEC)
	return host.FD(fd), err
}

// Lookup implements [kernel.FrontEnd].
func (s *server) Lookup(fd host.FD) kernel.File {
	if f := s.fileOf(s.current, int(fd)); f != nil {
		return f.File
	}
	return nil
}

// Hold implements [kernel.FileHolder]. O_PATH keeps the inode, and none of the program's locks.
func (s *server) Hold(fd host.FD) (*os.File, error) {
	return os.OpenFile(s.current.proc("fd/%d", fd), unix.O_PATH, 0)
}

// Pages implements [kernel.FrontEnd].
func (s *server) Pages(opened kernel.File, offset uint64, length int) ([]byte, error) {
	f := s.files[slices.IndexFunc(s.files, func(f *file) bool { return f.File == opened })]
	if page := f.pages[offset]; page != nil {
		return page, nil
	}
	if end := int64(offset) + int64(length); end > f.size {
		if err := unix.Ftruncate(f.kept, end); err != nil {
			return nil, err
		}
		f.size = end
	}
	page, err := unix.Mmap(f.kept, int64(offset), length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		f.pages[offset] = page
	}
	return page, err
}
