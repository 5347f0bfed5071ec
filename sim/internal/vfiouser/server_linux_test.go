package vfiouser

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/vfiouser/vfiotest"
)

var words = vfiotest.Words

// scratch is a device whose BAR is plain memory.
type scratch struct{ bar [64]byte }

func (s *scratch) Read(_ Region, offset uint64, p []byte)  { copy(p, s.bar[offset:][:len(p)]) }
func (s *scratch) Write(_ Region, offset uint64, p []byte) { copy(s.bar[offset:][:len(p)], p) }
func (s *scratch) Reset()                                  { clear(s.bar[:]) }

func (s *scratch) Size(r Region) uint64 {
	if r != BAR0 {
		return 0
	}
	return uint64(len(s.bar))
}

type rig struct {
	vfiotest.Client
	Server
	device scratch
	wait   func() error // for Serve to return
}

func newRig(t *testing.T) *rig {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		file.Close()
		if err != nil {
			t.Fatal(err)
		}
		ends[i] = conn.(*net.UnixConn)
	}
	r := &rig{Client: vfiotest.Client{T: t, Conn: ends[0]}}
	r.Server = Server{Lock: new(sync.Mutex), Device: &r.device, Memory: new(Memory), Vectors: NewVectors(4)}
	ended := make(chan error, 1)
	go func() {
		defer ends[1].Close()
		ended <- r.Serve(ends[1])
	}()
	r.wait = sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() {
		r.Conn.Close()
		_ = r.wait()
	})
	return r
}

func (r *rig) locked(do func() error) error {
	r.Lock.Lock()
	defer r.Lock.Unlock()
	return do()
}

func (r *rig) raise(vector int) {
	r.Lock.Lock()
	defer r.Lock.Unlock()
	r.Vectors.Raise(vector)
}

func TestDescribesTheDevice(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		command    uint16
		body, want []byte
	}{
		{vfiotest.Version, []byte("\x00\x00\x01\x00{}\x00"), []byte("\x00\x00\x00\x00" + `{"capabilities":{"max_msg_fds":16}}` + "\x00")},
		{vfiotest.DeviceInfo, words(16, 0, 0, 0), words(16, 3, 9, 5)},
		{vfiotest.RegionInfo, words(32, 0, 0, 0, 0, 0, 0, 0), words(32, 3, 0, 0, 64, 0, 0, 0)},
		{vfiotest.RegionInfo, words(32, 0, 2, 0, 0, 0, 0, 0), words(32, 0, 2, 0, 0, 0, 0, 0)},
		{vfiotest.IRQInfo, words(16, 0, 2, 0), words(16, 1, 2, 4)},
		{vfiotest.WriteRegion, words(60, 0, 0, 4, 7), words(60, 0, 0, 4)},
		{vfiotest.ReadRegion, words(60, 0, 0, 4), words(60, 0, 0, 4, 7)},
		{vfiotest.Reset, nil, nil},
		{vfiotest.ReadRegion, words(60, 0, 0, 4), words(60, 0, 0, 4, 0)},
	} {
		if got := r.Must(c.command, c.body); !bytes.Equal(got, c.want) {
			t.Errorf("command %d with %x: got %x, want %x", c.command, c.body, got, c.want)
		}
	}
}

func TestRefusesBadRequests(t *testing.T) {
	r := newRig(t)
	guest := []int{int(r.Share(0x2000, 0x2000).Fd())}
	const ones = 0xffffffff
	for _, c := range []struct {
		name    string
		command uint16
		body    []byte
		fds     []int
		want    syscall.Errno
	}{
		{"an unknown command", 99, nil, nil, syscall.ENOTSUP},
		{"a later version", vfiotest.Version, words(1), nil, syscall.ENOTSUP},
		{"a short body", vfiotest.ReadRegion, words(0), nil, syscall.EINVAL},
		{"a read past the end", vfiotest.ReadRegion, words(61, 0, 0, 4), nil, syscall.EINVAL},
		{"a read that wraps", vfiotest.ReadRegion, words(ones, ones, 0, 4), nil, syscall.EINVAL},
		{"a missing region", vfiotest.ReadRegion, words(0, 0, 3, 4), nil, syscall.EINVAL},
		{"a write without its data", vfiotest.WriteRegion, words(0, 0, 0, 4), nil, syscall.EINVAL},
		{"overlapping memory", vfiotest.MapDMA, words(32, 3, 0, 0, 0x1000, 0, 0x2000, 0), guest, syscall.EEXIST},
		{"memory that wraps", vfiotest.MapDMA, words(32, 3, 0, 0, 0xfffff000, ones, 0x2000, 0), guest, syscall.EINVAL},
		{"half of a mapping", vfiotest.UnmapDMA, words(24, 0, 0x2000, 0, 0x1000, 0), nil, syscall.EINVAL},
		{"a vector too many", vfiotest.SetIRQs, words(20, 36, 2, 4, 1), guest, syscall.EINVAL},
		{"too few eventfds", vfiotest.SetIRQs, words(20, 36, 2, 0, 2), guest, syscall.EINVAL},
	} {
		if _, got := r.Call(c.command, c.body, c.fds...); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestDMA(t *testing.T) {
	r := newRig(t)
	high, low := r.Share(0x2000, 0x1000), r.Share(0x1000, 0x1000)
	write := func(address uint64) error {
		return r.locked(func() error { return r.Memory.Write(address, []byte("abcd")) })
	}
	if err := write(0x1ffe); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, 4)
	_, first := low.ReadAt(got[:2], 0xffe)
	_, second := high.ReadAt(got[2:], 0)
	if err := errors.Join(first, second); err != nil || string(got) != "abcd" {
		t.Errorf("a write across two mappings left %q, %v", got, err)
	}
	faults := func(what string, address uint64) {
		if err := write(address); !errors.Is(err, memory.ErrFault) {
			t.Errorf("a write %s: %v", what, err)
		}
	}
	faults("before the memory", 0xffe)
	faults("past its end", 0x2ffe)
	r.Must(vfiotest.MapDMA, words(32, 1, 0, 0, 0x8000, 0, 0x1000, 0), int(low.Fd()))
	faults("to read-only memory", 0x8000)
	r.Must(vfiotest.UnmapDMA, words(24, 0, 0x1000, 0, 0x1000, 0))
	faults("after an unmap", 0x1000)
	if err := errors.Join(write(0x2000), high.Truncate(0)); err != nil {
		t.Fatal(err)
	}
	faults("to a file that has shrunk", 0x2000)
}

func TestInterruptWaitsForItsEventfd(t *testing.T) {
	r := newRig(t)
	r.raise(1)
	quiet, early := r.Listen(0), r.Listen(1)
	if quiet() || !early() || early() {
		t.Error("only vector 1 was raised, and only once")
	}
	r.raise(0)
	if !quiet() {
		t.Error("vector 0 was not delivered")
	}
}

func TestClientThatLeavesHoldsNothing(t *testing.T) {
	r := newRig(t)
	r.Share(0, 0x1000)
	r.Listen(3)
	r.Write(0, 0, []byte{1})
	r.Conn.Close()
	if err := r.wait(); err != nil {
		t.Fatal(err)
	}
	if r.device.bar[0] != 0 || len(r.Memory.windows) != 0 || r.Vectors.vectors[3].eventfd != nil {
		t.Errorf("left behind: BAR %x, %d mappings, vectors %v", r.device.bar[:1], len(r.Memory.windows), r.Vectors.vectors)
	}
}

func FuzzSocket(f *testing.F) {
	for command := range uint16(15) {
		f.Add(vfiotest.Message(command, words(4, 0, 0, 16, 0, 0, 0x1000, 0)))
	}
	f.Add(words(1, 0xffffffff, 0, 0))
	f.Add(words(1, 3, 0, 0))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := newRig(t)
		rights := syscall.UnixRights(int(r.Share(0x1000, 0x1000).Fd()))
		go func() {
			_, _, _ = r.Conn.WriteMsgUnix(stream, rights, nil) // the server may hang up first
			_ = r.Conn.CloseWrite()
		}()
		_, _ = io.Copy(io.Discard, r.Conn)
		_ = r.wait()
		if len(r.Memory.windows) != 0 {
			t.Error("the guest's memory is still mapped")
		}
	})
}
