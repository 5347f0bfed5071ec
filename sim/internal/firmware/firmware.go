// Package firmware plays the firmware of a ConnectX-6 with InfiniBand ports, for
// the mlx5 driver of a real kernel, and for programs that use DEVX under the simulated one.
//
// It takes the bytes of a command, carries it out on an [hca.Adapter], and
// returns the bytes of the answer. It also keeps what that package leaves to a
// kernel: event queues, and the addresses of rings on the bus. The guest is
// not trusted, so each number, size and address in a command is checked.
//
// Everything runs under the clock's lock.
package firmware

import (
	"errors"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx/fwcmd"
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// MaxCommandSize is the longest input or output that a command needs.
	MaxCommandSize = 16 << 20
	// headerSize is the part of an input or output that every command has.
	headerSize = 8

	// flushInterval is how often the receive rings of failed queue pairs are read.
	flushInterval = 5 * time.Millisecond
)

// Bus is the firmware's way out, through the PCI function.
type Bus struct {
	// Memory is the guest's, by bus address.
	Memory memory.Region
	// Interrupt raises one of Vectors vectors.
	Interrupt func(vector int)
	Vectors   int
	// Log hears of each command that is refused and each event that is lost.
	Log func(text string)
	// Trace, unless nil, is given each command and its answer as a line of text.
	Trace func(text string)
}

// Firmware runs one adapter for one guest at a time.
type Firmware struct {
	adapter *hca.Adapter
	bus     Bus
	flusher clock.Event
	// listen, unless nil, takes the events in place of the EQs.
	listen func(kind hca.EventType, number uint32, eqe []byte)
	caller uid // of the command that is running
	counts Counts

	enabled  bool
	pages    []uint64 // that the driver has lent
	logMaxQP uint64
	flipped  map[ib.Port]uint32 // bits of each port's capability mask
	announce bool               // the last command is to be followed by an event
	objects
}

// objects is what lasts from INIT_HCA to TEARDOWN_HCA.
type objects struct {
	initialized bool

	eqs   map[uint32]*eventQueue
	uars  map[uint32]*hca.UAR
	pds   map[uint32]uid
	xrcds map[uint32]uid
	users map[uint32]uid
	umems map[uint32]*umem
	keys  map[uint32]*hca.Key
	cqs   map[uint32]*completionQueue
	srqs  map[uint32]*sharedQueue
	qps   map[uint32]*queuePair

	management map[managementQP]*queuePair
	counters   map[uint32]*counterSet
	listed     int    // page addresses held for rings and UMEMs
	lastNumber uint32 // of a user or a UMEM
}

func newObjects() objects {
	return objects{
		initialized: true,
		eqs:         map[uint32]*eventQueue{}, uars: map[uint32]*hca.UAR{}, pds: map[uint32]uid{}, xrcds: map[uint32]uid{},
		users: map[uint32]uid{}, umems: map[uint32]*umem{},
		keys: map[uint32]*hca.Key{}, cqs: map[uint32]*completionQueue{}, srqs: map[uint32]*sharedQueue{}, qps: map[uint32]*queuePair{},
		management: map[managementQP]*queuePair{}, counters: map[uint32]*counterSet{},
	}
}

// New starts the firmware of an adapter. Call it once for each adapter.
func New(a *hca.Adapter, bus Bus) *Firmware {
	f := &Firmware{adapter: a, bus: bus, flipped: map[ib.Port]uint32{}}
	f.bus.Memory = countedMemory{bus.Memory, &f.counts.Reads}
	a.Monitor.Checker = new(misuse.Checker) // its checks are for programs, and a kernel is none
	a.PortWatchers = append(a.PortWatchers, f.portChanged)
	a.OnFlushing = f.flushSoon
	f.flusher.Fire = func() {
		a.PollFlushing()
		f.flushSoon()
	}
	for _, p := range a.Ports {
		mads.Of(p.Port).Driver = f.madReceiver(p.Number)
	}
	f.Reset()
	return f
}

// flushSoon keeps looking for receives that are posted in the Error state, since no doorbell announces them.
func (f *Firmware) flushSoon() {
	if f.adapter.Flushing() && !f.flusher.Pending() {
		f.adapter.Node.Fabric.Clock.Timeout(&f.flusher, flushInterval)
	}
}

// Reset frees all that the guest holds, and returns to the state after power-on.
func (f *Firmware) Reset() {
	f.freeObjects()
	f.enabled, f.pages, f.announce = false, nil, false
	f.logMaxQP = log2(f.adapter.Profile.MaxQPs)
}

func (f *Firmware) freeObjects() {
	f.eqs = nil
	for q := range inOrder(f.qps) {
		f.freeQP(q)
	}
	for s := range inOrder(f.srqs) {
		s.Destroy()
	}
	for cq := range inOrder(f.cqs) {
		cq.Destroy()
	}
	for k := range inOrder(f.keys) {
		k.Destroy()
	}
	for u := range inOrder(f.uars) {
		u.Free()
	}
	f.restoreCapabilityMasks()
	f.adapter.Node.Fabric.Clock.Cancel(&f.flusher)
	f.objects = objects{}
}

// Execute carries out the command in, and writes its status and answer to out.
func (f *Firmware) Execute(in, out []byte) {
	// The driver polls for the command that creates the queue for these events, and expects none for it.
	f.announce = f.subscribed(ifc.EventTypeCmd)
	f.counts.Commands++
	_ = f.execute(commands[opcodeOf(in)], in, out) // the answer has the status
}

func (f *Firmware) execute(c command, in, out ifc.Struct) error {
	clear(out)
	f.caller = uid(in.Get(callerUID))
	err := f.run(c, in, out)
	if err != nil {
		status := hca.Status(ifc.CmdStatIntErr)
		errors.As(err, &status)
		clear(out)
		out.Set(ifc.NopOut.Status, uint64(status))
		f.bus.Log(fmt.Sprintf("refused %s: %v", fwcmd.Name(opcodeOf(in)), err))
	}
	if f.bus.Trace != nil {
		f.bus.Trace(traceLine(in, out, err))
	}
	return err
}

func (f *Firmware) run(c command, in, out ifc.Struct) error {
	switch {
	case len(in) < headerSize:
		return refuse(ifc.CmdStatBadInpLenErr, "the input has %d bytes", len(in))
	case len(out) < headerSize:
		return refuse(ifc.CmdStatBadOutpLenErr, "the output has %d bytes", len(out))
	case c.run == nil:
		return refuse(ifc.CmdStatBadOpErr, "the simulator does not model it")
	case c.needs >= enabled && !f.enabled:
		return refuse(ifc.CmdStatBadSysStateErr, "ENABLE_HCA must come first")
	case c.needs >= initialized && !f.initialized:
		return refuse(ifc.CmdStatBadSysStateErr, "INIT_HCA must come first")
	}
	return c.run(f, in, out)
}

// Completed says that the answer to the last command is in its slot of the command queue.
func (f *Firmware) Completed(slot int) {
	if f.announce {
		e := newEvent(ifc.EventTypeCmd)
		be.PutUint32(e[eventSlots:], 1<<slot)
		f.broadcast(e)
	}
}

func refuse(status hca.Status, format string, args ...any) error {
	return fmt.Errorf("%s (%w)", fmt.Sprintf(format, args...), status)
}

func badParameter(format string, args ...any) error {
	return refuse(ifc.CmdStatBadParamErr, format, args...)
}

// find returns the object that a field names.
func find[T any](objects map[uint32]T, s ifc.Struct, field ifc.Field) (T, error) {
	object, exists := objects[s.Number(field)]
	if !exists {
		return object, refuse(ifc.CmdStatBadResErr, "%s %#x does not exist", field.Name, s.Number(field))
	}
	return object, nil
}
