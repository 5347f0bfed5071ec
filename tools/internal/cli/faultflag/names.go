package faultflag

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Without a fabric, these find nothing and object to nothing.

// findNode takes what --host takes, and the name or GUID of any other node.
func (s *spec) findNode(name string) (node *topo.Node, err error) {
	if s.fabric == nil {
		return node, nil
	}
	if h, err := s.fabric.FindHost(name); err == nil {
		return h.Node(), nil
	}
	if node, err = s.fabric.Topology().Find(name); err != nil {
		err = fmt.Errorf("%w; the fabric has %s", err, s.someNames())
	}
	return node, err
}

func (s *spec) someNames() string {
	names := "the hosts " + HostRange(s.fabric)
	for node := range s.fabric.Topology().OfType(ib.Switch) {
		return fmt.Sprintf("%s, and switches such as %v", names, node)
	}
	return names
}

func (s *spec) findHost(name string) (*sim.Host, error) {
	node, err := s.findNode(name)
	if node == nil {
		return nil, err
	}
	if h, err := s.fabric.FindHost(name); err == nil {
		return h, nil
	}
	return nil, fmt.Errorf("%v is not a host", node)
}

// HostRange names the first adapter and the last, for a user who named none of them.
func HostRange(fabric *sim.Fabric) string {
	last := fabric.Topology().Size().Adapters - 1
	return fmt.Sprintf("0 (%v) to %d (%v)", fabric.Host(0), last, fabric.Host(last))
}

// findPort takes NODE:NUMBER, or a node that has one link.
func (s *spec) findPort(text string) (*topo.Port, error) {
	node, err := s.findNode(text)
	if node != nil {
		return onlyLink(node)
	}
	colon := strings.LastIndex(text, ":") // a GUID may have others
	if err == nil || colon < 0 {
		return nil, err
	}
	if node, err = s.findNode(strings.TrimSpace(text[:colon])); err != nil {
		return nil, err
	}
	number, err := readNumber(strings.TrimSpace(text[colon+1:]), 1, uint64(node.NumPorts()))
	if err != nil {
		return nil, fmt.Errorf("on %v, %w", node, err)
	}
	return node.Port(ib.Port(number)), nil
}

func onlyLink(node *topo.Node) (*topo.Port, error) {
	switch linked := slices.Collect(node.Linked()); len(linked) {
	case 0:
		return nil, fmt.Errorf("%v has no link", node)
	case 1:
		return linked[0], nil
	default:
		return nil, fmt.Errorf("%v has %d links; add the number of a port, such as :%d", node, len(linked), linked[0].Number)
	}
}
