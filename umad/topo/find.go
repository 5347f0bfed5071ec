package topo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// ErrNoNode is the error for a name that fits no node.
var ErrNoNode = errors.New("no node has the description or GUID")

// Find returns the node with that description, alias, node GUID or port GUID.
// Failing those, it takes the first word of a name, which is usually a host's, and
// then any part of a name. A name that fits several nodes is an error.
//
// A part must hold whole numbers, so that node1 never stands for node10.
func (g *Graph) Find(name string) (*Node, error) {
	found := g.match(name)
	if len(found) != 1 {
		return nil, notOneNode(name, found)
	}
	return found[0], nil
}

// Select is [Graph.Find], except that a name may fit several adapters of one
// host. They come in the order of their devices.
func (g *Graph) Select(name string) ([]*Node, error) {
	found := g.match(name)
	if len(found) != 1 && len((&Graph{found}).Hosts()) != 1 || len(found) > 1 && slices.ContainsFunc(found, (*Node).isInNoHost) {
		return nil, notOneNode(name, found)
	}
	slices.SortFunc(found, func(a, b *Node) int {
		return cmp.Or(len(a.Device())-len(b.Device()), cmp.Compare(a.Device(), b.Device())) // mlx5_2 before mlx5_10
	})
	return found, nil
}

func notOneNode(name string, found []*Node) error {
	name = strings.TrimSpace(name)
	switch {
	case len(found) == 0:
		return fmt.Errorf("%w %q", ErrNoNode, name)
	case found[0].Name() != found[1].Name():
		return fmt.Errorf("%d nodes are called %q, such as %v and %v; give more of the name, or a GUID", len(found), name, found[0], found[1])
	}
	return fmt.Errorf("%d nodes are called %q; give a GUID, such as %v for %v", len(found), name, found[0].GUID, found[0])
}

// match returns the nodes that a name fits best.
func (g *Graph) match(name string) []*Node {
	name = strings.TrimSpace(name)
	lower := strings.ToLower(name)
	guid, err := ib.ParseGUID(name)
	if _, id, ok := parseNodeID(name); ok {
		guid, err = id, nil
	}
	byName := func(fits func(text string) bool) func(*Node) bool {
		return func(n *Node) bool { return fits(strings.TrimSpace(n.Description)) || n.Alias != "" && fits(n.Alias) }
	}
	for _, fits := range []func(*Node) bool{
		func(n *Node) bool { return strings.TrimSpace(n.Name()) == name },
		byName(func(text string) bool { return text == name }),
		func(n *Node) bool { return err == nil && (n.GUID == guid || n.hasPort(guid, (*Port).needsLID)) },
		// The GUID of a port with no link may be a guess, so it must not hide another's.
		func(n *Node) bool { return err == nil && n.hasPort(guid, func(*Port) bool { return true }) },
		byName(func(text string) bool { return strings.EqualFold(text, name) }),
		byName(func(text string) bool { return strings.HasPrefix(strings.ToLower(text), lower+" ") }),
		func(n *Node) bool {
			host, device := n.hostAndDevice()
			return device != "" && strings.EqualFold(host+" "+device, name)
		},
		byName(func(text string) bool { return hasPart(strings.ToLower(text), lower) }),
	} {
		var found []*Node
		for _, n := range g.Nodes {
			if fits(n) {
				found = append(found, n)
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// hasPart reports whether part is in text, and cuts through no number there.
// A bare number is no part: it would be a LID, or a host's number.
func hasPart(text, part string) bool {
	if strings.Trim(part, "0123456789+- ") == "" {
		return false
	}
	cuts := func(at int) bool { return at > 0 && at < len(text) && isNumber(text[at-1:at+1]) }
	for from := 0; ; from++ {
		next := strings.Index(text[from:], part)
		if next < 0 {
			return false
		}
		if from += next; !cuts(from) && !cuts(from+len(part)) {
			return true
		}
	}
}

func (n *Node) hasPort(guid ib.GUID, counts func(*Port) bool) bool {
	for i := range n.Ports {
		if p := &n.Ports[i]; p.GUID == guid && counts(p) {
			return true
		}
	}
	return false
}
