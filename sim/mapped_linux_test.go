package sim_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const readWrite = syscall.PROT_READ | syscall.PROT_WRITE

func mapPages(t *testing.T, pages int) []byte {
	b := got(syscall.Mmap(-1, 0, pages*os.Getpagesize(), readWrite, syscall.MAP_PRIVATE|syscall.MAP_ANON))
	t.Cleanup(func() { _ = syscall.Munmap(b) }) // the test may have done so
	return b
}

func TestRegisteringChecksEveryPage(t *testing.T) {
	page := os.Getpagesize()
	for name, c := range map[string]struct {
		protection int // of the middle page
		access     uverbs.Access
		want       error
	}{
		"writable":                  {readWrite, everyRight, nil},
		"read-only, to send":        {syscall.PROT_READ, 0, nil},
		"read-only, for peers":      {syscall.PROT_READ, uverbs.RemoteRead, nil},
		"read-only, to receive":     {syscall.PROT_READ, uverbs.LocalWrite, syscall.EFAULT},
		"read-only, to bind":        {syscall.PROT_READ, uverbs.BindWindows, syscall.EFAULT},
		"not even readable":         {syscall.PROT_NONE, 0, syscall.EFAULT},
		"not readable, for writing": {syscall.PROT_NONE, uverbs.RemoteWrite, syscall.EFAULT},
	} {
		t.Run(name, func(t *testing.T) {
			h := simtest.New(t).Host(0)
			a, b := newPeer(t, h, uverbs.QPConfig{}, 8), mapPages(t, 3)
			check(t, syscall.Mprotect(b[page:2*page], c.protection))
			pinned := h.Limits().Pinned
			if _, err := a.pd.Register(b[page-1:2*page+1], c.access); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
			if c.want != nil && h.Limits().Pinned != pinned {
				t.Error("the refused region stayed pinned")
			}
		})
	}
}

func TestRegisteringUnmappedMemory(t *testing.T) {
	a, b := newPeer(t, simtest.New(t).Host(0), uverbs.QPConfig{}, 8), mapPages(t, 1)
	check(t, syscall.Munmap(b))
	if _, err := a.pd.Register(b, 0); !errors.Is(err, syscall.EFAULT) || !strings.Contains(err.Error(), "not mapped") {
		t.Errorf("got %v, want EFAULT", err)
	}
}

func TestMemoryThatGoesAwayIsAFinding(t *testing.T) {
	protect := func(b []byte) error { return syscall.Mprotect(b, syscall.PROT_READ) }
	write := func(a, b *peer) error { return a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)) }
	read := func(a, b *peer) error { return a.qp.Read(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)) }
	add := func(a, b *peer) error {
		return a.qp.Post(&uverbs.Work{Op: uverbs.OpFetchAdd, Remote: b.mr.Remote(), Buffers: []uverbs.Buffer{a.mr.Slice(0, 8)}})
	}
	const requester, responder = 0, 1
	for name, c := range map[string]struct {
		end    int
		spoil  func([]byte) error
		post   func(a, b *peer) error
		status uverbs.Status
	}{
		"the source of a write": {requester, syscall.Munmap, write, uverbs.LocalProtectionError},
		"the target of a write": {responder, protect, write, uverbs.RemoteAccessError},
		"the source of a read":  {responder, syscall.Munmap, read, uverbs.RemoteAccessError},
		"the target of a read":  {requester, protect, read, uverbs.LocalProtectionError},
		"the word of an atomic": {responder, protect, add, uverbs.RemoteAccessError},
	} {
		t.Run(name, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
			owner := []*peer{a, b}[c.end]
			owner.buf = mapPages(t, 1)
			owner.mr = got(owner.pd.Register(owner.buf, everyRight))
			copy(a.buf, "a string")
			check(t, write(a, b))
			a.next(uverbs.Success)
			if !bytes.HasPrefix(b.buf, []byte("a string")) {
				t.Fatalf("%q arrived", b.buf[:8])
			}

			check(t, c.spoil(owner.buf))
			check(t, c.post(a, b))
			a.next(c.status)
			blames(t, f, sim.CauseMemoryGone, "mapped")
		})
	}
}
