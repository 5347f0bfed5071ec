package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// kind is a type of object, in the order in which Close takes them.
type kind uint8

const (
	kindMW kind = iota // rxe keeps a QP while a window is bound to it
	kindQP
	kindAH
	kindSRQ
	kindXRCDomain
	kindMR
	kindPD
	kindCQ
	kindChannel
	kindDevice
)

func (k kind) String() string {
	return [...]string{"MW", "QP", "AH", "SRQ", "XRC domain", "MR", "PD", "CQ", "channel", "device"}[k]
}

// resource is the part of closing that differs between kinds.
type resource interface {
	// shut turns the data path away and wakes waiters. It may be called again.
	shut()
	// destroy has the kernel free the object.
	destroy() error
	// release frees our side, once the kernel has let go.
	release() error
}

// object is a node in a device's graph of what depends on what. The device's
// lock guards the graph, and is never held across a call to the kernel.
type object struct {
	dev  *Device
	self resource
	kind kind
	tag  command.Tag
	// number is how users know the object: a key, or a queue's number on the adapter. Zero means the tag.
	number uint32

	uses    []*object
	users   map[*object]struct{}
	calls   int  // kernel calls in progress that name the object
	closing bool // refuses new calls
	working bool // some goroutine is closing it now
	gone    bool
}

func (o *object) label() string {
	switch {
	case o.kind == kindDevice:
		return o.dev.info.Name
	case o.number != 0 || o.kind == kindQP: // an EFA has a QP 0
		return fmt.Sprintf("%s %v %#06x", o.dev.info.Name, o.kind, o.number)
	}
	return fmt.Sprintf("%s %v %d", o.dev.info.Name, o.kind, o.tag)
}

// fail wraps err, unless it is nil or names its object and operation already.
func (o *object) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if _, named := errors.AsType[*Error](err); named {
		return err
	}
	return &Error{Object: o.label(), Op: op, Err: err, Cause: o.dev.removal(err)}
}

// hold keeps objects open until unhold. Without it, a racing Close could hand
// their kernel handles to other objects.
func (d *Device) hold(objects ...*object) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range objects {
		switch {
		case o.dev != d:
			return fmt.Errorf("%w: the %v belongs to another Device", syscall.EINVAL, o.kind)
		case o.closing:
			return closedError{o.kind}
		}
	}
	for _, o := range objects {
		o.calls++
	}
	return nil
}

func (d *Device) unhold(objects ...*object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range objects {
		o.calls--
		if o.calls == 0 && o.closing {
			d.changed.Broadcast()
		}
	}
}

type closedError struct{ kind kind }

func (e closedError) Error() string { return "the " + e.kind.String() + " is closed" }
func (closedError) Unwrap() error   { return ErrClosed }

// do runs a call that names the object.
func (o *object) do(op string, call func() error) error {
	if err := o.dev.hold(o); err != nil {
		return o.fail(op, err)
	}
	defer o.dev.unhold(o)
	return o.fail(op, call())
}

// create makes o a new object that depends on uses, if build succeeds.
func (d *Device) create(op string, o *object, k kind, self resource, build func() error, uses ...*object) error {
	if err := d.hold(uses...); err != nil {
		return d.fail(op, err)
	}
	defer d.unhold(uses...)
	if d.provider == nil {
		return d.fail(op, d.info.Err)
	}
	*o = object{dev: d, self: self, kind: k, tag: command.Tag(d.lastTag.Add(1)), uses: uses}
	if err := build(); err != nil {
		return &Error{Object: d.label(), Op: op, Err: err, Cause: cmp.Or(d.removal(err), d.creationCause(err, k))}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts[k]++
	if k == kindQP || k == kindCQ || k == kindSRQ {
		d.tagged[o.tag] = self
	}
	for _, used := range uses {
		if used.users == nil {
			used.users = map[*object]struct{}{}
		}
		used.users[o] = struct{}{}
	}
	return nil
}

// close closes the object's users and then the object. If the kernel refuses,
// the object keeps its memory, and a later Close tries again.
func (o *object) close() error {
	users, proceed := o.beginClose()
	if !proceed {
		return nil
	}
	var err error
	for _, user := range users {
		err = errors.Join(err, user.close())
	}
	// Closing the device's file frees all that is left. If the device was
	// removed, the kernel has freed everything already.
	if err == nil || o.kind == kindDevice {
		if refusal := o.self.destroy(); refusal == nil || o.dev.removal(refusal) != nil {
			return errors.Join(err, o.fail("close", o.forget()))
		} else if err == nil {
			err = o.fail("close", refusal)
		}
	}
	o.dev.mu.Lock()
	defer o.dev.mu.Unlock()
	o.working = false
	o.dev.changed.Broadcast()
	return err
}

// beginClose waits until the caller alone is at work on the object, and returns its users.
func (o *object) beginClose() (users []*object, proceed bool) {
	d := o.dev
	d.mu.Lock()
	o.closing = true
	for o.working || o.calls > 0 {
		d.changed.Wait()
	}
	if o.gone {
		d.mu.Unlock()
		return nil, false
	}
	o.working = true
	users = slices.Collect(maps.Keys(o.users))
	d.mu.Unlock()

	o.self.shut()
	slices.SortFunc(users, func(a, b *object) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(b.tag, a.tag)) })
	return users, true
}

// forget releases an object that the kernel has freed, and any users that it freed with it.
func (o *object) forget() (err error) {
	d := o.dev
	d.mu.Lock()
	if o.gone {
		d.mu.Unlock()
		return nil
	}
	o.gone = true
	users := slices.Collect(maps.Keys(o.users))
	d.mu.Unlock()

	for _, user := range users {
		user.self.shut()
		err = errors.Join(err, user.forget())
	}
	err = errors.Join(err, o.self.release())

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, used := range o.uses {
		delete(used.users, o)
	}
	delete(d.tagged, o.tag)
	d.counts[o.kind]--
	o.closing, o.working = true, false
	d.changed.Broadcast()
	return err
}

// passive is the part of a resource with no waiters and no memory of its own.
type passive struct{}

func (passive) shut()          {}
func (passive) release() error { return nil }
