package hca

import (
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The registers of a UAR page: one to arm CQs, and two of two halves for sends.
const (
	armRegister   = 0x20
	firstRegister = 0x800
	halfRegister  = RegisterSize / 2
	endRegisters  = firstRegister + 2*RegisterSize

	doorbellSize = 8
	// The two words of a store to armRegister, as libmlx5's mlx5_arm_cq writes them.
	armRequest, armCQN = 0, 4

	// uarSize is the same on every machine, so a larger page holds several UARs.
	uarSize = 4096
)

// UARsPerPage returns how many numbers one allocation takes.
func (a *Adapter) UARsPerPage() int { return a.Profile.PageSize / uarSize }

// UAR is a page of doorbell registers. A store only says where to look; the
// doorbell records say what to do.
type UAR struct {
	Index uint32 // of the page's first 4 KiB; each further 4 KiB has the next number
	slot  uint32 // in the adapter's table

	adapter *Adapter
	qps     members[*QP]
	cqs     members[*CQ]

	// A post or an arm may race with Close, so a doorbell for these is late and not wrong.
	goneQPs map[ib.QPN]bool
	goneCQs map[uint32]bool
}

// AllocUAR allocates a page.
func (a *Adapter) AllocUAR() (uar *UAR, err error) {
	uar = &UAR{adapter: a, goneQPs: map[ib.QPN]bool{}, goneCQs: map[uint32]bool{}}
	uar.slot, err = a.uars.add(uar)
	uar.Index = uar.slot * uint32(a.UARsPerPage())
	return uar, err
}

// Free gives the page back. Doorbells on it are ignored from now on.
func (u *UAR) Free() {
	u.adapter.uars.remove(u.slot)
	u.qps, u.cqs = members[*QP]{}, members[*CQ]{}
}

func (u *UAR) isFree() bool { return u.adapter.uars.get(u.slot) != u }

func (a *Adapter) findUAR(index uint32) *UAR {
	uar := a.uars.get(index / uint32(a.UARsPerPage()))
	if uar == nil {
		a.Report(incident.Incident{Cause: incident.UnknownUAR, Queue: index})
	}
	return uar
}

// Page is a UAR as one program has mapped it.
type Page struct {
	uar    *UAR
	memory []byte
}

// Map joins the UAR to the memory that stands for it, which is 8-byte aligned.
func (u *UAR) Map(memory []byte) Page { return Page{u, memory} }

// Rung takes one store, with its first bytes. Since it sees every store it can
// go straight to the queue that the value names, and it checks the value.
func (p Page) Rung(offset, length int, head [8]byte) {
	index := p.uar.Index + uint32(offset/uarSize)
	offset %= uarSize
	switch u := p.uar; {
	case u.isFree(), u.adapter.Node.Health.Condition != fabric.Working:
	case offset == armRegister && length == doorbellSize:
		u.rungForCQ(index, be.Uint32(head[armRequest:]), be.Uint32(head[armCQN:]))
	case offset < firstRegister || offset >= endRegisters || offset%halfRegister != 0:
		u.badDoorbell(0, "offset", uint64(offset), firstRegister)
	default:
		u.rungForQP(index, length, head)
	}
}

func (u *UAR) badDoorbell(qpn ib.QPN, field string, got, want uint64) {
	u.adapter.Report(incident.Incident{Cause: incident.BadDoorbell, QPN: qpn, Field: field, Got: got, Want: want})
}

func (u *UAR) rungForCQ(uar, request, number uint32) {
	cq := u.adapter.cqs.get(number)
	if cq == nil || cq.UAR != uar {
		if !u.goneCQs[number] {
			u.badDoorbell(0, "CQ number", uint64(number), 0)
		}
		return
	}
	if recorded := cq.arm(); recorded != request {
		u.adapter.Report(incident.Incident{Cause: incident.BadDoorbell, Queue: number, Field: "arm request", Got: uint64(request), Want: uint64(recorded)})
	}
}

// rungForQP takes the start of the last WQE posted, or with BlueFlame all of it.
func (u *UAR) rungForQP(uar uint32, length int, head [8]byte) {
	number := control(head[:]).qpn()
	q := u.adapter.QP(number)
	if q == nil || q.config.UAR != uar {
		if !u.goneQPs[number] {
			u.badDoorbell(0, "QP number", uint64(number), 0)
		}
		return
	}
	q.ring()
	blocks := blocksFor(control(head[:]).size())
	switch index := control(head[:]).index(); {
	case index+blocks != q.send.rung:
		u.badDoorbell(number, "WQE index", uint64(index), uint64(q.send.rung-blocks))
	case length != doorbellSize && (length != int(blocks)*BlockSize || length > halfRegister):
		u.badDoorbell(number, "BlueFlame length", uint64(length), uint64(blocks)*BlockSize)
	}
}

// Poll acts on the stores since the last call, and reports whether there were
// any. They overwrite each other, so each makes it look at every queue of the page.
func (p Page) Poll() bool {
	sends, arms := false, p.take(armRegister)
	for offset := firstRegister; offset < endRegisters; offset += halfRegister {
		sends = p.take(offset) || sends
	}
	if sends {
		for _, q := range p.uar.qps.list {
			q.ring()
		}
	}
	if arms {
		for _, cq := range p.uar.cqs.list {
			cq.arm()
		}
	}
	return sends || arms
}

// take clears a register and reports whether it had been written.
func (p Page) take(offset int) bool {
	register := (*uint64)(unsafe.Pointer(&p.memory[offset : offset+doorbellSize][0]))
	return atomic.LoadUint64(register) != 0 && atomic.SwapUint64(register, 0) != 0
}
