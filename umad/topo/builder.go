package topo

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// builder holds the rules that all file formats share.
type builder struct {
	file     string
	line     int // that messages blame
	graph    *Graph
	warnings []Warning

	byGUID    map[ib.GUID]*Node
	nodeLines map[*Node]int
	linkLines map[*Port]int // where each end was first mentioned

	totalPorts, adapterPorts  int
	skippedLines, skippedSize int
}

func newBuilder(file string) *builder {
	return &builder{file: file, graph: &Graph{}, byGUID: map[ib.GUID]*Node{}, nodeLines: map[*Node]int{}, linkLines: map[*Port]int{}}
}

func (b *builder) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", b.file, b.line, fmt.Errorf(format, args...))
}

func (b *builder) warnf(format string, args ...any) {
	b.warnings = append(b.warnings, Warning{b.file, b.line, fmt.Sprintf(format, args...)})
}

func (b *builder) tooManyNodes() error {
	return b.errorf("the fabric needs more than the %d LIDs that a subnet has", maxNodes)
}

// addNode leaves the GUIDs of ports at zero, for the file to give or finish to
// make up. The node's own may be zero too.
func (b *builder) addNode(kind ib.NodeType, guid ib.GUID, description string, ports int) (*Node, error) {
	b.totalPorts += ports
	if kind != ib.Switch {
		b.adapterPorts += ports
	}
	switch first := b.byGUID[guid]; {
	case len(b.graph.Nodes) == maxNodes:
		return nil, b.tooManyNodes()
	case ports < 1 || ports > maxPorts:
		return nil, b.errorf("a node has 1 to %d ports, not %d", maxPorts, ports)
	case b.totalPorts > maxTotalPorts:
		return nil, b.errorf("the fabric has more than the limit of %d ports", maxTotalPorts)
	case b.adapterPorts > maxAdapterPorts:
		return nil, b.errorf("the fabric has more than the limit of %d adapter ports", maxAdapterPorts)
	case first != nil && guid != 0:
		return nil, b.errorf("GUID %v already belongs to %v on line %d", guid, first, b.nodeLines[first])
	}
	// The clone lets the file's text be freed.
	n := b.graph.AddNode(kind, guid, strings.Clone(description), ports)
	for i := range n.Ports {
		n.Ports[i].GUID = 0
	}
	b.byGUID[guid], b.nodeLines[n] = n, b.line
	return n, nil
}

// outerPort returns a port that can take a cable.
func (b *builder) outerPort(n *Node, number int) (*Port, error) {
	if number < 1 || number > n.NumPorts() {
		return nil, b.errorf("%v has ports 1 to %d, and no port %d", n, n.NumPorts(), number)
	}
	return &n.Ports[number], nil
}

// rate is a link's width and speed as one end gives them. Zero is not given.
type rate struct {
	width ib.Width
	speed ib.Speed
}

// conflict says why two ports cannot be linked, or nothing if they can be or are.
func (b *builder) conflict(from, to *Port) string {
	if from == to {
		return fmt.Sprintf("%v is linked to itself", from)
	}
	for _, p := range [...]*Port{from, to} {
		if p.Peer != nil && from.Peer != to {
			return fmt.Sprintf("%v is used twice: line %d links it to %v", p, b.linkLines[p], p.Peer)
		}
	}
	return ""
}

// link records one end's view of a link. Where the ends disagree, the lower
// width or speed holds, as it would on a cable.
func (b *builder) link(from, to *Port, r rate) error {
	if conflict := b.conflict(from, to); conflict != "" {
		return b.errorf("%s", conflict)
	}
	if from.Peer == nil {
		b.linkLines[from], b.linkLines[to] = b.line, b.line
	}
	width, speed := cmp.Or(r.width, from.Width), cmp.Or(r.speed, from.Speed)
	if from.Width != 0 && width != from.Width {
		if from.Width.Lanes() < width.Lanes() {
			width = from.Width
		}
		b.warnf("the ends disagree on width: %v is %v, but line %d says %v; using %v", from, r.width, b.linkLines[from], from.Width, width)
	}
	if from.Speed != 0 && speed != from.Speed {
		speed = min(speed, from.Speed)
		b.warnf("the ends disagree on speed: %v is %v, but line %d says %v; using %v", from, r.speed, b.linkLines[from], from.Speed, speed)
	}
	join(from, to, width, speed)
	return nil
}

func (b *builder) finish() error {
	if len(b.graph.Nodes) == 0 {
		b.line = max(b.line, 1)
		return b.errorf("the file ends without a node; expected the output of ibnetdiscover, iblinkinfo or doorbell discover")
	}
	b.graph.makeUpGUIDs()
	addressed := make(map[ib.GUID]*Port, len(b.graph.Nodes))
	for _, n := range b.graph.Nodes {
		b.line = b.nodeLines[n]
		for i := range n.Ports {
			p := &n.Ports[i]
			if p.Peer != nil {
				p.Width, p.Speed = cmp.Or(p.Width, defaultWidth), cmp.Or(p.Speed, defaultSpeed)
			}
			if p.Speed == ib.FDR10 { // only that vendor's nodes can tell it from QDR
				n.VendorID = cmp.Or(n.VendorID, mad.VendorMellanox)
			}
			if !p.needsLID() {
				continue
			}
			if first := addressed[p.GUID]; first != nil {
				return b.errorf("%v has the GUID of %v on line %d: %v", p, first, b.nodeLines[first.Node], p.GUID)
			}
			addressed[p.GUID] = p
			if len(addressed) > maxNodes {
				return b.tooManyNodes()
			}
		}
	}
	return nil
}

func (p *Port) needsLID() bool {
	if p.Node.Type == ib.Switch {
		return p.Number == 0
	}
	return p.Peer != nil
}
