package fault

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// MADs is a sim.MADs, which documents the fields.
type MADs struct {
	Class     mad.Class
	Method    mad.Method
	Attribute mad.AttributeID
}

type madFault struct {
	*Injection
	MADs
	node    *fabric.Node
	refusal mad.Status
}

// Refuse has a node answer these requests with a status or, if that is zero, ignore them.
func (m MADs) Refuse(node *fabric.Node, refusal mad.Status) Effect {
	return func(in *Injection) (end func()) {
		f := in.injector
		for p := range node.AllPorts {
			if p.IsEndPort() {
				mads.Of(p).Interfere = func(request mad.Message) (mad.Status, bool) { return f.interfere(node, request) }
			}
		}
		remove := enlist(&f.mads, &madFault{in, m, node, refusal})
		return func() {
			remove()
			if in.Hits > 0 {
				f.Managers.Recheck()
			}
		}
	}
}

func (f *Injector) interfere(node *fabric.Node, request mad.Message) (refusal mad.Status, ignore bool) {
	for _, mf := range f.mads {
		if mf.node == node && mf.matches(request) && mf.strikes() {
			refusal, ignore = mf.refusal, ignore || mf.refusal == mad.StatusOK
		}
	}
	return refusal, ignore
}

func (mf *madFault) matches(request mad.Message) bool {
	class, method := request.Class(), request.Method()
	return (mf.Class == 0 || mf.Class == class || mf.Class.IsSubnet() && class.IsSubnet()) &&
		(mf.Method == 0 || mf.Method == method) &&
		(mf.Attribute == 0 || mf.Attribute == request.AttributeID()) &&
		(mf.refusal == mad.StatusOK || method != mad.Send && method != mad.Trap)
}
