package efaib

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
)

// offers is what a program may map, by key: Linux's struct rdma_user_mmap_entry.
type offers struct {
	page  uint64
	byKey map[uint64]*offer
	// Keys are used again for the same length, since a front end keeps the memory behind each.
	free map[uint64][]uint64
	end  uint64
}

// offer is a ring, or the page of a doorbell.
type offer struct {
	key, length uint64
	attach      func(pages []byte)
	doorbells   kernel.Doorbells
	pages       []byte // nil until it is mapped
}

func newOffers(page uint64) offers {
	return offers{page: page, byKey: map[uint64]*offer{}, free: map[uint64][]uint64{}}
}

func (s *offers) add(o *offer) *offer {
	o.length = (o.length + s.page - 1) &^ (s.page - 1)
	if free := s.free[o.length]; len(free) > 0 {
		o.key, s.free[o.length] = free[len(free)-1], free[:len(free)-1]
	} else {
		o.key = s.end
		s.end += o.length
	}
	s.byKey[o.key] = o
	return o
}

func (s *offers) offerRing(r *efacard.Ring) *offer {
	return s.add(&offer{length: uint64(r.Entries) * uint64(r.EntrySize), attach: r.Map})
}

func (s *offers) offerDoorbell(r *efacard.Register) *offer {
	return s.add(&offer{length: s.page, attach: r.Map, doorbells: r})
}

func (s *offers) withdraw(all []*offer) {
	for _, o := range all {
		delete(s.byKey, o.key)
		s.free[o.length] = append(s.free[o.length], o.key)
	}
}

// Mmap follows __efa_mmap: a mapping has exactly the pages that were offered.
func (s *offers) Mmap(c *kernel.Command, request kernel.MapRequest) kernel.Mapping {
	o := s.byKey[request.Offset]
	if c.Require(o != nil && o.length-uint64(request.Length) < s.page, syscall.EINVAL); c.Failed() {
		return kernel.Mapping{}
	}
	if o.pages == nil {
		if o.pages = c.Pages(request); c.Failed() {
			return kernel.Mapping{}
		}
		o.attach(o.pages)
	}
	return kernel.Mapping{Pages: o.pages, Doorbells: o.doorbells}
}
