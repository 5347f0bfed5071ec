//go:build vm && linux

package transfer_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// hack/test-vm runs these on soft-RoCE, and hack/test-mlx5 on the simulated card under mlx5_ib.

func guestDevices(t *testing.T) (first, second uverbs.DeviceInfo) {
	devices := try(uverbs.Devices(uverbs.Local()))(t)
	if len(devices) != 2 {
		t.Fatalf("the guest has %+v", devices)
	}
	slices.SortFunc(devices, func(a, b uverbs.DeviceInfo) int { return strings.Compare(a.Name, b.Name) })
	return devices[0], devices[1]
}

func onKernel(t *testing.T, client, server []string) *rig {
	r := &rig{T: t}
	config := transfer.Config{Secret: secret, Devices: client, Timeout: 2 * time.Minute}
	r.client = newEngine(t, uverbs.Local(), config)
	config.Listen, config.Devices = "127.0.0.1:0", server
	r.server = newEngine(t, uverbs.Local(), config)
	r.peer = try(r.client.Dial(t.Context(), r.server.Addr().String()))(t)
	return r
}

func acrossTheLink(t *testing.T) *rig {
	first, second := guestDevices(t)
	return onKernel(t, []string{first.Name}, []string{second.Name})
}

func TestVMTransfers(t *testing.T) {
	const size, page = 256 << 10, 4096
	r := acrossTheLink(t)
	local, remote := r.buffers(size)
	r.copies(remote, local)

	var reversed []transfer.Range
	for at := 0; at < size; at += page {
		reversed = append(reversed, transfer.Range{Local: at, Remote: size - page - at, Len: page})
	}
	check(t, r.peer.ReadBatch(t.Context(), local, remote.Descriptor(), reversed))
	for _, each := range reversed {
		if !bytes.Equal(local.Bytes()[each.Local:][:page], remote.Bytes()[each.Remote:][:page]) {
			t.Fatalf("the page of %+v differs", each)
		}
	}
	check(t, r.peer.Notify(t.Context(), remote.Descriptor(), []byte("landed")))
	if n := try(r.server.NextNotice(t.Context()))(t); string(n.Message) != "landed" {
		t.Errorf("the notice is %+v", n)
	}
	check(t, remote.Close())
	wantError(t, r.write(remote, local), transfer.ErrStale)
}

// Both engines have both devices, so each rail is a device that talks to itself.
func TestVMRailDiesAndReturns(t *testing.T) {
	run := func(command string) {
		if out, err := exec.Command("sh", "-ec", command).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	first, second := guestDevices(t)
	const switchPort = "ibportstate -t 10000 -C mlx5_0 -D 0,1 $((2 * ${GUEST:-0} + 2))" // where mlx5_1 is cabled
	kill, revive := switchPort+" disable", switchPort+" enable"
	if second.Driver == "rxe" { // the guest's two are on one cable, and would go down together
		run(`ip link add spare0 type veth peer name spare1; ip address add 198.51.100.1/24 dev spare0
			ip link set spare0 up; ip link set spare1 up; rdma link add rxe2 type rxe netdev spare0`)
		t.Cleanup(func() { run("rdma link delete rxe2; ip link delete spare0") })
		second.Name, kill, revive = "rxe2", "ip link set spare0 down", "ip link set spare0 up"
	}
	both := []string{first.Name, second.Name}
	r := onKernel(t, both, both)
	local, remote := r.buffers(128 << 10)
	until := func(bothRails bool) {
		t.Helper()
		for deadline := time.Now().Add(2 * time.Minute); (r.copies(remote, local)[1] > 0) != bothRails; time.Sleep(100 * time.Millisecond) {
			if time.Now().After(deadline) {
				ports, _ := exec.Command("rdma", "link").CombinedOutput()
				t.Fatalf("the rails stay %+v, on\n%s", r.client.Rails(), ports)
			}
		}
	}
	until(true)
	long := background(func() error {
		for r.client.Rails()[1].Up && t.Context().Err() == nil {
			if err := r.write(remote, local); err != nil {
				return err
			}
			time.Sleep(10 * time.Millisecond) // an emulated processor has other work too
		}
		return nil
	})
	run(kill)
	func() {
		defer run(revive)
		check(t, long())
		until(false)
	}()
	until(true)
}

// udmabuf returns memory, and a dma-buf of it from Linux's drivers/dma-buf/udmabuf.c.
func udmabuf(t *testing.T, size int) (memory []byte, fd int) {
	file := try(unix.MemfdCreate("pages", unix.MFD_ALLOW_SEALING))(t)
	defer unix.Close(file)
	check(t, unix.Ftruncate(file, int64(size)))
	try(unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK))(t)
	memory = try(unix.Mmap(file, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
	t.Cleanup(func() { check(t, unix.Munmap(memory)) })

	driver := try(unix.Open("/dev/udmabuf", unix.O_RDWR, 0))(t)
	defer unix.Close(driver)
	const create = 0x40187542 // UDMABUF_CREATE
	request := struct {
		memfd, flags uint32
		offset, size uint64
	}{memfd: uint32(file), size: uint64(size)}
	made, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(driver), create, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		t.Fatal(errno)
	}
	return memory, int(made)
}

func TestVMDMABuf(t *testing.T) {
	const size, offset = 256 << 10, 5000
	r := acrossTheLink(t)
	_, second := guestDevices(t)
	_, err := r.server.RegisterDMABuf(int(os.Stdout.Fd()), 0, size, "")
	if second.Driver == "rxe" {
		wantError(t, err, errors.ErrUnsupported)
		return
	}
	wantError(t, err, unix.EINVAL, "must be a dma-buf")
	if os.Getenv("RDMAVM") == "6.1" { // Debian builds it without udmabuf
		return
	}

	memory, fd := udmabuf(t, size)
	gpu, err := r.server.RegisterDMABuf(fd, offset, size-offset, locality.OfAdapter(uverbs.Local(), second.Name).Address())
	_, pastEnd := r.server.RegisterDMABuf(fd, offset, size, "")
	check(t, unix.Close(fd))
	check(t, err)
	wantError(t, pastEnd, unix.EINVAL)

	local := try(r.client.Register(random(size-offset, 4)))(t)
	check(t, r.write(gpu, local))
	if !bytes.Equal(memory[offset:], local.Bytes()) || !bytes.Equal(memory[:offset], make([]byte, offset)) {
		t.Error("the write misplaced bytes")
	}
	copy(memory, random(size, 5))
	check(t, r.peer.Read(t.Context(), local, gpu.Descriptor(), transfer.Range{Len: size - offset}))
	if !bytes.Equal(memory[offset:], local.Bytes()) {
		t.Error("the read misplaced bytes")
	}
	check(t, gpu.Close())
}

// The guest has one node.
func TestVMNodeOfMemory(t *testing.T) {
	memory := try(unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))(t)
	defer func() { check(t, unix.Munmap(memory)) }()
	if node, known := uverbs.Local().NodeOf(memory); known {
		t.Errorf("memory that was never touched is on node %d", node)
	}
	copy(memory, random(len(memory), 6))
	if node, known := uverbs.Local().NodeOf(memory); node != 0 || !known {
		t.Errorf("the node is %d, %v", node, known)
	}
}
