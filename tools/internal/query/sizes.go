package query

import (
	"context"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// sizes is what a node says of its own tables.
type sizes struct {
	given selection
	node  mad.NodeInfo
	port  mad.PortInfo
	sw    mad.SwitchInfo
}

func (n *sizes) isSwitch() bool { return n.node.NodeType == ib.Switch }

func (n *sizes) read(ctx context.Context, port *umad.Port, target umad.Target, layout *mad.Layout) error {
	if err := port.Get(ctx, target, &n.node, 0); err != nil {
		return err
	}
	for _, name := range []string{"port", "in"} {
		if number := n.given[name]; number > int(n.node.NumPorts) && (number != int(mad.AllPorts) || layout.Class == mad.ClassSubnet) {
			return fmt.Errorf("the node at %v has ports up to %d, and no port %d", target, n.node.NumPorts, number)
		}
	}
	if n.isSwitch() {
		if err := port.Get(ctx, target, &n.sw, 0); err != nil {
			return err
		}
	} else if strings.HasSuffix(layout.Name, "ForwardingTable") {
		return fmt.Errorf("the node at %v is a %v, and only a switch has a %s", target, n.node.NodeType, layout.Name)
	}
	if layout.Class != mad.ClassSubnet {
		return nil
	}
	sample, given := n.given["port"]
	if !given {
		sample = n.ports(layout)[0]
	}
	return port.Get(ctx, target, &n.port, uint32(sample))
}

// ports returns those that are meant if none is given. Port 0 of a switch need
// have no QoS tables, so for them it is the others.
func (n *sizes) ports(layout *mad.Layout) []int {
	isQoS := layout.Class == mad.ClassSubnet && (layout.ID == mad.AttrSLtoVLMappingTable || layout.ID == mad.AttrVLArbitrationTable)
	switch {
	case !n.isSwitch():
		return []int{int(n.node.LocalPort)}
	case isQoS && n.node.NumPorts > 0:
		return blocks(1, int(n.node.NumPorts), 1)
	}
	return []int{0}
}

func (n *sizes) values(layout *mad.Layout, selector string) []int {
	switch {
	case selector == "port":
		return n.ports(layout)
	case selector == "in" && !n.isSwitch():
		return []int{0}
	case selector == "in":
		return blocks(0, int(n.node.NumPorts)+1, 1)
	case selector == "position":
		return blocks(0, int(n.node.NumPorts)+1, 16)
	}
	switch layout.ID {
	case mad.AttrGUIDInfo:
		return blocks(0, int(n.port.GUIDCap), 8)
	case mad.AttrLinearForwardingTable:
		return blocks(0, int(n.sw.LinearFDBTop)+1, 64)
	case mad.AttrMulticastForwardingTable:
		return blocks(0, int(n.sw.MulticastFDBCap), 32)
	case mad.AttrVLArbitrationTable:
		return append(blocks(mad.VLArbLowBlock, int(n.port.VLArbLowCap), 32), blocks(mad.VLArbHighBlock, int(n.port.VLArbHighCap), 32)...)
	}
	if n.isSwitch() && n.given["port"] != 0 {
		return blocks(0, int(n.sw.PartitionEnforcementCap), 32)
	}
	return blocks(0, int(n.node.PartitionCap), 32)
}

// blocks numbers, from first on, the blocks of that size which hold the entries.
func blocks(first, entries, size int) (numbers []int) {
	for i := 0; i*size < entries; i++ {
		numbers = append(numbers, first+i)
	}
	return numbers
}
