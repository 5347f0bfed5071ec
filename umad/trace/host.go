package trace

import (
	"encoding/binary"
	"errors"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Wrap returns h with a watcher, which sees the events of these kinds as they
// happen, on the goroutine that causes them. It must not call the driver.
func Wrap(h host.Host, kinds Kinds, watch func(Event)) host.Host {
	return &tracedHost{Host: h, kinds: kinds, watch: watch}
}

type tracedHost struct {
	host.Host
	kinds Kinds
	watch func(Event)
}

func (h *tracedHost) Open(name string) (host.File, error) {
	file, err := h.Host.Open(name)
	f := &tracedFile{File: file, host: h, hostName: h.Name(), node: path.Base(name)}
	f.called(func() Call { return Call{Name: "open", Err: err} })
	if err != nil {
		return nil, err
	}
	return f, nil
}

type tracedFile struct {
	host.File
	host           *tracedHost
	hostName, node string
}

func (f *tracedFile) emit(e Event) {
	if e.Kind&f.host.kinds != 0 {
		e.Time, e.Host, e.Node = time.Now(), f.hostName, f.node
		f.host.watch(e)
	}
}

func (f *tracedFile) called(describe func() Call) {
	if f.host.kinds&Ioctl != 0 {
		f.emit(Event{Kind: Ioctl, Call: describe()})
	}
}

func (f *tracedFile) isUmad() bool { return strings.HasPrefix(f.node, "umad") }

func (f *tracedFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.File.Ioctl(request, arg, lent...)
	f.called(func() Call { return ParseIoctl(request, arg, lentMemory(append([][]byte{arg}, lent...)...), err) })
	return err
}

func (f *tracedFile) Write(p []byte, lent ...[]byte) (int, error) {
	n, err := f.File.Write(p, lent...)
	switch {
	case errors.Is(err, syscall.EAGAIN): // a poll for an event is no command
	case f.isUmad():
		d := ParseDatagram(p)
		d.Sent, d.Err = true, err
		f.emit(Event{Kind: MAD, Datagram: d})
	default:
		f.called(func() Call { return ParseWrite(f.node, p, lentMemory(lent...), err) })
	}
	return n, err
}

func (f *tracedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	if err == nil && f.isUmad() {
		f.emit(Event{Kind: MAD, Datagram: ParseDatagram(p[:n])})
	}
	return n, err
}

func (f *tracedFile) Hooks() host.Hooks {
	hooks := f.File.Hooks()
	if f.host.kinds&(WQE|CQE) == 0 {
		return hooks
	}
	inner := hooks.Trace
	hooks.Trace = func(e host.QueueEvent) {
		if inner != nil {
			inner(e)
		}
		f.emit(OfQueue(e))
	}
	return hooks
}

// ParseDatagram reads what is written to a umad device, or read from one: the
// kernel's header, and then the MAD.
func ParseDatagram(b []byte) Datagram {
	header := abi.Decode[abi.MADHdr](b)
	d := Datagram{LID: ib.LID(header.LID.Get()), QPN: ib.QPN(header.QPN.Get()), SL: ib.SL(header.SL)}
	d.Message = b[min(len(b), abi.Size[abi.MADHdr]()):]
	if header.GRHPresent != 0 {
		d.GID = header.GID
	}
	if header.Status != 0 {
		d.Err = abi.Errno(header.Status)
	}
	return d
}

var native = binary.NativeEndian
