package mlx

// Event is one thing that the driver wrote for the adapter or read from it.
type Event struct {
	Kind      EventKind
	Transport Transport // of a WQE's queue pair; zero for an SRQ
	Queue     uint32    // the number of the QP, SRQ or CQ
	Index     uint32    // the WQE's or CQE's index, or the value of the doorbell record
	Bytes     []byte    // valid only during the call
}

// OfCQ reports whether the event is of a completion queue, and not of a work queue.
func (e Event) OfCQ() bool { return e.Kind == EventCQE || e.Kind == EventArm }

// EventKind says what an Event's bytes are.
type EventKind uint8

// The kinds of event.
const (
	EventSendWQE  EventKind = iota + 1 // a whole WQE, unwrapped
	EventRecvWQE                       // a receive's data segments
	EventSRQWQE                        // an SRQ entry: its link segment, then data segments
	EventDoorbell                      // what went to the register: 8 bytes, or a BlueFlame copy
	EventArm                           // the 8 bytes of a CQ's arm doorbell
	EventCQE                           // a CQE, before it is consumed
)
