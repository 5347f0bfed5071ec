//go:build amd64 || arm64

package bridge

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	mostDescriptors = 253      // in one message: Linux's SCM_MAX_FD
	longestMessage  = 16 << 20 // above what execve takes
	lengthSize      = 4
)

// channel carries values and descriptors between two processes of a run.
type channel struct{ *net.UnixConn }

// socketPair returns the descriptors of a channel's two ends.
func socketPair() ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}

// openChannel takes over the descriptor of one end.
func openChannel(fd int) (channel, error) {
	file := os.NewFile(uintptr(fd), "channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return channel{}, err
	}
	return channel{conn.(*net.UnixConn)}, nil
}

func (c channel) send(v any, fds ...int) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(v); err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := c.WriteMsgUnix(binary.NativeEndian.AppendUint32(nil, uint32(body.Len())), rights, nil); err != nil {
		return err
	}
	_, err := c.Write(body.Bytes())
	return err
}

// receive returns an error that matches io.EOF once the other end is closed.
func (c channel) receive(v any) (fds []int, err error) {
	header, rights := make([]byte, lengthSize), make([]byte, unix.CmsgSpace(4*mostDescriptors))
	n, rightsLength, flags, _, err := c.ReadMsgUnix(header, rights)
	if err != nil {
		return nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsLength]); len(controls) > 0 {
		fds, _ = unix.ParseUnixRights(&controls[0])
	}
	switch length := binary.NativeEndian.Uint32(header); {
	case n < lengthSize:
		err = io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		err = fmt.Errorf("receive descriptors: %w", unix.EMFILE)
	case length > longestMessage:
		err = unix.EMSGSIZE
	default:
		body := make([]byte, length)
		if _, err = io.ReadFull(c, body); err == nil {
			err = gob.NewDecoder(bytes.NewReader(body)).Decode(v)
		}
	}
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	return fds, nil
}

// reply answers any request on a channel.
type reply struct {
	Failure *stepError
	Value   int // a process ID, a rank or an exit status
}

// answer sends a reply, and closes the descriptors that go with it.
func (c channel) answer(value int, failure error, fds ...int) {
	defer closeAll(fds)
	r := reply{Value: value}
	if failure != nil && !errors.As(failure, &r.Failure) {
		r.Failure = &stepError{Detail: failure.Error()}
	}
	_ = c.send(r, fds...) // fails only if nobody waits for it
}

// hear returns what the next reply holds.
func (c channel) hear() (value int, fds []int, err error) {
	var r reply
	if fds, err = c.receive(&r); err == nil && r.Failure != nil {
		err = r.Failure
	}
	return r.Value, fds, err
}

// ask sends a request and returns what its reply holds.
func (c channel) ask(request any, fds ...int) (int, []int, error) {
	if err := c.send(request, fds...); err != nil {
		return 0, nil, err
	}
	return c.hear()
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
