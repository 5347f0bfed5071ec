package efa

import "sync/atomic"

// directory finds a queue pair's rings by the 16-bit number in its CQEs, with no lock.
type directory [256]atomic.Pointer[directoryPage]

type directoryPage [256]atomic.Pointer[Rings]

func (d *directory) find(qpn uint16) *Rings {
	if page := d[qpn>>8].Load(); page != nil {
		return page[uint8(qpn)].Load()
	}
	return nil
}

// add retires the number's last holder, which the kernel has reset or destroyed.
func (d *directory) add(qpn uint16, rings *Rings) {
	if d[qpn>>8].Load() == nil {
		d[qpn>>8].CompareAndSwap(nil, new(directoryPage))
	}
	if old := d[qpn>>8].Load()[uint8(qpn)].Swap(rings); old != nil {
		old.retire()
	}
}

func (d *directory) remove(qpn uint16, rings *Rings) {
	if d[qpn>>8].Load()[uint8(qpn)].CompareAndSwap(rings, nil) {
		rings.retire()
	}
}
