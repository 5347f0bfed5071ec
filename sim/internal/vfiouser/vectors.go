package vfiouser

import "os"

// Vectors is a function's MSI-X interrupts. The client keeps their table and masks.
type Vectors struct{ vectors []vector }

type vector struct {
	eventfd *os.File
	pending bool // raised while it had no eventfd
}

// NewVectors returns that many vectors.
func NewVectors(count int) *Vectors { return &Vectors{make([]vector, count)} }

// Raise interrupts the guest, now or once the client listens to that vector. It never waits.
func (v *Vectors) Raise(number int) {
	if number < 0 || number >= len(v.vectors) {
		return
	}
	one := &v.vectors[number]
	one.pending = one.eventfd == nil
	if !one.pending {
		signal(one.eventfd)
	}
}

func (v *Vectors) attach(start int, eventfds []*os.File) {
	v.detach(start, len(eventfds))
	for i, eventfd := range eventfds {
		v.vectors[start+i].eventfd = eventfd
		if v.vectors[start+i].pending {
			v.Raise(start + i)
		}
	}
}

func (v *Vectors) detach(start, count int) {
	for i := start; i < start+count; i++ {
		if one := &v.vectors[i]; one.eventfd != nil {
			one.eventfd.Close()
			one.eventfd = nil
		}
	}
}

func (v *Vectors) dropPending() {
	for i := range v.vectors {
		v.vectors[i].pending = false
	}
}
