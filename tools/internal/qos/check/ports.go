package check

import (
	"context"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const blockEntries = len(mad.VLArbitrationTable{}.Entries)

// portState is what one out-port itself holds.
type portState struct {
	*topo.Port
	*inspect.QoS
	info mad.PortInfo
}

// outPort is the port's number in an SLtoVL record.
func (p *portState) outPort() ib.Port {
	if p.Node.Type == ib.Switch {
		return p.Number
	}
	return 0
}

// readPorts asks the node behind end for the tables of its ports that are up.
// It gives up on the node at its first failure.
func readPorts(ctx context.Context, local *umad.Port, end *topo.Port) ([]*portState, error) {
	node, err := inspect.ReadNode(ctx, local, umad.Target{LID: end.LID})
	if err != nil {
		return nil, err
	}
	node.Description = end.Node.Name()
	var numbers []ib.Port
	if !node.IsSwitch() || node.Switch.EnhancedPort0 {
		numbers = append(numbers, end.Number)
	}
	if node.IsSwitch() {
		for p := range end.Node.Linked() {
			numbers = append(numbers, p.Number)
		}
	}
	ports, err := node.ReadPorts(ctx, numbers...)
	if err != nil {
		return nil, err
	}
	states := make([]*portState, len(ports))
	for i, p := range ports {
		states[i] = &portState{Port: &end.Node.Ports[p.Number], info: p.Info}
		if states[i].QoS, err = p.ReadQoS(ctx); err != nil {
			return nil, err
		}
	}
	return states, nil
}
