package budget

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// What the simulator takes at its peak for each part of a fabric, as measured
// on fat trees, rails and adapters of 254 ports.
const (
	perAdapter     = 6 << 10
	perAdapterPort = 3 << 10
	perSwitchPort  = 700
	perRoute       = 2 // a byte in the switch, and one in the subnet manager
)

// CheckFabric refuses a topology that the process has no room to simulate.
func CheckFabric(g *topo.Graph) error {
	var need, switches int64
	lids := int64(len(g.Nodes))
	for _, n := range g.Nodes {
		if n.Type == ib.Switch {
			need, switches = need+int64(n.NumPorts())*perSwitchPort, switches+1
		} else {
			need += perAdapter + int64(n.NumPorts())*perAdapterPort
		}
		for i := range n.Ports {
			lids = max(lids, int64(n.Ports[i].LID))
		}
	}
	need += switches * lids * perRoute
	if need >= large && !Fits(need) {
		return refusal(fmt.Sprintf("a fabric of %v needs about %s, which is past this process's limit on memory (ulimit -v or -d) or the machine's",
			g.Size(), roundUp(need)))
	}
	return nil
}
