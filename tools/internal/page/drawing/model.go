package drawing

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// node is a node of the fabric, or one that only the plan has.
type node struct {
	*topo.Node
	box
	index   int
	missing bool
	peers   []*node // one for each link
	tier    int     // 0 for an adapter, and from 1 up for switches
	hosts   []*node // the adapters that are drawn under a switch
	parent  *node   // the reverse of hosts
	card    int
	order   string
	label   string
}

func (n *node) isSwitch() bool { return n.Type == ib.Switch }

func (n *node) name() string { return cmp.Or(strings.TrimSpace(n.Name()), n.GUID.String()) }

type end struct {
	node *node
	port ib.Port
}

type link struct {
	a, b end
	rate string // empty if only the plan has the link
}

// model is the fabric together with what it lacks of the plan.
type model struct {
	nodes  []*node
	links  []link
	byGUID map[ib.GUID]*node
	linkAt map[end]int
}

func newModel(g, plan *topo.Graph) *model {
	m := &model{byGUID: map[ib.GUID]*node{}, linkAt: map[end]int{}}
	for _, n := range g.Nodes {
		m.add(n)
	}
	for l := range g.Links() {
		m.connect(end{m.byGUID[l.A.Node.GUID], l.A.Number}, end{m.byGUID[l.B.Node.GUID], l.B.Number}, fmt.Sprint(l.A.Width, " ", l.A.Speed))
	}
	if plan != nil {
		m.addMissing(plan)
	}
	return m
}

func (m *model) add(from *topo.Node) *node {
	n := &node{Node: from, index: len(m.nodes)}
	n.order = naturalOrder(n.name())
	m.nodes, m.byGUID[n.GUID] = append(m.nodes, n), n
	return n
}

func (m *model) connect(a, b end, rate string) {
	m.linkAt[a], m.linkAt[b] = len(m.links), len(m.links)
	m.links = append(m.links, link{a, b, rate})
	a.node.peers, b.node.peers = append(a.node.peers, b.node), append(b.node.peers, a.node)
}

// addMissing goes out from the switches that were found, so that it leaves out the plan's other subnets.
func (m *model) addMissing(plan *topo.Graph) {
	byName := map[string]*node{}
	for _, n := range m.nodes {
		if _, twice := byName[n.Name()]; twice {
			byName[n.Name()] = nil
		} else {
			byName[n.Name()] = n
		}
	}
	drawn := map[*topo.Node]*node{}
	var queue []*topo.Node
	for _, planned := range plan.Nodes {
		if n := cmp.Or(m.byGUID[planned.GUID], byName[planned.Name()]); n != nil {
			drawn[planned], m.byGUID[planned.GUID] = n, n
			if n.isSwitch() {
				queue = append(queue, planned)
			}
		}
	}
	isFree := func(e end) bool {
		_, taken := m.linkAt[e]
		return !taken
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for p := range queue[0].Linked() {
			far := p.Peer.Node
			if drawn[far] == nil {
				drawn[far] = m.add(far)
				drawn[far].missing = true
				if far.Type == ib.Switch {
					queue = append(queue, far)
				}
			}
			if a, b := (end{drawn[p.Node], p.Number}), (end{drawn[far], p.Peer.Number}); isFree(a) && isFree(b) {
				m.connect(a, b, "")
			}
		}
	}
}

var digits = regexp.MustCompile(`[0-9]+`)

// naturalOrder returns a key by which leaf2 sorts before leaf10.
func naturalOrder(name string) string {
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%020s", number) })
}

func sortByName(nodes []*node) {
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(a.order, b.order) })
}
