package kernel

import (
	"container/heap"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// uverbsFile is an open /dev/infiniband/uverbsN and the objects made through it.
type uverbsFile struct {
	BaseFile
	device   *Device
	opener   *Process
	context  Context // nil until GET_CONTEXT
	id       uint32  // the context's, for the resource tracker
	orphaned bool    // its device was removed

	objects     []*object // by handle
	freeHandles handleHeap

	eventFiles []*eventFile
	firstAsync *eventFile // takes the events of objects that name no file
}

// firstDriverKind starts the numbers of the objects that a driver defines.
const firstDriverKind = 1 << 12 // UVERBS_ID_NS_SHIFT

// AnyKind is for [HandleOf] a method that takes every kind of object.
const AnyKind = 0xffff // UVERBS_IDR_ANY_OBJECT

// object is the core's side of anything that has a handle: struct ib_uobject.
type object struct {
	Resource
	kind    uint16 // abi.ObjectPD and so on
	handle  uint32
	id      uint32 // for the resource tracker
	users   int    // objects and multicast groups that refer to this one
	parents []*object
	origin  Origin

	events, completions EventSource
	source              sourceGID // of an AH
}

// parent returns the first object of a kind that o refers to, or nil.
func (o *object) parent(kind uint16) *object {
	for _, parent := range o.parents {
		if parent.kind == kind {
			return parent
		}
	}
	return nil
}

// handleHeap hands out the lowest free handle first, as Linux does.
type handleHeap []uint32

func (h handleHeap) Len() int           { return len(h) }
func (h handleHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h handleHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *handleHeap) Push(x any)        { *h = append(*h, x.(uint32)) }

func (h *handleHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// create gives a handle to what a driver has made, and reports whether it made
// anything. If the command fails later, the object is destroyed again.
func (c *Command) create(o *object, r Resource) bool {
	if r == nil {
		return false
	}
	f := c.file
	o.Resource, o.origin, o.id = r, c.Origin(), f.device.nextID(o.kind)
	for _, parent := range o.parents {
		parent.users++
	}
	if len(f.freeHandles) > 0 {
		o.handle = heap.Pop(&f.freeHandles).(uint32)
		f.objects[o.handle] = o
	} else {
		o.handle = uint32(len(f.objects))
		f.objects = append(f.objects, o)
	}
	f.device.objects[o.kind]++
	c.created = o
	return true
}

// Create makes an object of a driver's own kind, and puts its handle in attribute id.
func (c *Command) Create(id, kind uint16, r Resource) {
	o := &object{kind: kind}
	c.create(o, r)
	c.outputHandle(id, uint64(o.handle))
}

// find returns the object behind a handle, or fails the command. The errnos are
// those of Linux's lookup_get_idr_uobject and rdma_lookup_get_uobject.
func (c *Command) find(kind uint16, handle uint64) *object {
	objects := c.file.objects
	switch {
	case int64(handle) < 0:
		c.Fail(syscall.EINVAL)
	case handle >= uint64(len(objects)) || objects[handle] == nil:
		c.Fail(syscall.ENOENT)
	case objects[handle].kind != kind && kind != AnyKind:
		c.Fail(syscall.EINVAL)
	default:
		return objects[handle]
	}
	return nil
}

// as returns an object's resource, or the zero T for no object.
func as[T Resource](o *object) (resource T) {
	if o != nil {
		resource = o.Resource.(T)
	}
	return resource
}

// destroy frees an object that nothing uses.
func (c *Command) destroy(o *object) {
	c.Require(c.Failed() || o.users == 0, syscall.EBUSY)
	if !c.Failed() {
		c.Require(c.file.remove(o), syscall.EINVAL)
	}
}

// remove destroys an object, unless its card refuses.
func (f *uverbsFile) remove(o *object) (removed bool) {
	if needed, ok := o.Resource.(NeededResource); ok && needed.Free() != nil {
		return false
	}
	o.Destroy()
	o.source.drop()
	o.events.withdraw()
	o.completions.withdraw()
	for _, parent := range o.parents {
		parent.users--
	}
	f.objects[o.handle] = nil
	heap.Push(&f.freeHandles, o.handle)
	f.device.objects[o.kind]--
	return true
}

// sweep destroys what it can, users before what they use.
func (f *uverbsFile) sweep() (removed bool) {
	for _, kind := range [...]uint16{
		abi.ObjectQP, abi.ObjectAH, abi.ObjectMW, abi.ObjectMR, abi.ObjectSRQ, abi.ObjectCQ, abi.ObjectXRCD, abi.ObjectPD, firstDriverKind,
	} {
		for _, o := range f.objects {
			if o != nil && min(o.kind, firstDriverKind) == kind && f.remove(o) {
				removed = true
			}
		}
	}
	return removed
}

// Release destroys what the program left. The order of a driver's own objects is unknown, so it tries until none goes.
func (f *uverbsFile) Release() {
	for again := true; again; {
		again = f.sweep() && len(f.freeHandles) < len(f.objects)
	}
	for _, events := range f.eventFiles {
		events.hangUp()
	}
	if f.context != nil {
		f.context.Close()
		f.context = nil
	}
	f.device.files = slices.DeleteFunc(f.device.files, func(other *uverbsFile) bool { return other == f })
}

// Object describes something that a program has created and not destroyed.
type Object struct {
	Name   string // such as "QP 0x000102"
	Origin Origin
}

// Objects lists what was created through an open file. A driver's own kinds are
// left out, since programs do not make them knowingly.
func Objects(f File) []Object {
	uverbs, ok := f.(*uverbsFile)
	if !ok {
		return nil
	}
	var all []Object
	for _, o := range uverbs.objects {
		if o != nil && o.kind < firstDriverKind {
			all = append(all, Object{o.String(), o.origin})
		}
	}
	return all
}
