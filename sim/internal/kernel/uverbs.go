package kernel

import (
	"container/heap"
	"fmt"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

// uverbsFile is an open /dev/infiniband/uverbsN and the objects made through it.
type uverbsFile struct {
	BaseFile
	device   *Device
	opener   *Process
	context  *userContext // nil until GET_CONTEXT
	orphaned bool         // its device was removed

	objects     []object // by handle
	freeHandles handleHeap

	eventFiles  []*eventFile
	firstAsync  *eventFile // takes the events of objects that name no file
	recordPages map[memory.Address]*recordPage
}

// object is anything that has a handle.
type object interface {
	header() *objectHeader
	// destroy frees the adapter's side and whatever was pinned.
	destroy()
	fmt.Stringer
}

type objectHeader struct {
	kind    uint16 // abi.ObjectPD and so on
	handle  uint32
	users   int // objects that refer to this one
	parents []object
	origin  Origin
}

func (h *objectHeader) header() *objectHeader { return h }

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

// create gives a new object a handle. If the command fails later, the object
// is destroyed again.
func (c *command) create(kind uint16, o object, parents ...object) uint32 {
	f, h := c.file, o.header()
	h.kind, h.parents, h.origin = kind, parents, c.Origin
	for _, parent := range parents {
		parent.header().users++
	}
	if len(f.freeHandles) > 0 {
		h.handle = heap.Pop(&f.freeHandles).(uint32)
		f.objects[h.handle] = o
	} else {
		h.handle = uint32(len(f.objects))
		f.objects = append(f.objects, o)
	}
	f.device.objects[kind]++
	c.created = o
	return h.handle
}

func (f *uverbsFile) lookup(kind uint16, handle uint64) (object, error) {
	if int64(handle) < 0 {
		return nil, syscall.EINVAL
	}
	if handle >= uint64(len(f.objects)) || f.objects[handle] == nil {
		return nil, syscall.ENOENT
	}
	if f.objects[handle].header().kind != kind {
		return nil, syscall.EINVAL
	}
	return f.objects[handle], nil
}

// find returns the object that a write command names, or fails the command.
func find[T object](c *command, kind uint16, handle uint32) T {
	o, err := c.file.lookup(kind, uint64(handle))
	c.fail(err)
	found, _ := o.(T)
	return found
}

// destroy frees an object that nothing uses.
func (f *uverbsFile) destroy(o object) error {
	if qp, ok := o.(*queuePair); o.header().users > 0 || ok && len(qp.groups) > 0 {
		return syscall.EBUSY
	}
	f.remove(o)
	return nil
}

func (f *uverbsFile) remove(o object) {
	h := o.header()
	o.destroy()
	for _, parent := range h.parents {
		parent.header().users--
	}
	f.objects[h.handle] = nil
	heap.Push(&f.freeHandles, h.handle)
	f.device.objects[h.kind]--
}

// Release destroys what the program left, users before what they use.
func (f *uverbsFile) Release() {
	for _, kind := range [...]uint16{
		abi.ObjectQP, abi.ObjectAH, abi.ObjectMW, abi.ObjectMR, abi.ObjectSRQ, abi.ObjectCQ, abi.ObjectPD, mlx5abi.ObjectUAR,
	} {
		for _, o := range f.objects {
			if o != nil && o.header().kind == kind {
				f.remove(o)
			}
		}
	}
	for _, events := range f.eventFiles {
		events.hangUp()
	}
	if f.context != nil {
		f.context.close()
	}
	f.device.files = slices.DeleteFunc(f.device.files, func(other *uverbsFile) bool { return other == f })
}

// Object describes something that a program has created and not destroyed.
type Object struct {
	Name   string // such as "QP 0x000102"
	Origin Origin
}

// Objects lists what was created through an open file. UARs are left out,
// since programs do not make them knowingly.
func Objects(f File) []Object {
	uverbs, ok := f.(*uverbsFile)
	if !ok {
		return nil
	}
	var all []Object
	for _, o := range uverbs.objects {
		if o != nil && o.header().kind != mlx5abi.ObjectUAR {
			all = append(all, Object{o.String(), o.header().origin})
		}
	}
	return all
}
