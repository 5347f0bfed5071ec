//go:build judge && linux

package bridge_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	insideVariable = "DOORBELL_TEST_INSIDE"
	patience       = 2 * time.Minute
)

func isInside() bool { return os.Getenv(insideVariable) != "" }

// again returns the command that runs the calling test in a new process.
func again(t *testing.T) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd, hosts ...*sim.Host) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return bridge.Run(ctx, cmd, bridge.Config{Hosts: hosts})
}

// inside runs body as a program on a simulated pair.
func inside(t *testing.T, body func()) { insideWith(t, sim.AllChecks, body) }

func insideWith(t *testing.T, checks sim.Checks, body func()) {
	if isInside() {
		body()
		return
	}
	var output strings.Builder
	fabric, cmd := simtest.New(t), again(t)
	fabric.SetChecks(checks)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := run(t, cmd, fabric.Hosts()...); err != nil || !strings.Contains(output.String(), "--- PASS") {
		t.Fatalf("%v\n%s", err, &output)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// await polls in a program, which is killed if it takes too long.
func await(holds func() bool) {
	for !holds() {
		time.Sleep(10 * time.Millisecond)
	}
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

// end is one side of a connection.
type end struct {
	*uverbs.QP
	cq *uverbs.CQ
	mr *uverbs.MR
}

const regionSize = 1 << 20

func newEnd(t *testing.T, h host.Host, name string) end {
	device := must(uverbs.Open(h, name))
	t.Cleanup(func() { check(device.Close()) })
	pd, cq := must(device.AllocPD()), must(device.CreateCQ(uverbs.CQConfig{}))
	mr := must(pd.Register(make([]byte, regionSize), uverbs.LocalWrite|uverbs.RemoteWrite|uverbs.RemoteRead))
	return end{must(pd.CreateQP(uverbs.QPConfig{SendCQ: cq})), cq, mr}
}

func connectedPair(t *testing.T) (a, b end) {
	a, b = newEnd(t, host.Local(), "mlx5_0"), newEnd(t, host.Local(), "mlx5_1")
	check(errors.Join(a.Connect(b.Endpoint(), uverbs.ConnectConfig{}), b.Connect(a.Endpoint(), uverbs.ConnectConfig{})))
	return a, b
}

// outcome waits for the completion of what has been posted.
func (e end) outcome(posted error) uverbs.Status {
	check(posted)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var done [1]uverbs.Completion
	must(e.cq.Wait(ctx, done[:]))
	return done[0].Status
}

func (e end) write(to uverbs.Remote) uverbs.Status {
	return e.outcome(e.Write(0, 0, to, e.mr.Slice(0, regionSize)))
}

// expectTraffic shows that the simulator has survived.
func expectTraffic(t *testing.T) {
	t.Helper()
	a, b := connectedPair(t)
	copy(a.mr.Bytes()[regionSize-5:], "alive")
	if status := a.write(b.mr.Remote()); status != uverbs.Success || !bytes.Equal(a.mr.Bytes(), b.mr.Bytes()) {
		t.Errorf("a later write ends with %v, or its data differ", status)
	}
}

func mapPages(count int) []byte {
	return must(unix.Mmap(-1, 0, count*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
}

func rawCall(number uintptr, fd int, args ...uintptr) error {
	if _, _, errno := unix.Syscall(number, uintptr(fd), args[0], args[1]); errno != 0 {
		return errno
	}
	return nil
}

func TestJudgeBadPointers(t *testing.T) {
	inside(t, func() {
		fd := must(unix.Open("/dev/infiniband/uverbs0", unix.O_RDWR, 0))
		pages := mapPages(3)
		readOnly, closed := pages[4096:8192], pages[8192:]
		check(errors.Join(unix.Mprotect(readOnly, unix.PROT_READ), unix.Mprotect(closed, unix.PROT_NONE)))
		for _, address := range []uintptr{0, 8, uintptr(abi.Address(closed)) - 4, 1 << 63, ^uintptr(0)} {
			expect(t, fmt.Sprintf("ioctl at %#x", address), rawCall(unix.SYS_IOCTL, fd, abi.VerbsIoctl, address), unix.EFAULT)
			expect(t, fmt.Sprintf("write from %#x", address), rawCall(unix.SYS_WRITE, fd, address, 64), unix.EFAULT)
			expect(t, fmt.Sprintf("fstat to %#x", address), rawCall(unix.SYS_FSTAT, fd, address, 0), unix.EFAULT)
		}
		expect(t, "open of no name", rawCall(unix.SYS_OPENAT, unix.AT_FDCWD, 0, unix.O_RDWR), unix.EFAULT)

		pd := newEnd(t, host.Local(), "mlx5_0").PD()
		_, err := pd.Register(pages[:8192], uverbs.LocalWrite)
		expect(t, "register read-only memory for writing", err, unix.EFAULT)
		_, err = pd.Register(pages, 0)
		expect(t, "register memory with no access", err, unix.EFAULT)
		_, err = pd.Register(pages[:8192], 0)
		expect(t, "register read-only memory for reading", err, nil)
		expectTraffic(t)
	})
}

// A card keeps the pages that it has pinned. Here they are gone, so a write to
// them is lost as it would be on a card, and a read fails.
func TestJudgeUnmappedRegion(t *testing.T) {
	inside(t, func() {
		a, b := connectedPair(t)
		// Far from where Linux puts mappings, so that the hole stays one.
		at := must(unix.MmapPtr(-1, 0, unsafe.Add(nil, 1<<36), regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
		mr := must(b.PD().Register(unsafe.Slice((*byte)(at), regionSize), uverbs.LocalWrite|uverbs.RemoteWrite|uverbs.RemoteRead))
		check(unix.MunmapPtr(at, regionSize))
		expect(t, "write", a.write(mr.Remote()), uverbs.Success)
		if status := a.outcome(a.Read(0, 0, mr.Remote(), a.mr.Slice(0, 64))); status == uverbs.Success {
			t.Error("a read of unmapped memory succeeds")
		}
		expectTraffic(t)
	})
}

func TestJudgeNonsenseWQEs(t *testing.T) {
	insideWith(t, 0, func() {
		random := rand.NewChaCha8([32]byte{})
		for i, opcode := range []byte{0xff, 0x77, 0x01, 0x08, 0x09, 0x0a, 0x10, 0x11, 0x12, 0x25} {
			a, b := connectedPair(t)
			check(b.Recv(0, b.mr.Slice(0, regionSize)))
			wqe := make([]byte, 64)
			must(random.Read(wqe))
			wqe[3], wqe[7] = opcode, 4 // four segments
			status := a.outcome(a.MLX().Send.PostRaw(0, 0, wqe))
			if status == uverbs.Success || i < 2 && status != uverbs.LocalQPError {
				t.Errorf("random bytes with opcode %#x end with %v", opcode, status)
			}
			expect(t, "the next request", a.write(b.mr.Remote()), uverbs.Flushed)
		}
		expectTraffic(t)
	})
}

func TestJudgeDescriptors(t *testing.T) {
	inside(t, func() {
		dir := must(unix.Open("/dev", unix.O_DIRECTORY, 0))
		fd := must(unix.Openat(dir, "infiniband/uverbs1", unix.O_RDWR, 0))
		copied := must(unix.Dup(fd))
		check(unix.Close(fd))
		var stat unix.Stat_t
		var extended unix.Statx_t
		check(errors.Join(unix.Fstat(copied, &stat), unix.Statx(copied, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE, &extended)))
		if stat.Mode&unix.S_IFMT != unix.S_IFCHR || stat.Rdev != unix.Mkdev(231, 193) || extended.Rdev_minor != 193 {
			t.Errorf("a copy of uverbs1 has mode %o and numbers %#x and %d", stat.Mode, stat.Rdev, extended.Rdev_minor)
		}

		// An ordinary file is left alone, whatever its name and number.
		namesake := t.TempDir() + "/uverbs0"
		check(os.WriteFile(namesake, []byte("text"), 0o600))
		check(unix.Dup3(must(unix.Open(namesake, unix.O_RDWR, 0)), 800, 0))
		if text := must(io.ReadAll(os.NewFile(800, namesake))); string(text) != "text" {
			t.Errorf("an ordinary file reads as %q", text)
		}

		var opened []int
		var err error
		for err == nil {
			fd, err = unix.Open("/dev/infiniband/umad0", unix.O_RDWR, 0)
			opened = append(opened, fd)
		}
		if expect(t, "open in a full window", err, unix.EMFILE); len(opened) < 250 {
			t.Errorf("only %d opens succeed", len(opened))
		}
		for _, fd := range opened {
			_ = unix.Close(fd)
		}
		expectTraffic(t)
	})
}

func TestJudgeIssmIsExclusive(t *testing.T) {
	inside(t, func() {
		const node, isSM = "/dev/infiniband/issm1", 2
		capabilities := func() (mask uint32) {
			must(fmt.Sscan(string(must(os.ReadFile("/sys/class/infiniband/mlx5_1/ports/1/cap_mask"))), &mask))
			return mask
		}
		before := capabilities()
		first := must(unix.Open(node, unix.O_NONBLOCK, 0))
		if now := capabilities(); before&isSM != 0 || now != before|isSM {
			t.Errorf("capabilities go from %#x to %#x", before, now)
		}
		_, err := unix.Open(node, unix.O_NONBLOCK, 0)
		expect(t, "a second open", err, unix.EAGAIN)

		second := make(chan int)
		go func() { second <- must(unix.Open(node, unix.O_RDWR, 0)) }()
		select {
		case <-second:
			t.Fatal("a blocking open does not wait")
		case <-time.After(200 * time.Millisecond):
		}
		check(unix.Close(first))
		check(unix.Close(<-second))
		must(unix.Open(node, unix.O_NONBLOCK, 0))
	})
}

// Go's handlers have SA_RESTART, so a signal must not end a blocked read.
func TestJudgeBlockedReadRestarts(t *testing.T) {
	inside(t, func() {
		fd := must(unix.Open("/dev/infiniband/umad0", unix.O_RDWR, 0))
		thread, ended := make(chan int), make(chan error)
		go func() {
			runtime.LockOSThread()
			thread <- unix.Gettid()
			_, err := unix.Read(fd, make([]byte, 320))
			ended <- err
		}()
		reader := <-thread
		for range 5 {
			check(unix.Tgkill(os.Getpid(), reader, unix.SIGURG))
			for pending := true; pending; {
				select {
				case err := <-ended:
					t.Fatalf("the read ends with %v", err)
				case <-time.After(20 * time.Millisecond):
				}
				status := must(os.ReadFile(fmt.Sprintf("/proc/self/task/%d/status", reader)))
				pending = !bytes.Contains(status, []byte("SigPnd:\t0000000000000000"))
			}
		}
	})
}

func TestJudgeOnlyALoweredMemlockLimitCounts(t *testing.T) {
	inside(t, func() {
		pd := newEnd(t, host.Local(), "mlx5_0").PD()
		check(must(pd.Register(mapPages(1<<16), uverbs.LocalWrite)).Close())
		check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4096, Max: 4096}))
		_, err := pd.Register(mapPages(1), uverbs.LocalWrite)
		expect(t, "register beyond the limit", err, unix.ENOMEM)
	})
}

// The program and this process, which is host 1, write to each other until the
// program is killed.
func TestJudgeKilledInMidTransfer(t *testing.T) {
	meet := func(e end, from io.Reader, to io.Writer) (there uverbs.Remote) {
		var peer uverbs.Endpoint
		lines := bufio.NewScanner(from)
		next := func() []byte {
			if lines.Scan() && bytes.HasPrefix(lines.Bytes(), []byte("=== RUN")) {
				lines.Scan()
			}
			return lines.Bytes()
		}
		fmt.Fprintf(to, "%s\n", must(e.Endpoint().MarshalText()))
		check(errors.Join(peer.UnmarshalText(next()), e.Connect(peer, uverbs.ConnectConfig{})))
		fmt.Fprintf(to, "%s\n", must(e.mr.Remote().MarshalText()))
		check(there.UnmarshalText(next()))
		return there
	}
	if isInside() {
		e := newEnd(t, host.Local(), "")
		there := meet(e, os.Stdin, os.Stdout)
		for {
			if status := e.write(there); status != uverbs.Success {
				t.Fatalf("a write ends with %v", status)
			}
		}
	}

	fabric := simtest.New(t)
	cmd := again(t)
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	signals, ended := make(chan os.Signal, 1), make(chan error)
	go func() {
		ended <- bridge.Run(t.Context(), cmd, bridge.Config{Hosts: fabric.Hosts()[:1], Signals: signals})
	}()
	e := newEnd(t, fabric.Host(1), "")
	there := meet(e, stdout, stdin)
	status := uverbs.Success
	for writes := 0; status == uverbs.Success; writes++ {
		if status = e.write(there); writes == 20 {
			signals <- os.Kill
		}
	}
	expect(t, "a write to the dead program", status, uverbs.RetryExceeded)
	if err := <-ended; err == nil || err.Error() != "signal: killed" {
		t.Errorf("Run = %v", err)
	}
}

// rdma-core's rdma_client sends 16 bytes and waits for as many.
func TestJudgeStockClientReachesAServerInThisProcess(t *testing.T) {
	fabric := simtest.New(t)
	listener := must(cm.Listen(t.Context(), fabric.Host(1), ":7471", cm.Config{}))
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	var output strings.Builder
	cmd, ended := exec.Command("rdma_client", "-s", "10.0.0.2"), make(chan error, 1)
	cmd.Stdout, cmd.Stderr = &output, &output
	go func() {
		defer cancel()
		ended <- run(t, cmd, fabric.Host(0))
	}()

	request := must(listener.Next(ctx))
	e := newEnd(t, fabric.Host(1), request.Device)
	check(e.Recv(0, e.mr.Slice(0, 16)))
	conn := must(request.Accept(ctx, e.QP, nil))
	defer conn.Close()
	expect(t, "the receive", e.outcome(nil), uverbs.Success)
	expect(t, "the answer", e.outcome(e.Send(0, 0, e.mr.Slice(0, 16))), uverbs.Success)
	if err := <-ended; err != nil || !strings.Contains(output.String(), "rdma_client: end 0") {
		t.Errorf("%v\n%s", err, &output)
	}
}

func TestJudgeCancellingKillsEveryDescendant(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	fabric := simtest.New(t)
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	check(run(t, exec.Command("true"), fabric.Host(0))) // Go's poller opens its own on first use
	before := descriptors()

	cmd := exec.Command("sh", "-c", "setsid unshare -U sleep 1000 & exec ibv_asyncwatch")
	stdout := must(cmd.StdoutPipe())
	go func() {
		defer cancel()
		_, _ = bufio.NewReader(stdout).ReadString('\n')
	}()
	expect(t, "Run", bridge.Run(ctx, cmd, bridge.Config{Hosts: fabric.Hosts()}), context.Canceled)
	if after := descriptors(); after != before {
		t.Errorf("%d descriptors are open, and were %d", after, before)
	}
}

// The example has no Output line, since a plain test may not need Linux or rdma-core.
func TestJudgeExample(t *testing.T) {
	if isInside() {
		ExampleRun()
		return
	}
	if output := string(must(again(t).Output())); strings.Count(output, "PORT_ACTIVE") != 2 {
		t.Errorf("the example prints:\n%s", output)
	}
}
