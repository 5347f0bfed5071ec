package meet

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestKernelGivesUpAfterTheTimeout(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	option := func(name int) (value int) {
		_ = socket.Control(func(fd uintptr) { value, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, name) })
		return value
	}
	for timeout, want := range map[time.Duration]int{time.Millisecond: 4, 10 * time.Second: 12, time.Minute: 60, 1000 * time.Hour: 4 * 3600} {
		Probe(conn, timeout)
		if got := option(unix.TCP_KEEPIDLE) + option(unix.TCP_KEEPCNT)*option(unix.TCP_KEEPINTVL); got != want {
			t.Errorf("with a timeout of %v it waits %d s; want %d", timeout, got, want)
		}
	}
}
