package uverbs

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// backlog holds completions that have left a CQ's ring before the CQ's owner asked
// for them. It gives them back in order, and can give up those of one QP without
// a search.
type backlog struct {
	byQP  map[ib.QPN]*[]Completion
	order []*[]Completion // for each completion, its QP's list; a removed list is empty
	count int
}

// ofNoMember keys the completions of XRC SRQs. Their QPN is a target's, and a
// QP that later gets that number must not take them for its own.
const ofNoMember = ib.MulticastQPN + 1

func (b *backlog) add(completions []work.Completion, members map[ib.QPN]*QP) {
	for _, c := range completions {
		owner := c.QPN
		if members[owner] == nil {
			owner = ofNoMember
		}
		list := b.byQP[owner]
		if list == nil {
			if b.byQP == nil {
				b.byQP = map[ib.QPN]*[]Completion{}
			}
			list = new([]Completion)
			b.byQP[owner] = list
		}
		*list, b.order = append(*list, Completion(c)), append(b.order, list)
		b.count++
	}
}

// take moves the oldest completions to out and returns how many.
func (b *backlog) take(out []Completion) (n int) {
	for n < len(out) && b.count > 0 {
		list := b.order[0]
		b.order = b.order[1:]
		if len(*list) > 0 {
			out[n], *list = (*list)[0], (*list)[1:]
			n++
			b.count--
		}
	}
	if n > 0 && b.count == 0 {
		*b = backlog{}
	}
	return n
}

// remove takes out the completions of one QP.
func (b *backlog) remove(qp ib.QPN) (removed []Completion) {
	list := b.byQP[qp]
	if list == nil {
		return nil
	}
	delete(b.byQP, qp)
	removed, *list = *list, nil
	b.count -= len(removed)
	if len(b.order) > 2*b.count {
		b.order = slices.DeleteFunc(b.order, func(list *[]Completion) bool { return len(*list) == 0 })
	}
	return removed
}
