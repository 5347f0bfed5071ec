package diagnosis

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// mostLostMADs is how many lost MADs wait for a retry before the oldest is given up.
const mostLostMADs = 64

// lostMAD is a transaction whose latest packet was dropped.
type lostMAD struct {
	drop
	adapter *Adapter
	message [mad.Size]byte
}

func (l *lostMAD) isOf(p *wire.Packet) bool {
	ours, theirs := mad.Message(l.message[:]), mad.Message(p.Payload)
	return l.Requester == p.Requester && ours.TID() == theirs.TID() && ours.Class() == theirs.Class()
}

// onMAD forgets a loss when its transaction goes on.
func (r *Recorder) onMAD(p *wire.Packet) {
	r.lostMADs = slices.DeleteFunc(r.lostMADs, func(l *lostMAD) bool { return l.isOf(p) })
}

func (r *Recorder) onMADDrop(a *Adapter, d fabric.Drop) {
	l := &lostMAD{drop: r.keep(d), adapter: a}
	copy(l.message[:], d.Packet.Payload)
	m := mad.Message(l.message[:])
	// Nobody misses a second answer, and a connection's first packet does the work of an RTU.
	if d.Reason == fabric.UnexpectedMAD && m.Method().IsResponse() || m.Class() == mad.ClassCM && m.AttributeID() == mad.AttrReadyToUse {
		return
	}
	r.lostMADs = append(r.lostMADs, l)
	if len(r.lostMADs) > mostLostMADs {
		r.addLostMAD(&r.past, r.lostMADs[0])
		r.lostMADs = slices.Delete(r.lostMADs, 0, 1)
	}
}

func (r *Recorder) addLostMAD(j *journal, l *lostMAD) {
	m := mad.Message(l.message[:])
	why := r.explainDrop(&l.drop)
	if l.reason == fabric.UnexpectedMAD && m.Class() == mad.ClassSA && r.unmanaged() {
		why.cause, why.text = NoSubnetManager, why.text+", since there is no subnet manager"
	}
	j.add(topic{outcome: Lost, cause: why.cause, adapter: l.adapter, object: uint32(m.Class()), port: l.port}, func() Finding {
		f := r.finding(l.adapter, nil, fmt.Sprintf("a MAD (%v) was lost", m), why)
		f.QPN = l.Requester.QPN
		return f
	})
}
