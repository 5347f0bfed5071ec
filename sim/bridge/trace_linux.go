//go:build amd64 || arm64

package bridge

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// tracer makes the calls on simulated files, and tells a watcher of them.
type tracer struct {
	kinds trace.Kinds
	watch func(trace.Event)
	hosts map[string]string // by the name of a node
	stops []func()
}

// ringTracer is a driver whose card can show the WQEs that it reads and the CQEs that it writes.
type ringTracer interface {
	TraceRings(watch func(trace.Event)) (stop func())
}

// commandTracer is a driver that can show the firmware commands that programs send.
type commandTracer interface {
	TraceCommands(watch func(trace.Event)) (stop func())
}

func newTracer(m *machine.Machine, config Config) *tracer {
	if config.Watch == nil {
		return &tracer{}
	}
	t := &tracer{kinds: config.Trace, watch: config.Watch, hosts: map[string]string{}}
	hostOf := map[string]string{} // by the text of an ibdev file
	for i, device := range m.Kernel.Devices {
		hostOf[device.Name+"\n"] = m.Owners[i]
		emit := func(e trace.Event) { t.emit(path.Base(device.Node), e) }
		if rings, ok := device.Ops.(ringTracer); ok && t.kinds&(trace.WQE|trace.CQE) != 0 {
			t.stops = append(t.stops, rings.TraceRings(emit))
		}
		if commands, ok := device.Ops.(commandTracer); ok && t.kinds&trace.Command != 0 {
			t.stops = append(t.stops, commands.TraceCommands(emit))
		}
	}
	m.Kernel.Sysfs().Walk(func(name, text string) {
		if path.Base(name) == "ibdev" {
			t.hosts[path.Base(path.Dir(name))] = hostOf[text]
		}
	})
	t.hosts["rdma_cm"] = m.Owners[0]
	if slices.ContainsFunc(m.Owners, func(owner string) bool { return owner != m.Owners[0] }) {
		t.hosts["rdma_cm"] = "*" // it serves every adapter
	}
	return t
}

func (t *tracer) stop() {
	for _, stop := range t.stops {
		stop()
	}
}

func (t *tracer) emit(node string, e trace.Event) {
	if e.Kind&t.kinds != 0 {
		e.Time, e.Host, e.Node = time.Now(), t.hosts[node], node
		t.watch(e)
	}
}

func (t *tracer) opened(n *node, err error) {
	t.emit(n.name(), trace.Event{Kind: trace.Ioctl, Call: trace.Call{Name: "open", Err: err}})
}

func (t *tracer) ioctl(f *file, c kernel.Call, request uint32, arg memory.Address) error {
	if t.kinds&trace.Ioctl == 0 || f.node == nil {
		return f.Ioctl(c, request, arg)
	}
	touched := record(&c)
	err := f.Ioctl(c, request, arg)
	const sizeShift, sizeMask = 16, 1<<14 - 1
	bytes := touched.fetch(arg, int(request>>sizeShift&sizeMask))
	if request == abi.VerbsIoctl {
		bytes = touched.fetch(arg, int(abi.Decode[abi.IoctlHdr](bytes).Length))
	}
	t.emit(f.node.name(), trace.Event{Kind: trace.Ioctl, Call: trace.ParseIoctl(request, bytes, touched.at, err)})
	return err
}

func (t *tracer) write(f *file, c kernel.Call, buffer memory.Address, length int) (int, error) {
	if t.kinds&(trace.Ioctl|trace.MAD) == 0 || f.node == nil {
		return f.Write(c, buffer, length)
	}
	touched := record(&c)
	n, err := f.Write(c, buffer, length)
	switch name := f.node.name(); {
	case errors.Is(err, unix.EAGAIN): // a wait for an event is no command
	case strings.HasPrefix(name, "umad"):
		d := trace.ParseDatagram(touched.fetch(buffer, length))
		d.Sent, d.Err = true, err
		t.emit(name, trace.Event{Kind: trace.MAD, Datagram: d})
	default:
		t.emit(name, trace.Event{Kind: trace.Ioctl, Call: trace.ParseWrite(name, touched.fetch(buffer, length), touched.at, err)})
	}
	return n, err
}

func (t *tracer) read(f *file, c kernel.Call, buffer memory.Address, length int) (int, error) {
	n, err := f.Read(c, buffer, length)
	if t.kinds&trace.MAD != 0 && err == nil && f.node != nil && strings.HasPrefix(f.node.name(), "umad") {
		t.emit(f.node.name(), trace.Event{Kind: trace.MAD, Datagram: trace.ParseDatagram(record(&c).fetch(buffer, n))})
	}
	return n, err
}

// recorder notes where the kernel reads and writes during a call. That tells a
// command's addresses from its other numbers, some of which are pointers too.
type recorder struct {
	memory.Space
	starts []memory.Address
}

func record(c *kernel.Call) *recorder {
	r := &recorder{Space: c.Memory}
	c.Memory = r
	return r
}

// Read implements [memory.Space].
func (r *recorder) Read(address memory.Address, p []byte) error {
	r.starts = append(r.starts, address)
	return r.Space.Read(address, p)
}

// Write implements [memory.Space].
func (r *recorder) Write(address memory.Address, p []byte) error {
	r.starts = append(r.starts, address)
	return r.Space.Write(address, p)
}

func (r *recorder) at(address uint64, size int) []byte {
	if !slices.Contains(r.starts, memory.Address(address)) {
		return nil
	}
	return r.fetch(memory.Address(address), size)
}

// fetch returns the caller's bytes, up to more than any line of a trace shows.
func (r *recorder) fetch(address memory.Address, size int) []byte {
	const limit = 16 << 20
	b := make([]byte, min(size, limit))
	if r.Space.Read(address, b) != nil {
		return nil
	}
	return b
}
