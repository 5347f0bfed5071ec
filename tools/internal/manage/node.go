package manage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// NodeHelp explains a [Node] argument.
const NodeHelp = `A node is a LID (12 or 0xc), or else a GUID, a host's name, or any part of a
name that fits one node, which costs a discovery of the fabric.`

// Node is a command's argument that names a node. The zero value is the local port.
type Node struct {
	Target umad.Target
	Name   string // if it has to be looked up

	chosen *topo.Node // of the adapters of the host that Name means
}

// ParseNode reads a LID, a directed route, a GUID or a description.
func ParseNode(text string) (Node, error) {
	target, err := umad.ParseTarget(text)
	if err == nil {
		return Node{Target: target}, nil
	}
	if strings.Trim(text, "0123456789, ") == "" || strings.HasPrefix(strings.ToLower(text), "0x") && len(text) <= len("0xffff") {
		return Node{}, err
	}
	return Node{Name: text}, nil
}

// Resolve returns where to ask for n. A name leads to the node's first linked
// port, or to the port whose GUID it is. That port is asked by directed route,
// which needs no subnet manager.
func (s *Session) Resolve(ctx context.Context, n Node) (umad.Target, error) {
	if n.Name == "" {
		return n.Target, nil
	}
	p, err := s.find(ctx, n)
	if err != nil {
		return umad.Target{}, err
	}
	return umad.Target{Route: topo.Routes(s.subnet.Local)[p]}, nil
}

// candidates returns the nodes that n may mean. A LID that no node has means none.
func (s *Session) candidates(ctx context.Context, n Node) (nodes []*topo.Node, err error) {
	if s.subnet == nil {
		if s.subnet, err = s.Discover(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case n.chosen != nil:
		return []*topo.Node{n.chosen}, nil
	case n.Name != "":
		if nodes, err = s.subnet.Graph.Select(n.Name); errors.Is(err, topo.ErrNoNode) {
			err = fmt.Errorf("%w among the %d that %v reaches; if it is cut off, doorbell check says where", err, len(s.subnet.Graph.Nodes), s.Port)
		}
		return nodes, err
	case n.Target.LID == 0:
		return []*topo.Node{s.subnet.Local.Node}, nil
	}
	for _, node := range s.subnet.Graph.Nodes {
		if slices.ContainsFunc(node.Ports, func(p topo.Port) bool { return p.LID>>p.LMC == n.Target.LID>>p.LMC }) {
			return []*topo.Node{node}, nil
		}
	}
	return nil, nil
}

// Each returns n, or each adapter if n names a host that has several.
func (s *Session) Each(ctx context.Context, n Node) (each []Node, _ error) {
	if n.Name == "" {
		return []Node{n}, nil
	}
	nodes, err := s.candidates(ctx, n)
	for _, node := range nodes {
		each = append(each, Node{Name: n.Name, chosen: node})
	}
	return each, err
}

// OnOneRail settles which adapters two hosts' names mean: the first two that have
// the same device, and so are on one rail. Either node may be given in any other way too.
func (s *Session) OnOneRail(ctx context.Context, a, b *Node) error {
	if a.Name == "" && b.Name == "" {
		return nil
	}
	here, err := s.candidates(ctx, *a)
	if err != nil {
		return err
	}
	there, err := s.candidates(ctx, *b)
	if err != nil {
		return err
	}
	for _, node := range here {
		if i := slices.IndexFunc(there, func(other *topo.Node) bool { return other.Device() == node.Device() }); i >= 0 {
			a.chosen, b.chosen = node, there[i]
			break
		}
	}
	return nil
}

// find returns the port with a LID that a name means. Of a host's adapters it takes the first.
func (s *Session) find(ctx context.Context, n Node) (found *topo.Port, err error) {
	nodes, err := s.candidates(ctx, n)
	if err != nil {
		return nil, err
	}
	node := nodes[0]
	if len(nodes) > 1 {
		s.Notef("note: %q has %d adapters; this is %v", n.Name, len(nodes), node)
	}
	guid, _ := ib.ParseGUID(n.Name)
	for p := range node.Linked() {
		if found == nil || p.GUID == guid {
			found = p.Addressed()
		}
	}
	if found == nil {
		return nil, fmt.Errorf("%v has no link", node)
	}
	return found, nil
}

// ResolveLID is like [Session.Resolve], for a request that only a LID can route.
func (s *Session) ResolveLID(ctx context.Context, n Node) (ib.LID, error) {
	local, err := s.Port.Active()
	if err != nil {
		return 0, err
	}
	target, err := s.Resolve(ctx, n)
	switch {
	case err != nil || target.LID != 0:
		return target.LID, err
	case len(target.Route) == 0:
		return local.LID, nil
	}
	var info mad.PortInfo // port 0 is a switch itself, and on an adapter the port that was reached
	if err := s.Port.Get(ctx, target, &info, 0); err != nil {
		return 0, err
	}
	if info.LID == 0 {
		return 0, fmt.Errorf("the node at %v has no LID", target)
	}
	return info.LID, nil
}
