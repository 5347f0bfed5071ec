package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// page opens a file of one page, which like a uverbs node cannot be polled.
func page(t *testing.T) (File, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node")
	if err := os.WriteFile(path, make([]byte, os.Getpagesize()), 0o600); err != nil {
		t.Fatal(err)
	}
	f := must(Local().Open(path))
	t.Cleanup(func() { f.Close() })
	return f, path
}

// events adopts an eventfd, which starts out blocking like a completion channel.
func events(t *testing.T) File {
	t.Helper()
	node, _ := page(t)
	f := must(node.Adopt(FD(must(unix.Eventfd(0, unix.EFD_CLOEXEC)))))
	t.Cleanup(func() { f.Close() })
	return f
}

func startWaiters(ctx context.Context, f File, n int) <-chan error {
	results := make(chan error, n)
	for range n {
		go func() { results <- f.Wait(ctx) }()
	}
	time.Sleep(10 * time.Millisecond)
	return results
}

func expectWaiters(t *testing.T, results <-chan error, want error) {
	t.Helper()
	for range cap(results) {
		if err := <-results; !errors.Is(err, want) {
			t.Errorf("Wait = %v, want %v", err, want)
		}
	}
}

func TestWaitersHaveTheirOwnContexts(t *testing.T) {
	f := events(t)
	if _, err := f.Read(make([]byte, 8)); !errors.Is(err, unix.EAGAIN) {
		t.Fatalf("Read of an empty file = %v, want EAGAIN", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	parked := startWaiters(ctx, f, 2)
	patient := startWaiters(t.Context(), f, 4)
	queued := startWaiters(ctx, f, 2)
	cancel()
	expectWaiters(t, parked, context.Canceled)
	expectWaiters(t, queued, context.Canceled)
	if len(patient) > 0 {
		t.Fatalf("another's context ended a Wait with %v", <-patient)
	}

	must(f.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}))
	expectWaiters(t, patient, nil)
	if err := f.Wait(t.Context()); err != nil {
		t.Errorf("Wait on a file that is still readable = %v", err)
	}
}

func TestCloseEndsEveryCall(t *testing.T) {
	f := events(t)
	waiters := startWaiters(t.Context(), f, 4)
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	expectWaiters(t, waiters, fs.ErrClosed)

	_, read := f.Read(nil)
	_, write := f.Write(nil)
	_, mmap := f.Mmap(0, 1, Readable)
	for name, err := range map[string]error{
		"Read": read, "Write": write, "Mmap": mmap, "Ioctl": f.Ioctl(0, nil), "Wait": f.Wait(t.Context()), "Close": f.Close(),
	} {
		if !errors.Is(err, fs.ErrClosed) {
			t.Errorf("%s after Close = %v", name, err)
		}
	}
}

func TestFileThatCannotBePolled(t *testing.T) {
	f, _ := page(t)
	if err := f.Wait(t.Context()); err != nil {
		t.Errorf("Wait = %v", err)
	}
	arg := make([]byte, 4)
	if allocs := testing.AllocsPerRun(10, func() { _ = f.Ioctl(unix.TIOCINQ, arg) }); allocs != 0 {
		t.Errorf("Ioctl allocates %v times", allocs)
	}
	if unread := *(*int32)(unsafe.Pointer(&arg[0])); int(unread) != os.Getpagesize() {
		t.Errorf("FIONREAD = %d, want a page", unread)
	}
	if err := f.Ioctl(unix.TCGETS, nil); !errors.Is(err, unix.ENOTTY) {
		t.Errorf("unknown Ioctl = %v, want ENOTTY", err)
	}
}

func TestReleaseDetachesThenUnmaps(t *testing.T) {
	f, path := page(t)
	m := must(f.Mmap(0, os.Getpagesize(), Readable|Writable))
	m.Bytes[0] = 1
	if err := m.Release(); err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	m.Bytes[0] = 2
	if got := must(os.ReadFile(path))[0]; got != 1 {
		t.Errorf("the file holds %d, want the 1 stored before Release", got)
	}

	// Once unmapped, the address is a hole or some other mapping's.
	const mark = "still the overlay"
	copy(m.Bytes, mark)
	address := int64(uintptr(unsafe.Pointer(&m.Bytes[0])))
	memory := must(os.Open("/proc/self/mem"))
	defer memory.Close()
	marked := func() bool {
		found := make([]byte, len(mark))
		_, err := memory.ReadAt(found, address)
		return err == nil && string(found) == mark
	}
	if !marked() {
		t.Fatal("the pages went while the Mapping was reachable")
	}
	runtime.KeepAlive(m)
	for deadline := time.Now().Add(time.Minute); marked(); runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the pages outlive the Mapping")
		}
	}
}

func TestOpenNamesTheNode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "uverbs0")
	for _, open := range []func(string) (File, error){Local().Open, openCM} {
		var pathErr *fs.PathError
		if _, err := open(path); !errors.Is(err, fs.ErrNotExist) || !errors.As(err, &pathErr) || pathErr.Path != path {
			t.Errorf("open = %v, want ENOENT for %s", err, path)
		}
	}
	if cmOpener.holders != 0 {
		t.Errorf("a failed open left %d holders of the thread", cmOpener.holders)
	}
}
