package export

import (
	"cmp"
	"strconv"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// end names a port from one snapshot to the next.
type end struct {
	node ib.GUID
	port ib.Port
}

func endOf(p *topo.Port) end { return end{p.Node.GUID, p.Number} }

func (e end) before(other end) bool {
	return cmp.Or(cmp.Compare(e.node, other.node), cmp.Compare(e.port, other.port)) < 0
}

type knownNode struct {
	description string
	kind        ib.NodeType
}

// memory holds each node and link that has been seen, so that one which vanishes is
// served as down. A link is forgotten when either of its ports gets another, and a
// node with its last link. So a repair clears its alarm, and memory stays bounded.
type memory struct {
	nodes map[ib.GUID]knownNode
	peers map[end]end // both ways
}

func (m *memory) learn(g *topo.Graph) {
	if m.peers == nil {
		m.peers = map[end]end{}
	}
	for l := range g.Links() {
		a, b := endOf(l.A), endOf(l.B)
		for _, e := range [...]end{a, b} {
			if old, known := m.peers[e]; known {
				delete(m.peers, old)
			}
		}
		m.peers[a], m.peers[b] = b, a
	}
	nodes := make(map[ib.GUID]knownNode, len(m.nodes))
	for e := range m.peers {
		nodes[e.node] = m.nodes[e.node]
	}
	for _, n := range g.Nodes {
		// A node that fails to tell its name keeps its series.
		nodes[n.GUID] = knownNode{cmp.Or(n.Name(), m.nodes[n.GUID].description), n.Type}
	}
	m.nodes = nodes
}

func (m *memory) labels(ends ...end) (labels []string) {
	for _, e := range ends {
		labels = append(labels, e.node.String(), m.nodes[e.node].description, strconv.Itoa(int(e.port)))
	}
	return labels
}
