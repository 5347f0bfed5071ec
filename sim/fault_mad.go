package sim

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// MADs chooses among the management requests that are addressed to a node. Each
// field that is set must fit, so the zero value is all of them.
type MADs struct {
	// Class is the management class. The two of subnet management count as one.
	Class  mad.Class
	Method mad.Method
	// Attribute needs a Class, since each class numbers its own.
	Attribute mad.AttributeID
}

// IgnoreMADs makes a node drop requests in silence, as hung firmware does. A
// switch still forwards those for other nodes.
func IgnoreMADs(node *topo.Node, which MADs) Fault {
	return which.fault("ignore MADs", node, mad.StatusOK)
}

// RefuseMADs makes a node answer requests with an error, and not carry them out.
// It leaves alone those that take no status, such as traps and the CM's messages.
func RefuseMADs(node *topo.Node, which MADs, status mad.Status) Fault {
	return which.fault("refuse MADs", node, status).require(status != mad.StatusOK, "status 0 is no refusal")
}

type madFault struct {
	*Injection
	node    *fabric.Node
	which   MADs
	refusal mad.Status // zero to ignore
}

func (m MADs) fault(name string, node *topo.Node, refusal mad.Status) Fault {
	return repeatingFault(name, func(in *Injection) (effect, error) {
		n, err := in.fabric.simulatedNode(node)
		switch {
		case err != nil:
			return nil, err
		case m.Attribute != 0 && m.Class == 0:
			return nil, fmt.Errorf("attribute %#04x needs its class", uint16(m.Attribute))
		case m.Method.IsResponse():
			return nil, fmt.Errorf("%v is not a request", m.Method)
		}
		return (&madFault{in, n, m, refusal}).begin, nil
	})
}

func (mf *madFault) begin() (end func()) {
	f, node := mf.fabric, mf.node
	for p := range node.AllPorts {
		if p.IsEndPort() {
			mads.Of(p).Interfere = func(request mad.Message) (mad.Status, bool) { return f.interfere(node, request) }
		}
	}
	remove := enlist(&f.faults.mads, mf)
	return func() {
		if remove(); mf.hits > 0 {
			f.managers.Recheck()
		}
	}
}

func (f *Fabric) interfere(node *fabric.Node, request mad.Message) (refusal mad.Status, ignore bool) {
	for _, mf := range f.faults.mads {
		if mf.node == node && mf.matches(request) && mf.strikes() {
			refusal, ignore = mf.refusal, ignore || mf.refusal == mad.StatusOK
		}
	}
	return refusal, ignore
}

func (mf *madFault) matches(request mad.Message) bool {
	m, class, method := mf.which, request.Class(), request.Method()
	return (m.Class == 0 || m.Class == class || m.Class.IsSubnet() && class.IsSubnet()) &&
		(m.Method == 0 || m.Method == method) &&
		(m.Attribute == 0 || m.Attribute == request.AttributeID()) &&
		(mf.refusal == mad.StatusOK || method != mad.Send && method != mad.Trap)
}
