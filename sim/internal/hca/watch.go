package hca

import "github.com/doorbell-rdma/doorbell/sim/internal/transport"

// Sighting is a ring entry, at the moment when the adapter reads
// or writes it. It is how a program that cannot be instrumented is traced.
type Sighting struct {
	Kind    SightingKind
	Service transport.Service // of a send WQE
	Queue   uint32            // the number of the QP, SRQ or CQ
	Index   uint32            // in the ring
	Bytes   []byte            // valid only during the call
}

// SightingKind says what a Sighting is of.
type SightingKind uint8

// The kinds of sighting.
const (
	SawSendWQE SightingKind = iota
	SawRecvWQE
	SawSRQWQE
	SawCQE
)

func (a *Adapter) saw(s Sighting) {
	if a.Watch != nil {
		a.Watch(s)
	}
}
