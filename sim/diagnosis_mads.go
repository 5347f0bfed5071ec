package sim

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
	host    *Host
	message [mad.Size]byte
}

func (l *lostMAD) isOf(p *wire.Packet) bool {
	ours, theirs := mad.Message(l.message[:]), mad.Message(p.Payload)
	return l.Requester == p.Requester && ours.TID() == theirs.TID() && ours.Class() == theirs.Class()
}

// sentMAD forgets a loss when its transaction goes on.
func (w *witness) sentMAD(p *wire.Packet) {
	w.mads = slices.DeleteFunc(w.mads, func(l *lostMAD) bool { return l.isOf(p) })
}

func (w *witness) droppedMAD(h *Host, d fabric.Drop) {
	l := &lostMAD{drop: w.describe(d), host: h}
	copy(l.message[:], d.Packet.Payload)
	m := mad.Message(l.message[:])
	// Nobody misses a second answer, and a connection's first packet does the work of an RTU.
	if d.Reason == fabric.UnexpectedMAD && m.Method().IsResponse() || m.Class() == mad.ClassCM && m.AttributeID() == mad.AttrReadyToUse {
		return
	}
	if w.mads = append(w.mads, l); len(w.mads) > mostLostMADs {
		w.addLostMAD(&w.past, w.mads[0])
		w.mads = slices.Delete(w.mads, 0, 1)
	}
}

func (w *witness) addLostMAD(j *journal, l *lostMAD) {
	m := mad.Message(l.message[:])
	why := w.explainDrop(&l.drop)
	if l.reason == fabric.UnexpectedMAD && m.Class() == mad.ClassSA && w.unmanaged() {
		why.cause, why.text = CauseNoSubnetManager, why.text+", since there is no subnet manager"
	}
	j.add(topic{outcome: Lost, cause: why.cause, host: l.host, object: uint32(m.Class()), port: l.port}, func() Finding {
		f := w.finding(nil, why, fmt.Sprintf("%s: a MAD (%v) was lost", l.host.name, m))
		f.QPN = l.Requester.QPN
		return f
	})
}
