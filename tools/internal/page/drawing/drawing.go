// Package drawing draws a fabric by tiers, as the figure of a [page.Page], and marks
// the nodes and links that the page's items are about.
package drawing

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/page"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Place is a port, or with port 0 a node as a whole.
type Place struct {
	Node ib.GUID
	Port ib.Port
}

// Mark is where one item of the page lies. A link is marked if both its ends are listed.
type Mark struct {
	Tone   page.Tone
	Places []Place
}

var (
	//go:embed drawing.html
	bodyText string
	//go:embed drawing.css
	style string
	//go:embed drawing.js
	script string

	body = template.Must(template.New("drawing").Funcs(page.Funcs).Funcs(template.FuncMap{"half": func(n int) int { return n / 2 }}).Parse(bodyText))
)

// view is what the template shows. Data is what the script needs besides, in which
// a node or a link is its index.
type view struct {
	Width, Height, Margin int
	Cards                 []*card
	Wires                 []wires
	Nodes                 []shape
	Marks                 []overlay
	HasMissing            bool
	Data                  struct {
		Links []wire `json:"links"`
	}
}

// wires is all the unmarked links of one card, as one path.
type wires struct {
	Path    string
	Opacity float64
}

type wire struct {
	Nodes [2]int     `json:"n"`
	Ports [2]ib.Port `json:"p"`
	Rate  string     `json:"r"`
	Path  string     `json:"d"`
}

type shape struct {
	box
	Class, Title, Label string
	Tone                page.Tone
}

// overlay is a [Mark] as it is drawn.
type overlay struct {
	Item          int
	Tone          page.Tone
	Nodes         string // their indexes
	Path, Missing string
	Badge         *box
}

// Draw draws a fabric. If plan is not nil, what the fabric lacks of it is drawn in outline.
// marks has an entry for each item of the page, and the first that names a node gives its colour.
// A mark that is only information shows when its item is chosen.
func Draw(g, plan *topo.Graph, marks []Mark) (page.Figure, error) {
	m := newModel(g, plan)
	l := m.layOut()
	v := &view{Width: fullWidth + 2*margin, Height: l.height + 2*margin, Margin: margin, Cards: l.cards, Wires: m.wires(l)}
	for _, n := range m.nodes {
		v.Nodes, v.HasMissing = append(v.Nodes, n.shape()), v.HasMissing || n.missing
	}
	v.Data.Links = make([]wire, len(m.links))
	for i, k := range m.links {
		v.Data.Links[i] = wire{[2]int{k.a.node.index, k.b.node.index}, [2]ib.Port{k.a.port, k.b.port}, k.rate, k.path()}
	}
	badges := map[*node]int{}
	for i, mark := range marks {
		v.Marks = append(v.Marks, m.overlay(v, i, mark, badges))
	}
	slices.Reverse(v.Marks) // so that the first lies on top
	var html strings.Builder
	err := body.Execute(&html, v)
	return page.Figure{Body: template.HTML(html.String()), Style: style, Script: script}, err
}

func (n *node) shape() shape {
	s := shape{box: n.box, Class: "adapter", Label: n.label, Title: fmt.Sprint(n.name(), " · ", n.GUID)}
	if n.isSwitch() {
		s.Class = "switch"
	}
	if n.missing {
		s.Class += " missing"
	}
	return s
}

// path joins the facing sides of two nodes, or bows upward between two in one row.
func (k link) path() string {
	a, b := k.a.node, k.b.node
	if a.Y > b.Y {
		a, b = b, a
	}
	ax, bx := a.X+a.W/2, b.X+b.W/2
	if a.Y == b.Y {
		return fmt.Sprintf("M%d %dQ%d %d %d %d", ax, a.Y, (ax+bx)/2, a.Y-min(max(ax-bx, bx-ax)/4+padding, 2*captionSpace), bx, b.Y)
	}
	return fmt.Sprintf("M%d %dL%d %d", ax, a.Y+a.H, bx, b.Y)
}

// wires leaves out an adapter's link to the switch above it, which its place shows.
func (m *model) wires(l *layout) (all []wires) {
	paths := make([][]string, len(l.cards))
	for _, k := range m.links {
		a, b := k.a.node, k.b.node
		if a.parent == nil && b.parent == nil && k.rate != "" && (a.card == b.card || !l.wrapped) {
			paths[min(a.card, b.card)] = append(paths[min(a.card, b.card)], k.path())
		}
	}
	for i, links := range paths {
		crowding := float64(len(links)) / float64(l.cards[i].W)
		all = append(all, wires{strings.Join(links, ""), float64(int(100/(1.2+3*crowding))+5) / 100})
	}
	return all
}

// overlay colours the mark's nodes in v, and puts its number beside the first of them.
func (m *model) overlay(v *view, item int, mark Mark, badges map[*node]int) overlay {
	const mostBadges = 3 // at one node
	o, listed := overlay{Item: item, Tone: mark.Tone}, map[end]bool{}
	var ends []end
	for _, place := range mark.Places {
		if at := (end{m.byGUID[place.Node], place.Port}); at.node != nil && !listed[at] {
			ends, listed[at] = append(ends, at), true
		}
	}
	var (
		nodes, paths, missing strings.Builder
		first                 *node
	)
	for _, at := range ends {
		n := at.node
		fmt.Fprint(&nodes, n.index, " ")
		if i, linked := m.linkAt[at]; linked && listed[m.links[i].a] && listed[m.links[i].b] {
			k := m.links[i]
			far := k.a.node
			if k.a == at {
				far = k.b.node
			}
			switch {
			case k.a != at, n.parent == far && n.label != "", far.parent == n && far.label != "": // drawn once, and not over names
			case k.rate == "":
				missing.WriteString(k.path())
			default:
				paths.WriteString(k.path())
			}
			// The far end says more: a switch has many adapters, and a missing node many neighbours.
			if !n.missing && (far.missing || far.parent == n) {
				continue
			}
		}
		first = cmp.Or(first, n)
		if mark.Tone != page.Info {
			v.Nodes[n.index].Tone = cmp.Or(v.Nodes[n.index].Tone, mark.Tone)
		}
	}
	if first != nil && badges[first] < mostBadges {
		o.Badge = &box{X: min(first.X+first.W+gap, fullWidth), Y: first.Y - 2*gap + badges[first]*boxHeight}
		badges[first]++
	}
	o.Nodes, o.Path, o.Missing = nodes.String(), paths.String(), missing.String()
	return o
}
