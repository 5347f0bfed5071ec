package rdmacm

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// file is an open rdma_cm node: some ids, and one queue for their events.
type file struct {
	kernel.BaseFile
	stack  *Stack
	opener *kernel.Process
	ids    []*id
	events []*event
}

type event struct {
	abi.CMEventResp
	id      *id
	request *id     // the new id of a connection request
	member  *member // of a multicast event
}

func (s *Stack) open(p *kernel.Process) (kernel.File, error) {
	if err := s.refusal(); err != nil {
		return nil, err
	}
	f := &file{stack: s, opener: p}
	f.Readiness().Background = true // a connection's file is watched for as long as it lives
	return f, nil
}

func (f *file) Release() {
	for len(f.ids) > 0 {
		f.ids[len(f.ids)-1].destroy()
	}
}

func (f *file) push(events ...*event) {
	f.events = append(f.events, events...)
	f.Readiness().Set(len(f.events) > 0)
}

// withdraw removes the unread events that match, and returns them.
func (f *file) withdraw(matches func(*event) bool) (taken []*event) {
	f.events = slices.DeleteFunc(f.events, func(e *event) bool {
		if !matches(e) {
			return false
		}
		taken = append(taken, e)
		return true
	})
	f.push()
	return taken
}

// call is one command in progress.
type call struct {
	kernel.Call
	file    *file
	body    memory.Address
	in, out int // the lengths in its header
}

// Write runs a command. GET_EVENT returns EAGAIN where it would block.
func (f *file) Write(c kernel.Call, buffer memory.Address, length int) (int, error) {
	var header abi.CMCmdHdr
	size := abi.Size[abi.CMCmdHdr]()
	if length < size {
		return 0, syscall.EINVAL
	}
	if err := c.Memory.Read(buffer, abi.Bytes(&header)); err != nil {
		return 0, err
	}
	switch {
	case header.Cmd >= uint32(len(commands)) || size+int(header.In) > length:
		return 0, syscall.EINVAL
	case commands[header.Cmd] == nil:
		return 0, syscall.ENOSYS
	}
	if header.Cmd != abi.CMCmdGetEvent { // how often that is tried depends on timing
		if err := f.stack.refusal(); err != nil {
			return 0, err
		}
	}
	if err := commands[header.Cmd](&call{c, f, buffer + memory.Address(size), int(header.In), int(header.Out)}); err != nil {
		return 0, err
	}
	return length, nil
}

// laterFields is how many bytes newer kernels have added to those requests and responses that have grown.
const laterFields = 8

// command adapts a handler whose response needs at least so much room.
func command[Request any](room int, handle func(*call, *Request) error) func(*call) error {
	return func(c *call) error {
		if c.out < room {
			return syscall.ENOSPC
		}
		request := new(Request)
		b := abi.Bytes(request)
		switch any(request).(type) {
		case *abi.CMConnect, *abi.CMAccept:
			if c.in < len(b)-laterFields {
				return syscall.EINVAL
			} else if c.in < len(b) {
				b = b[:len(b)-laterFields]
			}
		}
		if err := c.Memory.Read(c.body, b); err != nil {
			return err
		}
		return handle(c, request)
	}
}

// respond writes as much of a response as the caller has room for.
func (c *call) respond(address uint64, response []byte) error {
	return c.Memory.Write(memory.Address(address), response[:min(len(response), c.out)])
}

// with runs a command on one of the file's ids, unless that has lost its device.
func (f *file) with(number uint32, run func(*id) error) error {
	return f.withAny(number, func(i *id) error {
		if i.state == evicted {
			return syscall.ENXIO
		}
		return run(i)
	})
}

func (f *file) withAny(number uint32, run func(*id) error) error {
	switch i := f.stack.ids[number]; {
	case i == nil:
		return syscall.ENOENT
	case i.file != f:
		return syscall.EINVAL
	default:
		return run(i)
	}
}

// withDevice is with, for a command that needs the id to be bound to a device.
func (f *file) withDevice(number uint32, run func(*id) error) error {
	return f.with(number, func(i *id) error {
		if i.link == nil {
			return syscall.EINVAL
		}
		return run(i)
	})
}

func getEvent(c *call, request *abi.CMGetEvent) error {
	f := c.file
	if len(f.events) == 0 {
		return syscall.EAGAIN
	}
	e := f.events[0]
	if err := c.respond(request.Response, abi.Bytes(&e.CMEventResp)); err != nil {
		return err
	}
	f.events = slices.Delete(f.events, 0, 1)
	f.push()
	e.id.reported++
	if e.member != nil {
		e.member.reported++
	} else if e.request != nil {
		e.id.backlog++
	}
	return nil
}
