package kernel

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// eventFile is a completion channel or an asynchronous event file.
type eventFile struct {
	BaseFile
	kind    uint16 // abi.ObjectCompChannel or abi.ObjectAsyncEvent
	owner   *uverbsFile
	closed  bool
	channel misuse.Channel

	queue  []event // from next on
	next   int
	unread int // events in the queue that were not withdrawn

	message [16]byte // here so that a read allocates nothing
}

// ChannelOf returns nil for any file but a completion channel.
func ChannelOf(f File) *misuse.Channel {
	if events, _ := f.(*eventFile); events != nil && events.kind == abi.ObjectCompChannel {
		return &events.channel
	}
	return nil
}

type event struct {
	source *EventSource
	kind   uint32
}

// EventSource is one object's end of an event file.
type EventSource struct {
	file      *eventFile // nil if nobody listens
	element   uint64     // the program's name for the object, or a port number
	unread    int
	reported  uint32
	withdrawn bool
	copies    []*EventSource // of an object that several programs share
}

// copyTo has another source raise the same events, until it is withdrawn.
func (s *EventSource) copyTo(other *EventSource) {
	s.copies = append(slices.DeleteFunc(s.copies, func(c *EventSource) bool { return c.withdrawn }), other)
}

// Raise queues an event. kind is abi.EventQPFatal or the like, and zero for a completion.
func (s *EventSource) Raise(kind uint32) {
	for _, other := range s.copies {
		other.Raise(kind)
	}
	if f := s.file; f != nil && !f.closed && !s.withdrawn {
		f.queue = append(f.queue, event{s, kind})
		s.unread++
		f.count(1)
	}
}

// withdraw takes back the unread events of an object that is being destroyed.
// They stay in the queue, and Read skips them.
func (s *EventSource) withdraw() {
	s.withdrawn = true
	if s.file != nil {
		s.file.count(-s.unread)
	}
}

func (f *eventFile) count(change int) {
	f.unread += change
	if f.unread == 0 {
		f.next = len(f.queue)
	}
	if f.next > len(f.queue)/2 {
		f.queue, f.next = slices.Delete(f.queue, 0, f.next), 0
	}
	f.ready.Set(f.unread > 0 || f.closed)
}

// Read returns one event.
func (f *eventFile) Read(c Call, address memory.Address, length int) (int, error) {
	size := abi.Size[abi.AsyncEventDesc]()
	if f.kind == abi.ObjectCompChannel {
		size = abi.Size[abi.CompEventDesc]()
	}
	switch {
	case f.unread == 0 && f.closed:
		return 0, syscall.EIO
	case f.unread == 0:
		return 0, syscall.EAGAIN
	case length < size:
		return 0, syscall.EINVAL
	}
	for f.queue[f.next].source.withdrawn {
		f.next++
	}
	e := f.queue[f.next]
	f.next++
	e.source.unread--
	e.source.reported++
	f.count(-1)

	// A completion event is the first half of an asynchronous one.
	copy(f.message[:], abi.Bytes(&abi.AsyncEventDesc{Element: e.source.element, EventType: e.kind}))
	if err := c.Memory.Write(address, f.message[:size]); err != nil {
		return 0, err
	}
	return size, nil
}

func (f *eventFile) hangUp() {
	f.closed = true
	f.count(0)
}

// Release stops the file from collecting events.
func (f *eventFile) Release() {
	f.hangUp()
	f.owner.eventFiles = slices.DeleteFunc(f.owner.eventFiles, func(other *eventFile) bool { return other == f })
}

func (c *Command) installEventFile(kind uint16) (*eventFile, host.FD) {
	f := &eventFile{kind: kind, owner: c.file}
	f.ready.Background = kind == abi.ObjectAsyncEvent
	fd, err := c.Process.FrontEnd.Install(f)
	c.Fail(err)
	if err != nil {
		return nil, 0
	}
	c.file.eventFiles = append(c.file.eventFiles, f)
	return f, fd
}

func allocAsyncFile(c *Command) {
	f, fd := c.installEventFile(abi.ObjectAsyncEvent)
	if c.file.firstAsync == nil {
		c.file.firstAsync = f
	}
	c.outputHandle(abi.AttrAsyncEventAllocFDHandle, uint64(fd))
}

func createChannel(c *Command) {
	request[abi.CreateCompChannel](c)
	// A bad response address must not leave a descriptor that nobody knows of.
	respond(c, abi.CreateCompChannelResp{})
	if !c.Failed() {
		_, fd := c.installEventFile(abi.ObjectCompChannel)
		respond(c, abi.CreateCompChannelResp{FD: uint32(fd)})
	}
}

// asyncSource returns the source of a new object's asynchronous events.
func (c *Command) asyncSource(fdAttr, userHandleAttr uint16) EventSource {
	file := c.attr(fdAttr).events
	if file == nil {
		file = c.file.firstAsync
	}
	return EventSource{file: file, element: Input[uint64](c, userHandleAttr)}
}

// Raise gives every program that has the device open an event about a port, or
// with port 0 about the device. kind is abi.EventPortActive or the like.
func (d *Device) Raise(kind uint32, port uint8) {
	for _, uverbs := range d.files {
		for _, f := range uverbs.eventFiles {
			if f.kind == abi.ObjectAsyncEvent {
				source := &EventSource{file: f, element: uint64(port)}
				source.Raise(kind)
			}
		}
	}
}
