package vfiouser

import (
	"fmt"
	"syscall"
)

// commands holds each request that the server knows, by its number, with the least size of its body.
var commands = map[uint16]struct {
	size   int
	handle func(*Server, *message) ([]byte, syscall.Errno)
}{
	1:  {4, (*Server).version},
	2:  {32, (*Server).mapDMA},
	3:  {unmapSize, (*Server).unmapDMA},
	4:  {16, (*Server).deviceInfo},
	5:  {32, (*Server).regionInfo},
	7:  {16, (*Server).interruptInfo},
	8:  {20, (*Server).setInterrupts},
	9:  {accessSize, (*Server).readRegion},
	10: {accessSize, (*Server).writeRegion},
	13: {0, (*Server).resetDevice},
}

const (
	accessSize = 16 // offset, region and count
	unmapSize  = 24 // argsz, flags, address and size

	msix, interruptKinds = 2, 5 // VFIO_PCI_MSIX_IRQ_INDEX and VFIO_PCI_NUM_IRQS

	readable, writable = 1, 2 // of a region, and of a DMA mapping
)

func (s *Server) handle(m *message) ([]byte, syscall.Errno) {
	command, known := commands[le.Uint16(m.header[atCommand:])]
	switch {
	case !known:
		return nil, syscall.ENOTSUP
	case len(m.body) < command.size:
		return nil, syscall.EINVAL
	}
	return command.handle(s, m)
}

// version agrees on 0.0. The client's capabilities limit only requests to it, and the server makes none.
func (*Server) version(m *message) ([]byte, syscall.Errno) {
	if major := le.Uint16(m.body); major != 0 {
		return nil, syscall.ENOTSUP
	}
	return fmt.Appendf(make([]byte, 4), `{"capabilities":{"max_msg_fds":%d}}`+"\x00", mostFiles), 0
}

func (s *Server) mapDMA(m *message) ([]byte, syscall.Errno) {
	flags, offset, address, size := le.Uint32(m.body[4:]), le.Uint64(m.body[8:]), le.Uint64(m.body[16:]), le.Uint64(m.body[24:])
	switch len(m.files) {
	case 0: // such as a ROM; the device cannot reach it
		return nil, 0
	case 1:
		return nil, s.Memory.add(address, size, m.files[0], offset, flags&writable != 0)
	}
	return nil, syscall.EINVAL
}

func (s *Server) unmapDMA(m *message) ([]byte, syscall.Errno) {
	const all = 2 // VFIO_DMA_UNMAP_FLAG_ALL
	switch flags := le.Uint32(m.body[4:]); flags {
	case 0:
		if errno := s.Memory.remove(le.Uint64(m.body[8:]), le.Uint64(m.body[16:])); errno != 0 {
			return nil, errno
		}
	case all:
		s.Memory.unmapAll()
	default:
		return nil, syscall.ENOTSUP
	}
	return m.body[:unmapSize], 0
}

func (*Server) deviceInfo(*message) ([]byte, syscall.Errno) {
	const canReset, isPCI = 1, 2
	return appendWords(nil, 16, canReset|isPCI, regions, interruptKinds), 0
}

// regionInfo offers no region for mapping, since the device must see each store.
func (s *Server) regionInfo(m *message) ([]byte, syscall.Errno) {
	index := le.Uint32(m.body[8:])
	if index >= regions {
		return nil, syscall.EINVAL
	}
	size, flags := s.Device.Size(Region(index)), uint32(0)
	if size > 0 {
		flags = readable | writable
	}
	return appendWords(nil, 32, flags, index, 0, uint32(size), uint32(size>>32), 0, 0), 0
}

func (s *Server) interruptInfo(m *message) ([]byte, syscall.Errno) {
	const takesEventfd = 1
	index, count := le.Uint32(m.body[8:]), 0
	if index >= interruptKinds {
		return nil, syscall.EINVAL
	}
	if index == msix {
		count = len(s.Vectors.vectors)
	}
	return appendWords(nil, 16, takesEventfd, index, uint32(count)), 0
}

func (s *Server) setInterrupts(m *message) ([]byte, syscall.Errno) {
	const noData, eventfds, trigger = 1, 4, 32 // VFIO_IRQ_SET_*
	flags, index, start, count := le.Uint32(m.body[4:]), le.Uint32(m.body[8:]), le.Uint32(m.body[12:]), le.Uint32(m.body[16:])
	switch all := len(s.Vectors.vectors); {
	case flags == noData|trigger && count == 0 && index < interruptKinds:
		if index == msix {
			s.Vectors.detach(0, all)
		}
	case flags != eventfds|trigger || index != msix || uint64(start)+uint64(count) > uint64(all):
		return nil, syscall.EINVAL
	case len(m.files) == 0:
		s.Vectors.detach(int(start), int(count))
	case len(m.files) == int(count):
		s.Vectors.attach(int(start), m.files)
		m.files = nil
	default:
		return nil, syscall.EINVAL
	}
	return nil, 0
}

// access returns what a read or write names, and whether the device has all of it.
func (s *Server) access(m *message) (r Region, offset uint64, count int, ok bool) {
	offset, r = le.Uint64(m.body), Region(le.Uint32(m.body[8:]))
	n, size := uint64(le.Uint32(m.body[12:])), s.Device.Size(r)
	return r, offset, int(n), n <= mostData && offset < size && n <= size-offset
}

func (s *Server) readRegion(m *message) ([]byte, syscall.Errno) {
	r, offset, count, ok := s.access(m)
	if !ok {
		return nil, syscall.EINVAL
	}
	reply := make([]byte, accessSize+count)
	copy(reply, m.body[:accessSize])
	s.Device.Read(r, offset, reply[accessSize:])
	return reply, 0
}

func (s *Server) writeRegion(m *message) ([]byte, syscall.Errno) {
	r, offset, count, ok := s.access(m)
	if !ok || count != len(m.body)-accessSize {
		return nil, syscall.EINVAL
	}
	s.Device.Write(r, offset, m.body[accessSize:])
	return m.body[:accessSize], 0
}

func (s *Server) resetDevice(*message) ([]byte, syscall.Errno) {
	s.reset()
	return nil, 0
}
