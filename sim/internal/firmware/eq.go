package firmware

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// An EQE: struct mlx5_eqe in Linux's include/linux/mlx5/device.h, and the members of its union ev_data.
const (
	eventType    = 1
	eventSubtype = 3
	eventData    = 32
	eventOwner   = 63
	eventSize    = 64

	eventSlots      = eventData      // mlx5_eqe_cmd
	eventFailedCQ   = eventData      // mlx5_eqe_cq_err
	eventCQSyndrome = eventData + 11 // the same
	eventPort       = eventData + 8  // mlx5_eqe_port_state, in the top four bits
	eventQueueType  = eventData + 20 // mlx5_eqe_qp_srq
	eventQueueName  = eventData + 24 // mlx5_eqe_comp and mlx5_eqe_qp_srq

	indexMask = 1<<24 - 1
)

type event [eventSize]byte

func newEvent(kind hca.EventType) event { return event{eventType: byte(kind)} }

// eventQueue is an EQ. It interrupts once, and then waits to be armed again.
type eventQueue struct {
	memory.Region
	firmware *Firmware
	number   uint32
	entries  uint32
	uar      uint32
	vector   int
	mask     uint64 // of the types of event that it takes, besides its CQs' completions

	produced, consumed uint32
	armed, overran     bool
}

func (f *Firmware) createEQ(in, out ifc.Struct) error {
	c := in.At(ifc.CreateEqIn.EqContextEntry)
	eq := &eventQueue{firmware: f, number: 1, uar: c.Number(ifc.Eqc.UarPage), vector: int(c.Get(ifc.Eqc.Intr))}
	for f.eqs[eq.number] != nil {
		eq.number++
	}
	logSize := c.Get(ifc.Eqc.LogEqSize)
	switch {
	case eq.number > maxEQs:
		return refuse(ifc.CmdStatLimErr, "there are %d EQs", maxEQs)
	case logSize > logMaxEQSize:
		return badParameter("log_eq_size is %d", logSize)
	case eq.vector >= f.bus.Vectors:
		return badParameter("there is no vector %d", eq.vector)
	}
	_, noUAR := find(f.uars, c, ifc.Eqc.UarPage)
	// EQs are too few for their pages to count.
	r, _, err := f.newRing(pageList{in.At(ifc.CreateEqIn.Pas), c.Get(ifc.Eqc.LogPageSize), c.Get(ifc.Eqc.PageOffset)}, eventSize<<logSize)
	if err := cmp.Or(noUAR, err); err != nil {
		return err
	}
	firstMask := ifc.Field{Bits: 64} // no type of event that is modelled lies in the other three
	eq.Region, eq.entries, eq.mask = r, 1<<logSize, in.At(ifc.CreateEqIn.EventBitmask).Get(firstMask)
	f.eqs[eq.number] = eq
	out.Set(ifc.CreateEqOut.EqNumber, uint64(eq.number))
	return nil
}

func (f *Firmware) destroyEQ(in, _ ifc.Struct) error {
	eq, err := find(f.eqs, in, ifc.DestroyEqIn.EqNumber)
	if err == nil {
		delete(f.eqs, eq.number)
	}
	return err
}

func (eq *eventQueue) pending() uint32 { return (eq.produced - eq.consumed) & indexMask }

// push writes an EQE, and last of all the word that hands it over.
func (eq *eventQueue) push(e event) {
	if eq.firmware.eqs[eq.number] != eq { // a CQ has outlived it
		return
	}
	if eq.pending() >= eq.entries {
		eq.lose("is full")
		return
	}
	e[eventOwner] = byte(bit(eq.produced&eq.entries != 0))
	const body = eventSize - 4
	offset := uint64(eq.produced&(eq.entries-1)) * eventSize
	if eq.Write(offset, e[:body]) != nil || eq.Store32(offset+body, binary.NativeEndian.Uint32(e[body:])) != nil {
		eq.lose("is not in the guest's memory")
		return
	}
	eq.produced++
	eq.interrupt()
}

func (eq *eventQueue) lose(why string) {
	if !eq.overran {
		eq.firmware.bus.Log(fmt.Sprintf("EQ %d %s, and loses events", eq.number, why))
	}
	eq.overran = true
}

func (eq *eventQueue) interrupt() {
	if eq.armed && eq.pending() > 0 {
		eq.armed = false
		eq.firmware.bus.Interrupt(eq.vector)
	}
}

func (f *Firmware) subscribed(kind hca.EventType) bool {
	for _, eq := range f.eqs {
		if eq.mask>>kind&1 != 0 {
			return true
		}
	}
	return false
}

// broadcast gives an event to each EQ that has asked for its type.
func (f *Firmware) broadcast(e event) {
	for _, eq := range f.eqs {
		if eq.mask>>e[eventType]&1 != 0 {
			eq.push(e)
		}
	}
}

// queueEvents is the [hca.EventQueue] of a CQ, QP or SRQ.
type queueEvents struct {
	firmware    *Firmware
	completions *eventQueue // of a CQ
}

// Post implements [hca.EventQueue].
func (q queueEvents) Post(kind hca.EventType, number uint32) {
	e := newEvent(kind)
	if kind == hca.EventCQError {
		be.PutUint32(e[eventFailedCQ:], number)
		e[eventCQSyndrome] = ifc.CqErrorSyndromeCqOverrun
	} else {
		be.PutUint32(e[eventQueueName:], number)
	}
	if kind == hca.EventSRQLimit {
		e[eventQueueType] = ifc.EventQueueTypeRq
	}
	q.firmware.raise(e, number, q.completions)
}

// raise sends an event about a queue, or with zero about a port. A completion goes to its CQ's own EQ.
func (f *Firmware) raise(e event, number uint32, completions *eventQueue) {
	switch kind := hca.EventType(e[eventType]); {
	case f.listen != nil:
		f.listen(kind, number, e[:])
	case kind == hca.EventCompletion:
		completions.push(e)
	default:
		f.broadcast(e)
	}
}
