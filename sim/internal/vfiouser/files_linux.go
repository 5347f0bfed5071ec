package vfiouser

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Supported says whether this system can share memory and eventfds with a client.
const Supported = true

// receive reads into p, and returns the files that came along. None of them blocks.
func receive(conn *net.UnixConn, p []byte) (n int, files []*os.File, err error) {
	control := make([]byte, unix.CmsgSpace(4*mostFiles))
	n, controlSize, _, _, err := conn.ReadMsgUnix(p, control)
	if err != nil {
		return 0, nil, err
	}
	if n == 0 {
		return 0, nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // another kind of message has none
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "vfio-user"))
			err = errors.Join(err, unix.SetNonblock(fd, true))
		}
	}
	return n, files, err
}

// withDescriptor is in place of [os.File.Fd], which may make the file block.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) }) // it fails only for a closed file
	}
}

func mapFile(file *os.File, offset, size uint64, writable bool) (bytes []byte, errno syscall.Errno) {
	if offset > math.MaxInt64 || size > math.MaxInt {
		return nil, syscall.EINVAL
	}
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	errno = syscall.EBADF
	withDescriptor(file, func(fd int) {
		var err error
		bytes, err = unix.Mmap(fd, int64(offset), int(size), protection, unix.MAP_SHARED)
		errno, _ = errors.AsType[syscall.Errno](err)
	})
	return bytes, errno
}

func unmapFile(bytes []byte) { _ = unix.Munmap(bytes) } // it cannot fail for what Mmap returned

// signal adds one to an eventfd. One that is full has an interrupt pending already.
func signal(eventfd *os.File) {
	withDescriptor(eventfd, func(fd int) { _, _ = unix.Write(fd, binary.NativeEndian.AppendUint64(nil, 1)) })
}
