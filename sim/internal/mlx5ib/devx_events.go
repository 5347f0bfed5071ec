package mlx5ib

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

const (
	eventTypeSize = 2
	maxEventTypes = 16 // in one subscription

	// queueEvents has a bit for each type that is_legacy_obj_event_num allows.
	queueEvents = 1<<0x00 | 1<<0x01 | 1<<0x02 | 1<<0x03 | 1<<0x04 | 1<<0x05 | 1<<0x07 | 1<<0x10 | 1<<0x11 | 1<<0x12 | 1<<0x13 | 1<<0x14 | 1<<0x18 | 1<<0x1c | 1<<0x1d
)

// eventChannel is the file from which a program reads the events of its DEVX objects.
type eventChannel struct {
	kernel.BaseFile
	context *devx
	// omitsData makes an event its cookie alone. Such events merge until they are read.
	omitsData     bool
	subscriptions map[topic][]*subscription // nil once the channel is closed
	queue         []notice
}

// topic is a type of event from one queue, or with number zero from the ports.
type topic struct {
	kind   hca.EventType
	number uint32
}

type subscription struct {
	cookie uint64
	queued bool
}

type notice struct {
	from  *subscription
	bytes []byte
}

func createChannel(c *kernel.Command) {
	u := c.Context().(*userContext)
	channel := &eventChannel{
		context: &u.devx, subscriptions: map[topic][]*subscription{},
		omitsData: c.Flags(mlx5abi.AttrDEVXAsyncEventFDAllocFlags, mlx5abi.DEVXCrEvChFlagsOmitData) != 0,
	}
	channel.Readiness().Background = true
	u.channels = append(u.channels, channel)
	if c.Install(mlx5abi.AttrDEVXAsyncEventFDAllocHandle, channel); c.Failed() {
		channel.Release()
	}
}

func subscribe(c *kernel.Command) {
	u := devxContext(c)
	if c.Failed() {
		return
	}
	channel, _ := c.File(mlx5abi.AttrDEVXSubscribeEventFDHandle).(*eventChannel)
	c.Require(channel != nil && channel.context == &u.devx, syscall.EBADF)
	c.Require(!c.Has(mlx5abi.AttrDEVXSubscribeEventFDNum), syscall.EOPNOTSUPP) // the program's eventfd is out of reach
	allowed, raised, number := uint64(1)<<firmware.EventPortChange, []hca.EventType{firmware.EventPortChange}, uint32(0)
	if c.Has(mlx5abi.AttrDEVXSubscribeEventObjHandle) {
		object := objectOf(c, mlx5abi.AttrDEVXSubscribeEventObjHandle)
		allowed, raised, number = queueEvents, object.Events(), object.Number
	}
	list := c.InputBytes(mlx5abi.AttrDEVXSubscribeEventTypeNumList)
	c.Require(len(list)%eventTypeSize == 0 && len(list) <= maxEventTypes*eventTypeSize, syscall.EINVAL)
	var topics []topic
	for ; len(list) >= eventTypeSize; list = list[eventTypeSize:] {
		kind := binary.NativeEndian.Uint16(list)
		c.Require(allowed>>kind&1 != 0, syscall.EINVAL)
		if slices.Contains(raised, hca.EventType(kind)) {
			topics = append(topics, topic{hca.EventType(kind), number})
		}
	}
	cookie := kernel.Input[uint64](c, mlx5abi.AttrDEVXSubscribeEventCookie)
	if c.Failed() {
		return
	}
	for _, t := range topics {
		channel.subscriptions[t] = append(channel.subscriptions[t], &subscription{cookie: cookie})
	}
}

func (d *devx) unsubscribe(object firmware.Object) {
	for _, channel := range d.channels {
		for _, kind := range object.Events() {
			delete(channel.subscriptions, topic{kind, object.Number})
		}
	}
}

func (d *devx) deliver(kind hca.EventType, number uint32, eqe []byte) {
	for _, channel := range d.channels {
		for _, s := range channel.subscriptions[topic{kind, number}] {
			if s.queued {
				continue
			}
			bytes := binary.NativeEndian.AppendUint64(nil, s.cookie)
			if s.queued = channel.omitsData; !s.queued {
				bytes = append(bytes, eqe...)
			}
			channel.queue = append(channel.queue, notice{s, bytes})
			channel.Readiness().Set(true)
		}
	}
}

// Read returns one event.
func (f *eventChannel) Read(c kernel.Call, address memory.Address, length int) (int, error) {
	switch {
	case f.subscriptions == nil:
		return 0, syscall.EIO
	case len(f.queue) == 0:
		return 0, syscall.EAGAIN
	case length < len(f.queue[0].bytes):
		return 0, syscall.EINVAL
	}
	next := f.queue[0]
	next.from.queued, f.queue = false, f.queue[1:]
	f.Readiness().Set(len(f.queue) > 0)
	if err := c.Memory.Write(address, next.bytes); err != nil {
		return 0, err
	}
	return len(next.bytes), nil
}

// Release closes the channel. The end of its context does that too.
func (f *eventChannel) Release() {
	f.subscriptions, f.queue = nil, nil
	f.context.channels = slices.DeleteFunc(f.context.channels, func(other *eventChannel) bool { return other == f })
	f.Readiness().Set(true)
}
