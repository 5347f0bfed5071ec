// Package vfiouser offers a PCI function to a virtual machine over a Unix socket.
//
// The protocol is that of docs/interop/vfio-user.rst in QEMU, and its structs are
// those of Linux's vfio.h. The client sends each access to a register as a message.
// It passes the guest's memory as files to map, and MSI-X vectors as eventfds.
package vfiouser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

var le = binary.LittleEndian

// The header of every message, and its flags.
const (
	headerSize                       = 16
	atID, atCommand, atSize, atFlags = 0, 2, 4, 8

	typeMask, typeReply = 0xf, 1
	flagNoReply         = 1 << 4
	flagError           = 1 << 5
)

// What one message may carry. The first is the protocol's default for max_data_xfer_size.
const (
	mostData    = 1 << 20
	mostMessage = headerSize + accessSize + mostData
	mostFiles   = 16
)

// Region names one of a function's address spaces, as VFIO numbers them.
type Region uint32

// The regions that a ConnectX has.
const (
	BAR0   Region = 0
	Config Region = 7

	regions = 9
)

// Device is a PCI function. The server has checked that each access lies within its region.
type Device interface {
	// Size is zero for a region that the device lacks.
	Size(r Region) uint64
	// Read fills p, which starts as zeros.
	Read(r Region, offset uint64, p []byte)
	Write(r Region, offset uint64, p []byte)
	Reset()
}

// Server joins a device to one client after another.
type Server struct {
	// Lock is held for each use of the other fields, but never while the server waits.
	Lock    sync.Locker
	Device  Device
	Memory  *Memory
	Vectors *Vectors
}

// message is one request.
type message struct {
	header [headerSize]byte
	body   []byte
	files  []*os.File // whoever keeps one sets it to nil here
}

func (m *message) closeFiles() {
	for _, f := range m.files {
		if f != nil {
			f.Close()
		}
	}
	m.files = nil
}

// Serve answers a client until it leaves, which is no error, or breaks the
// framing. Then it resets the device, and lets go of the client's memory and files.
func (s *Server) Serve(conn *net.UnixConn) error {
	defer s.release()
	var m message
	defer m.closeFiles()
	for {
		err := m.read(conn)
		if err == nil {
			err = s.answer(conn, &m)
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			return nil
		case err != nil:
			return err
		}
		m.closeFiles()
	}
}

func (s *Server) release() {
	s.Lock.Lock()
	defer s.Lock.Unlock()
	s.reset()
	s.Vectors.detach(0, len(s.Vectors.vectors))
	s.Memory.unmapAll()
}

func (s *Server) reset() {
	s.Device.Reset()
	s.Vectors.dropPending()
}

func (m *message) read(conn *net.UnixConn) error {
	// Files come with the first byte of their message.
	n, files, err := receive(conn, m.header[:])
	m.files = files
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, m.header[n:]); err != nil {
		return err
	}
	size := le.Uint32(m.header[atSize:])
	if size < headerSize || size > mostMessage {
		return fmt.Errorf("a message claims %d bytes, and vfio-user allows %d to %d", size, headerSize, mostMessage)
	}
	m.body = append(m.body[:0], make([]byte, size-headerSize)...)
	_, err = io.ReadFull(conn, m.body)
	return err
}

func (s *Server) answer(conn *net.UnixConn, m *message) error {
	flags := le.Uint32(m.header[atFlags:])
	if flags&typeMask != 0 {
		return errors.New("the client sent a reply, and was asked nothing")
	}
	s.Lock.Lock()
	body, errno := s.handle(m)
	s.Lock.Unlock()
	if flags&flagNoReply != 0 {
		return nil
	}
	flags = typeReply
	if errno != 0 {
		flags |= flagError
	}
	reply := append(make([]byte, 0, headerSize+len(body)), m.header[atID:atSize]...)
	reply = appendWords(reply, uint32(headerSize+len(body)), flags, uint32(errno))
	_, err := conn.Write(append(reply, body...))
	return err
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, w := range words {
		b = le.AppendUint32(b, w)
	}
	return b
}
