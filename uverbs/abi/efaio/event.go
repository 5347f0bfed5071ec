package efaio

import (
	"fmt"
	"slices"
)

// Event is one thing that a driver wrote for an EFA or read from it.
type Event struct {
	Kind  EventKind
	Queue uint32 // the number of the QP or CQ
	Index uint32 // the descriptor's or CQE's index, or a doorbell's value
	Bytes []byte // valid only during the call
}

// EventKind says what an Event is of.
type EventKind uint8

// The kinds of event.
const (
	EventSendWQE  EventKind = iota + 1
	EventRecvWQE            // all descriptors of one receive
	EventDoorbell           // of a send queue; it has no bytes
	EventArm                // it has no bytes
	EventCQE
)

// OfCQ reports whether the event is of a completion queue, and not of a work queue.
func (e Event) OfCQ() bool { return e.Kind == EventCQE || e.Kind == EventArm }

func (e Event) String() string {
	switch {
	case e.Kind == EventSendWQE && len(e.Bytes) >= SendWQESize:
		return fmt.Sprintf("send WQE: QPN 0x%06x, index %d, %v", e.Queue, e.Index, ParseSendWQE((*[SendWQESize]byte)(e.Bytes)))
	case e.Kind == EventRecvWQE:
		text := fmt.Sprintf("receive WQE: QPN 0x%06x, index %d,", e.Queue, e.Index)
		for desc := range slices.Chunk(e.Bytes[:len(e.Bytes)&^(RecvDescSize-1)], RecvDescSize) {
			text += " " + ParseRecvDesc((*[RecvDescSize]byte)(desc)).String()
		}
		return text
	case e.Kind == EventDoorbell:
		return fmt.Sprintf("doorbell: QPN 0x%06x, producer count %d", e.Queue, e.Index)
	case e.Kind == EventArm:
		return fmt.Sprintf("doorbell: CQ 0x%06x armed from index %d, after event %d", e.Queue, CQDoorbell(e.Index).Consumed(), CQDoorbell(e.Index).Events())
	case e.Kind == EventCQE:
		return fmt.Sprintf("CQE: %v (CQ 0x%06x, index %d)", ParseCQE(e.Bytes), e.Queue, e.Index)
	}
	return fmt.Sprintf("queue %#x event %d of %d bytes", e.Queue, e.Kind, len(e.Bytes))
}
