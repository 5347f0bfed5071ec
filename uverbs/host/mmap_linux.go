package host

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// span is a range of addresses outside Go's heap.
type span struct {
	start  unsafe.Pointer
	length uintptr
}

func (f *linuxFile) Mmap(offset uint64, length int, access Access) (*Mapping, error) {
	s := span{length: uintptr(length)}
	_, err := f.call(func() (_ int, err error) {
		s.start, err = unix.MmapPtr(f.fd, int64(offset), nil, s.length, int(access), unix.MAP_SHARED)
		return 0, err
	})
	if err != nil {
		return nil, err
	}
	m := &Mapping{Bytes: unsafe.Slice((*byte)(s.start), length)}
	m.Release = func() error {
		err := s.overlay()
		runtime.AddCleanup(m, span.unmap, s)
		return err
	}
	return m, nil
}

// overlay swaps the device's pages for zeroed ones in one step, so that a
// goroutine still on the data path never meets a hole.
func (s span) overlay() error {
	_, err := unix.MmapPtr(-1, 0, s.start, s.length, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return err
}

func (s span) unmap() { _ = unix.MunmapPtr(s.start, s.length) }
