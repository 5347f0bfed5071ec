package hca

import "github.com/doorbell-rdma/doorbell/sim/internal/transport"

// RingEvent is a ring entry, at the moment when the adapter reads
// or writes it. It is how a program that cannot be instrumented is traced.
type RingEvent struct {
	Kind    RingEventKind
	Service transport.Service // of a send WQE
	Queue   uint32            // the number of the QP, SRQ or CQ
	Index   uint32            // in the ring
	Bytes   []byte            // valid only during the call
}

// RingEventKind says what a RingEvent is of.
type RingEventKind uint8

// The kinds of event.
const (
	SendWQERead RingEventKind = iota
	RecvWQERead
	SRQWQERead
	CQEWritten
)

func (a *Adapter) emit(e RingEvent) {
	if a.Watch != nil {
		a.Watch(e)
	}
}
