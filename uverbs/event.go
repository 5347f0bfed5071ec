package uverbs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// Event is an asynchronous event. It needs no acknowledgement. At most one of
// Port, QP, CQ and SRQ is set.
type Event struct {
	Type EventType
	Port ib.Port
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
}

func (e Event) String() string {
	switch {
	case e.object() != nil:
		return fmt.Sprintf("%s: %v", e.object().label(), e.Type)
	case e.Port != 0:
		return fmt.Sprintf("port %d: %v", e.Port, e.Type)
	}
	return e.Type.String()
}

// EventType is what happened, numbered as enum ibv_event_type. An event of a
// type that is not listed here names no port or object.
type EventType uint8

// The event types.
const (
	EventCQError EventType = iota
	EventQPFatal
	EventQPRequestError
	EventQPAccessError
	EventEstablished // a packet arrived while the QP was in RTR
	EventSendsDrained
	EventPathMigrated
	EventPathMigrationError
	EventDeviceFatal
	EventPortActive
	EventPortError
	EventLIDChange
	EventPKeyChange
	EventSMChange
	EventSRQError
	EventSRQLimit
	EventLastWQE // a failed QP will take no more from its SRQ
	EventClientReregister
	EventGIDChange
)

var eventNames = [...]string{
	"CQ error", "QP fatal error", "invalid request", "access violation", "communication established",
	"send queue drained", "path migrated", "path migration failed", "device fatal error", "port active", "port error",
	"LID change", "P_Key change", "SM change", "SRQ error", "SRQ limit reached", "last WQE reached",
	"client reregistration", "GID table change",
}

func (t EventType) String() string {
	if int(t) < len(eventNames) {
		return eventNames[t]
	}
	return fmt.Sprintf("unknown(%d)", t)
}

// recentEvents is how many events are kept as they came. Of the older ones, the
// queue keeps each that still says something: see thin.
const recentEvents = 4096

// eventQueue holds what a goroutine of the device's has read. It reads events as
// they come, because a waiter must hear of a CQ's overrun even if nobody asks.
type eventQueue struct {
	reading sync.Mutex // held from the read of an event until it has taken effect
	raw     abi.AsyncEventDesc

	mu      sync.Mutex
	pending []Event
	kept    int // the length of pending after the last thin
	ready   signal
	ended   chan struct{}
	err     error // why it ended
}

// signal wakes one waiter, now or later.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// NextEvent waits for the device's next asynchronous event. Events wait until they
// are read, and one may outlive its object. Behind the last 4096, an event is
// dropped if the same one follows it, or if its QP, CQ or SRQ has been closed.
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	q := &d.events
	for ended := false; ; {
		if event, ok := q.pop(); ok {
			return event, nil
		}
		if ended {
			return Event{}, d.fail("wait for an event", q.err)
		}
		select {
		case <-q.ready:
		case <-q.ended:
			ended = true
		case <-ctx.Done():
			return Event{}, d.fail("wait for an event", ctx.Err())
		}
	}
}

func (q *eventQueue) pop() (Event, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == 0 {
		return Event{}, false
	}
	event := q.pending[0]
	q.pending = q.pending[1:]
	if len(q.pending) > 0 {
		q.ready.raise()
	}
	return event, true
}

func (q *eventQueue) push(event Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, event)
	if len(q.pending) > 2*max(q.kept, recentEvents) {
		q.thin()
	}
	q.ready.raise()
}

// thin bounds the memory of a program that never asks for events, by the number of its open objects.
func (q *eventQueue) thin() {
	last := map[Event]int{}
	for i, event := range q.pending {
		last[event] = i
	}
	var kept []Event
	for i, event := range q.pending {
		if i >= len(q.pending)-recentEvents || last[event] == i && !event.ofClosedObject() {
			kept = append(kept, event)
		}
	}
	q.pending, q.kept = kept, len(kept)
}

func (e Event) ofClosedObject() bool {
	o := e.object()
	return o != nil && o.dev.find(o.tag) == nil
}

func (e Event) object() *object {
	switch {
	case e.QP != nil:
		return &e.QP.object
	case e.CQ != nil:
		return &e.CQ.object
	case e.SRQ != nil:
		return &e.SRQ.object
	}
	return nil
}

func (q *eventQueue) start(d *Device) {
	q.ready, q.ended = newSignal(), make(chan struct{})
	go func() {
		defer close(q.ended)
		q.err = closedError{kindDevice}
		if err := d.watchEvents(); !errors.Is(err, ErrClosed) {
			q.err = fmt.Errorf("%w: %w", ErrDeviceFailed, err)
		}
		d.failCQs(q.err)
	}()
}

func (d *Device) watchEvents() (err error) {
	for err == nil {
		if err = d.readEvents(); err == nil {
			err = d.conn.Events.Wait(context.Background())
		}
	}
	return err
}

// readEvents dispatches all the events that the kernel holds.
func (d *Device) readEvents() error {
	q := &d.events
	q.reading.Lock()
	defer q.reading.Unlock()
	for {
		switch _, err := d.conn.Events.Read(abi.Bytes(&q.raw)); {
		case errors.Is(err, syscall.EAGAIN):
			return nil
		case err != nil:
			return err
		}
		d.dispatch(EventType(q.raw.EventType), q.raw.Element)
	}
}

func (d *Device) dispatch(t EventType, element uint64) {
	event := Event{Type: t}
	switch {
	case t == EventDeviceFatal:
		d.failCQs(ErrDeviceFailed)
	case t >= EventPortActive && t <= EventSMChange, t == EventClientReregister, t == EventGIDChange:
		event.Port = ib.Port(element)
		d.known.forget()
		if t == EventPortActive || t == EventPortError {
			for _, qp := range allTagged[*QP](d) {
				qp.portChanged(event.Port, t == EventPortActive)
			}
		}
	case t > EventGIDChange: // of a later kernel, so its element may be a port and not a tag
	default:
		switch about := d.find(command.Tag(element)).(type) {
		case *QP:
			event.QP = about
			if t == EventQPFatal || t == EventQPRequestError || t == EventQPAccessError {
				about.watch.failed(false, func() error { return errors.New(event.String()) })
			}
		case *SRQ:
			event.SRQ = about
		case *CQ:
			event.CQ = about
			about.abort(fmt.Errorf("%w: more completions were outstanding than its %d", ErrOverrun, about.Depth()))
		default:
			return // closed meanwhile
		}
	}
	d.events.push(event)
}

func (d *Device) find(tag command.Tag) resource {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tagged[tag]
}

// allTagged returns the device's open QPs, CQs or SRQs.
func allTagged[T resource](d *Device) (all []T) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.tagged {
		if wanted, ok := r.(T); ok {
			all = append(all, wanted)
		}
	}
	return all
}

func (d *Device) failCQs(err error) {
	for _, cq := range allTagged[*CQ](d) {
		cq.abort(err)
	}
}
