package mads

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Linux's limits on what may be registered.
const (
	classLimit   = 0x50
	versionLimit = 0x83
)

// Methods is a set of request methods.
type Methods [2]uint64

// MethodSet returns the set of those methods.
func MethodSet(methods ...mad.Method) (set Methods) {
	for _, m := range methods {
		set[m>>6&1] |= 1 << (m & 63)
	}
	return set
}

func (s Methods) overlaps(other Methods) bool { return s[0]&other[0]|s[1]&other[1] != 0 }

// Registration says what an agent sends and serves.
type Registration struct {
	QPN     ib.QPN
	Class   mad.Class // zero for an agent that only asks
	Version uint8
	Methods Methods // the requests that it serves
	OUI     uint32  // of a vendor class

	// RMPPVersion is 1 to have long messages segmented and reassembled, unless
	// UserRMPP says that the agent does that itself.
	RMPPVersion uint8
	UserRMPP    bool

	// Receive gets requests. The message is only lent, but may be changed.
	Receive func(from Address, m mad.Message)
}

// Agent is one user of a port's QP 0 or QP 1.
type Agent struct {
	Registration
	port *Port
	id   uint32 // the top half of its requests' TIDs

	pending   map[transactionKey]*transaction
	spare     []*transaction
	receiving map[transferKey]*reassembly
}

// Register adds an agent.
func (p *Port) Register(r Registration) (*Agent, error) {
	switch {
	case r.QPN == 0 && p.End.Node.LinkLayer == ib.Ethernet:
		return nil, syscall.EPROTONOSUPPORT
	case !r.valid() || slices.ContainsFunc(p.agents, r.competesWith):
		return nil, syscall.EINVAL
	}
	p.lastAgent++
	a := &Agent{Registration: r, port: p, id: p.lastAgent, pending: map[transactionKey]*transaction{}}
	p.agents = append(p.agents, a)
	return a, nil
}

func (r *Registration) valid() bool {
	switch {
	case r.QPN > 1 || r.RMPPVersion > 1:
		return false
	case r.Class == 0:
		return !r.UserRMPP
	}
	return r.Version < versionLimit && (r.Class < classLimit || r.Class == mad.ClassDirected) &&
		r.Class.QPN() == r.QPN && (r.OUI != 0 || !r.Class.HasOUI()) && (r.RMPPVersion == 0 || r.Class.HasRMPP())
}

func (r *Registration) competesWith(a *Agent) bool {
	return r.Class != 0 && r.Class == a.Class && r.Version == a.Version &&
		(!r.Class.HasOUI() || r.OUI == a.OUI) && r.Methods.overlaps(a.Methods)
}

// Close removes the agent, and forgets what it was waiting for.
func (a *Agent) Close() {
	for _, t := range a.pending {
		a.port.clock().Cancel(&t.timer)
	}
	for _, r := range a.receiving {
		a.port.clock().Cancel(&r.timer)
	}
	clear(a.pending)
	clear(a.receiving)
	a.port.agents = slices.DeleteFunc(a.port.agents, func(other *Agent) bool { return other == a })
}

// doesRMPP reports whether the layer runs RMPP for the agent.
func (a *Agent) doesRMPP() bool { return a.RMPPVersion != 0 && !a.UserRMPP }

func (a *Agent) wants(m mad.Message) bool {
	if m.Method().IsResponse() {
		return uint32(m.TID()>>32) == a.id
	}
	if a.Class == 0 || m.Class() != a.Class || m.ClassVersion() != a.Version || !a.Methods.overlaps(MethodSet(m.Method())) {
		return false
	}
	var vendor mad.VendorHeader
	_ = vendor.Decode(m[mad.ClassHeaderOffset:]) // the MAD is whole
	return !a.Class.HasOUI() || vendor.OUI == a.OUI
}

func (a *Agent) receive(from Address, m mad.Message) fabric.Reason {
	if a.doesRMPP() && m.IsRMPP() {
		return a.receiveRMPP(from, m)
	}
	return a.deliver(from, m)
}

// deliver hands over a whole message.
func (a *Agent) deliver(from Address, m mad.Message) fabric.Reason {
	if m.Method().IsResponse() {
		if t := a.answeredBy(from, m); t != nil {
			t.finish(from, m, nil)
			return 0
		}
		if a.doesRMPP() || !m.IsRMPP() {
			return fabric.UnexpectedMAD
		}
	}
	if a.Receive == nil {
		return fabric.UnexpectedMAD
	}
	a.Receive(from, m)
	return 0
}
