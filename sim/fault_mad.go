package sim

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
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

func (m MADs) fault(name string, node *topo.Node, refusal mad.Status) Fault {
	return repeatingFault(name, func(f *Fabric) (fault.Effect, error) {
		n, err := f.simulatedNode(node)
		switch {
		case err != nil:
			return nil, err
		case m.Attribute != 0 && m.Class == 0:
			return nil, fmt.Errorf("attribute %#04x needs its class", uint16(m.Attribute))
		case m.Method.IsResponse():
			return nil, fmt.Errorf("%v is not a request", m.Method)
		}
		return fault.MADs(m).Refuse(n, refusal), nil
	})
}
