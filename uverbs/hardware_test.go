package uverbs_test

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
)

// These tests are of hosts that exist, and that the simulator does not model.

// editedFile lets a test change the kernel's answers.
type editedFile struct {
	host.File
	edit   func(answer []byte)
	closed func()
}

func (f editedFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.File.Ioctl(request, arg, lent...)
	for _, b := range lent {
		f.edit(b)
	}
	return err
}

func (f editedFile) Close() error {
	f.closed()
	return f.File.Close()
}

// editAnswer changes an answer if it has the size of a T.
func editAnswer[T any](answer []byte, change func(*T)) {
	if len(answer) == abi.Size[T]() {
		v := abi.Decode[T](answer)
		change(&v)
		copy(answer, abi.Bytes(&v))
	}
}

// cabledHost has a null device for each letter, whose port is up if that is a capital.
type cabledHost struct {
	nullHost
	letters string
	open    *atomic.Int32
}

func (h cabledHost) Devices() (devices []host.Device, _ error) {
	for _, letter := range h.letters {
		devices = append(devices, host.Device{Name: string(letter), Node: string(letter), Driver: abi.DriverMLX5, DriverABI: 1})
	}
	return devices, nil
}

func (h cabledHost) Open(node string) (host.File, error) {
	h.open.Add(1)
	return editedFile{must(h.nullHost.Open(node)), func(answer []byte) {
		if node >= "a" {
			editAnswer(answer, func(r *abi.QueryPortRespEx) { r.LegacyResp.State = uint8(ib.PortDown) })
		}
	}, func() { h.open.Add(-1) }}, nil
}

func TestDefaultDeviceHasAnActivePort(t *testing.T) {
	for letters, want := range map[string]string{"a": "a", "AB": "A", "abCD": "C", "abc": "a"} {
		h := cabledHost{letters: letters, open: new(atomic.Int32)}
		dev := try(uverbs.Open(h, ""))(t)
		if dev.Name() != want || h.open.Load() != 1 {
			t.Errorf("of %s: opened %s and left %d open, want only %s", letters, dev.Name(), h.open.Load(), want)
		}
		check(t, dev.Close())
	}
}

type hostWithoutAtomics struct{ host.Host }

func (h hostWithoutAtomics) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return editedFile{f, func(answer []byte) {
		editAnswer(answer, func(r *abi.ExQueryDeviceResp) { r.Base.AtomicCap = 0 })
	}, func() {}}, err
}

// On such a device, mlx5 refuses to move a QP that allows atomics to RTR.
func TestQPAllowsAtomicsOnlyIfItsDeviceHasThem(t *testing.T) {
	fabric := simtest.New(t)
	hosts := []host.Host{hostWithoutAtomics{fabric.Host(0)}, fabric.Host(1)}
	a, b := newEnd(hosts[0]), newEnd(hosts[1])
	defer a.dev.Close()
	defer b.dev.Close()
	check(t, errors.Join(a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{})))

	listener := try(cm.Listen(t.Context(), hosts[1], ":7", cm.Config{}))(t)
	defer listener.Close()
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(listener.Accept(t.Context())) }()
	client := try(cm.Dial(t.Context(), hosts[0], "host1:7", cm.Config{}))(t)
	defer client.Close()
	server := <-accepted
	defer server.Close()

	for i, qp := range []*uverbs.QP{a.qp, b.qp, client.QP(), server.QP()} {
		want := uverbs.RemoteRead | uverbs.RemoteAtomic*uverbs.Access(i%2)
		if got := try(qp.Query())(t).Access & (uverbs.RemoteRead | uverbs.RemoteAtomic); got != want {
			t.Errorf("QP %d allows %#x, want %#x", i, got, want)
		}
	}
}

// eventfulHost has a null device, all of whose event files read from events.
type eventfulHost struct {
	nullHost
	events chan abi.AsyncEventDesc
}

func (h eventfulHost) Open(string) (host.File, error) {
	return &eventfulFile{nullFile: nullFile{closed: make(chan struct{})}, host: h}, nil
}

type eventfulFile struct {
	nullFile
	host eventfulHost
	next atomic.Pointer[abi.AsyncEventDesc]
}

func (f *eventfulFile) Adopt(host.FD) (host.File, error) { return f.host.Open("") }

func (f *eventfulFile) Wait(context.Context) error {
	select {
	case event := <-f.host.events:
		f.next.Store(&event)
		return nil
	case <-f.closed:
		return fs.ErrClosed
	}
}

func (f *eventfulFile) Read(p []byte) (int, error) {
	event := f.next.Swap(nil)
	if event == nil {
		return 0, syscall.EAGAIN
	}
	return copy(p, abi.Bytes(event)), nil
}

func TestEventOfALaterKernelHarmsNoQueue(t *testing.T) {
	const speedChange, ports = 20, 8
	h := eventfulHost{events: make(chan abi.AsyncEventDesc, ports+1)}
	e := newEnd(h)
	defer e.dev.Close()
	for port := range uint64(ports) { // some of these are also the tags of the CQ and the QP
		h.events <- abi.AsyncEventDesc{EventType: speedChange, Element: port + 1}
	}
	h.events <- abi.AsyncEventDesc{EventType: uint32(uverbs.EventPortActive), Element: 1}
	for range ports {
		if event := try(e.dev.NextEvent(t.Context()))(t); event != (uverbs.Event{Type: speedChange}) {
			t.Fatalf("got the event %v", event)
		}
	}
	try(e.cq.Poll(make([]uverbs.Completion, 1)))(t)
}

// muteFile is a kernel that takes every command, and leaves its answers zero.
type muteFile struct{ host.BaseFile }

func (muteFile) Ioctl(uint32, []byte, ...[]byte) error { return nil }

func TestSoftRoCEThatNumbersNoAddressHandleRefusesDatagrams(t *testing.T) {
	device, _, err := rxe.Driver.Open(&command.Conn{File: muteFile{}})
	check(t, err)
	if _, err := device.CreateAH(provider.AHRequest{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("CreateAH gave %v, want ErrUnsupported", err)
	}
}
