// Package agents is the firmware's side of management: the subnet management
// agent and the performance agent, which answer MADs from a node's state.
package agents

import (
	"math"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// responseTime is what the agents promise: about a millisecond.
const responseTime ib.Timeout = 8

// Agents serves one end port, and on a switch all its other ports too.
type Agents struct {
	end *fabric.Port

	mKey           mad.Hex64
	mKeyLease      uint16
	mKeyProtection uint8
	mKeyViolations uint16

	switchInfo mad.SwitchInfo // only the fields that a Set stores and nothing reads
	ports      []portState    // by number on a switch; an adapter has one
}

// portState is what the agents remember of a port beyond the fabric's model.
type portState struct {
	stallCount, physErrors, overrunErrors uint8
	cleared                               *clearings
}

// New returns the agents of an end port.
func New(end *fabric.Port) Agents {
	ports := 1
	if end.Node.Switch != nil {
		ports += end.Node.Ports
	}
	return Agents{end: end, ports: make([]portState, ports)}
}

func (a *Agents) state(p *fabric.Port) *portState {
	if p.Node.Switch == nil {
		return &a.ports[0]
	}
	return &a.ports[p.Number]
}

// Claims reports whether a request is for these agents and not for software.
func Claims(m mad.Message) bool {
	if method := m.Method(); method != mad.Get && method != mad.Set {
		return false
	}
	return m.Class() == mad.ClassPerformance || m.Class() == mad.ClassMellanox ||
		m.Class().IsSubnet() && m.AttributeID() != mad.AttrSMInfo
}

// Serve carries out a request that came by port in, and writes the answer's
// attribute into it. It reports false if a wrong M_Key forbids an answer.
func (a *Agents) Serve(in *fabric.Port, m mad.Message) (mad.Status, bool) {
	return a.serve(in, m, false)
}

// ServeHost is Serve for the port's own host, which may be trusted without an M_Key.
func (a *Agents) ServeHost(m mad.Message, trusted bool) (mad.Status, bool) {
	return a.serve(a.end, m, trusted)
}

func (a *Agents) serve(in *fabric.Port, m mad.Message, trusted bool) (mad.Status, bool) {
	r := request{Agents: a, in: in, set: m.Method() == mad.Set, modifier: m.Modifier(), data: m.Data()}
	switch {
	case m.ClassVersion() != 1:
		return mad.StatusBadVersion, true
	case m.Class() == mad.ClassPerformance:
		return r.performance(m.AttributeID()), true
	case m.Class() == mad.ClassMellanox:
		return r.vendor(m.AttributeID()), true
	}
	r.trusted = trusted || a.mKey == 0 || a.mKey == mKeyOf(m)
	if !r.trusted && (r.set || a.mKeyProtection >= 2) {
		a.mKeyViolations = min(a.mKeyViolations, math.MaxUint16-1) + 1
		return 0, false
	}
	status := r.subnet(m.AttributeID())
	if r.set {
		a.end.Node.Fabric.Edits++
		for _, undo := range a.end.Node.Health.AfterSet {
			(*undo)()
		}
	}
	return status, true
}

func mKeyOf(m mad.Message) mad.Hex64 {
	var smp mad.SMP
	_ = smp.Decode(m) // an SMP is always whole
	return smp.MKey
}

// request is one Get or Set. Its data is long enough for any attribute, so
// decoding cannot fail.
type request struct {
	*Agents
	in       *fabric.Port
	set      bool
	trusted  bool
	modifier uint32
	data     []byte
}

// selected returns the port that a number in a request means: on an adapter,
// 0 is the port that the request came by. It is nil if there is no such port.
func (r *request) selected(number ib.Port) *fabric.Port {
	if r.end.Node.Switch == nil && number == 0 {
		return r.end
	}
	return r.end.Node.Port(number)
}
