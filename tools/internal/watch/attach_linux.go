package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// kernelSource is the attached programs, and the queue that they fill.
type kernelSource struct {
	objects *ebpf.Collection
	links   []link.Link
	queue   *ringbuf.Reader
	epoch   time.Time // when CLOCK_MONOTONIC was zero
}

func attach(o *options, warnf func(string, ...any)) (source, error) {
	if _, err := os.Stat(fmt.Sprint("/proc/", o.pid)); o.pid != 0 && err != nil {
		return nil, fmt.Errorf("there is no process %d", o.pid)
	}
	if err := checkPrivilege(); err != nil {
		return nil, err
	}
	types := btf.NewCache()
	spec, err := describe(o, types, warnf)
	if err != nil {
		return nil, err
	}
	s := &kernelSource{}
	if err := s.load(spec, types); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func checkPrivilege() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	if sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("attaching to kernel modules needs CAP_SYS_ADMIN; run as root")
	}
	return nil
}

// describe returns the maps, and the programs for each module that is loaded.
func describe(o *options, types *btf.Cache, warnf func(string, ...any)) (*ebpf.CollectionSpec, error) {
	var present []probe
	var absent []string
	for _, p := range probes {
		if _, err := os.Stat("/sys/module/" + p.module); err == nil {
			present = append(present, p)
		} else if !slices.Contains(absent, p.module) {
			absent = append(absent, p.module)
		}
	}
	if present == nil {
		return nil, fmt.Errorf("this kernel has loaded none of the RDMA modules %v, so there is nothing to watch", absent)
	}
	for _, module := range absent {
		warnf("the module %s is not loaded, so its calls are not watched", module)
	}

	kernel, err := types.Kernel()
	if err != nil {
		return nil, fmt.Errorf("the kernel must be built with CONFIG_DEBUG_INFO_BTF: %w", err)
	}
	a := assembler{pid: o.pid}
	if a.dentryAt, err = offsetOf(kernel, "file", "f_path", "dentry"); err != nil {
		return nil, err
	}
	if a.nameAt, err = offsetOf(kernel, "dentry", "d_name", "name"); err != nil {
		return nil, err
	}
	spec := &ebpf.CollectionSpec{
		Maps: map[string]*ebpf.MapSpec{
			eventsMap:  {Type: ebpf.RingBuf, MaxEntries: uint32(o.buffer)},
			startedMap: {Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: 1 << 14},
			lostMap:    {Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1},
		},
		Programs: map[string]*ebpf.ProgramSpec{},
	}
	for _, p := range present {
		// The helpers that read memory are only for programs under a GPL-compatible licence.
		entry := ebpf.ProgramSpec{Type: ebpf.Tracing, AttachTo: p.function, License: "Dual BSD/GPL"}
		exit := entry
		entry.AttachType, entry.Instructions = ebpf.AttachTraceFEntry, a.entry()
		exit.AttachType, exit.Instructions = ebpf.AttachTraceFExit, a.exit(p)
		spec.Programs["enter "+p.function], spec.Programs["leave "+p.function] = &entry, &exit
	}
	return spec, nil
}

// offsetOf returns where a member of a member of a kernel struct lies.
func offsetOf(kernel *btf.Spec, name string, path ...string) (int32, error) {
	var outer *btf.Struct
	if err := kernel.TypeByName(name, &outer); err != nil {
		return 0, fmt.Errorf("find struct %s in the kernel's BTF: %w", name, err)
	}
	offset, ok := findMember(outer, path)
	if !ok {
		return 0, fmt.Errorf("this kernel's struct %s has no %v", name, path)
	}
	return int32(offset.Bytes()), nil
}

func findMember(in btf.Type, path []string) (btf.Bits, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch in := btf.UnderlyingType(in).(type) {
	case *btf.Struct:
		members = in.Members
	case *btf.Union:
		members = in.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if offset, ok := findMember(m.Type, rest); ok {
			return m.Offset + offset, true
		}
	}
	return 0, false
}

func (s *kernelSource) load(spec *ebpf.CollectionSpec, types *btf.Cache) (err error) {
	const needs = "Linux 5.11 or later with CONFIG_DEBUG_INFO_BTF_MODULES and CONFIG_FUNCTION_TRACER, outside lockdown and any user namespace"
	if s.objects, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: types}); err != nil {
		return fmt.Errorf("load the eBPF programs, which need %s: %w", needs, err)
	}
	if s.queue, err = ringbuf.NewReader(s.objects.Maps[eventsMap]); err != nil {
		return err
	}
	for name, program := range s.objects.Programs {
		l, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return fmt.Errorf("attach the program %q, which needs %s: %w", name, needs, err)
		}
		s.links = append(s.links, l)
	}
	var now unix.Timespec
	err = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	s.epoch = time.Now().Add(-time.Duration(now.Nano()))
	return err
}

func (s *kernelSource) detach() {
	for _, l := range s.links {
		l.Close()
	}
	s.links = nil
}

func (s *kernelSource) Close() error {
	s.detach()
	if s.queue != nil {
		s.queue.Close()
	}
	if s.objects != nil {
		s.objects.Close()
	}
	return nil
}

func (s *kernelSource) lost() (n uint64) {
	_ = s.objects.Maps[lostMap].Lookup(uint32(0), &n) // an array has every key
	return n
}

func (s *kernelSource) next(ctx context.Context) (event, error) {
	for {
		if ctx.Err() != nil {
			s.detach() // or a busy process could keep the queue from ever emptying
		}
		const patience = 100 * time.Millisecond
		s.queue.SetDeadline(time.Now().Add(patience))
		queued, err := s.queue.Read()
		switch {
		case err == nil:
			return s.parse(queued.RawSample), nil
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return event{}, err
		case s.links == nil:
			return event{}, ctx.Err()
		}
	}
}

func (s *kernelSource) parse(sample []byte) event {
	r := abi.Decode[record](sample)
	data := sample[abi.Size[record]():][:r.Copied]
	e := event{
		Time: s.epoch.Add(time.Duration(r.End)), Duration: time.Duration(r.End - r.Start),
		PID: r.PID, Process: unix.ByteSliceToString(r.Process[:]), Node: unix.ByteSliceToString(r.Node[:]),
	}
	var failure error
	if r.Result < 0 {
		errno := syscall.Errno(-r.Result)
		failure, e.Errno = errno, cmp.Or(unix.ErrnoName(errno), errno.Error())
	}
	switch r.Kind {
	case verbsIoctl:
		e.Call = trace.ParseIoctl(uint32(r.Request), data, nil, nil).Name
	case commandWrite:
		e.Call = trace.ParseWrite(e.Node, data, nil, nil).Name
	default:
		d := trace.ParseDatagram(data)
		d.Sent = r.Kind == madWrite
		if d.Sent {
			d.Err = failure
		}
		e.carry(d, int(r.Length)-abi.Size[abi.MADHdr]())
	}
	return e
}
