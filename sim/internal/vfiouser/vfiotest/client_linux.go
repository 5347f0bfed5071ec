package vfiotest

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The commands of docs/interop/vfio-user.rst.
const (
	Version     = 1
	MapDMA      = 2
	UnmapDMA    = 3
	DeviceInfo  = 4
	RegionInfo  = 5
	IRQInfo     = 7
	SetIRQs     = 8
	ReadRegion  = 9
	WriteRegion = 10
	Reset       = 13
)

var le = binary.LittleEndian

// Client fails its test if the socket does.
type Client struct {
	T    testing.TB
	Conn *net.UnixConn
}

// Words returns a body of 32-bit words. An address takes two, the low one first.
func Words(words ...uint32) []byte {
	b, _ := binary.Append(nil, le, words) // words have a fixed size
	return b
}

// Message returns a request with its header.
func Message(command uint16, body []byte) []byte {
	return append(Words(uint32(command)<<16|0x1234, uint32(16+len(body)), 0, 0), body...)
}

func (c Client) ok(err error) {
	c.T.Helper()
	if err != nil {
		c.T.Fatal(err)
	}
}

// Call sends a request, and returns its reply.
func (c Client) Call(command uint16, body []byte, fds ...int) ([]byte, syscall.Errno) {
	c.T.Helper()
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	request := Message(command, body)
	_, _, err := c.Conn.WriteMsgUnix(request, rights, nil)
	c.ok(err)
	header := make([]byte, 16)
	_, err = io.ReadFull(c.Conn, header)
	c.ok(err)
	reply := make([]byte, le.Uint32(header[4:])-16)
	_, err = io.ReadFull(c.Conn, reply)
	c.ok(err)
	flags, errno := le.Uint32(header[8:]), le.Uint32(header[12:])
	if le.Uint32(header) != le.Uint32(request) || flags&^0x20 != 1 || (flags&0x20 != 0) != (errno != 0) {
		c.T.Fatalf("the reply to %x starts with %x", request[:16], header)
	}
	return reply, syscall.Errno(errno)
}

// Must is Call for a request that has to succeed.
func (c Client) Must(command uint16, body []byte, fds ...int) []byte {
	c.T.Helper()
	reply, errno := c.Call(command, body, fds...)
	if errno != 0 {
		c.T.Fatalf("command %d: %v", command, errno)
	}
	return reply
}

// Write writes to a region.
func (c Client) Write(region, offset uint32, data []byte) {
	c.T.Helper()
	c.Must(WriteRegion, append(Words(offset, 0, region, uint32(len(data))), data...))
}

// Share gives the device new memory at an address, to read and write.
func (c Client) Share(address, size uint32) *os.File {
	c.T.Helper()
	fd, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	c.ok(err)
	file := os.NewFile(uintptr(fd), "guest")
	c.T.Cleanup(func() { file.Close() })
	c.ok(file.Truncate(int64(size)))
	c.Must(MapDMA, Words(32, 3, 0, 0, address, 0, size, 0), fd)
	return file
}

// Listen gives an MSI-X vector an eventfd, and returns what reports whether it has been raised since the last look.
func (c Client) Listen(vector uint32) (raised func() bool) {
	c.T.Helper()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	c.ok(err)
	c.T.Cleanup(func() { unix.Close(fd) })
	c.Must(SetIRQs, Words(20, 4|32, 2, vector, 1), fd)
	return func() bool {
		_, err := unix.Read(fd, make([]byte, 8))
		return err == nil
	}
}
