package hca

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// Status is why the firmware refused a command. It is the only kind of error
// that a command returns. The values are MLX5_CMD_STAT_*.
type Status uint8

// The statuses.
const (
	BadParameter     Status = 0x03
	LimitExceeded    Status = 0x08
	BadResourceState Status = 0x09
	BadQPState       Status = 0x10
	TooManyCQEs      Status = 0x40 // for the size that a CQ is to have
)

func (s Status) Error() string { return fmt.Sprintf("firmware status %#02x", uint8(s)) }

// EventType says what has happened to a queue. The values are those of enum
// mlx5_event in Linux's include/linux/mlx5/device.h.
type EventType uint8

// The types of event.
const (
	EventCompletion     EventType = 0x00 // it answers a request to arm a CQ
	EventEstablished    EventType = 0x02
	EventCQError        EventType = 0x04
	EventQPFatal        EventType = 0x05
	EventInvalidRequest EventType = 0x10
	EventAccessError    EventType = 0x11
	EventLastWQE        EventType = 0x13
	EventSRQLimit       EventType = 0x14
)

var qpEvents = [...]EventType{
	transport.Established:    EventEstablished,
	transport.Fatal:          EventQPFatal,
	transport.InvalidRequest: EventInvalidRequest,
	transport.AccessError:    EventAccessError,
	transport.LastWQEReached: EventLastWQE,
}

// EventQueue takes the interrupts of the queues that were created with it.
type EventQueue interface {
	// Post is given the number of the CQ, QP or SRQ.
	Post(event EventType, number uint32)
}
