package drawing

import (
	"fmt"
	"image"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func generate(t *testing.T, spec string) *topo.Graph {
	g, err := topo.Generate(spec)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// expectClear checks that every node is large enough to point at, inside the drawing, and clear of the others.
func expectClear(t *testing.T, m *model, l *layout) {
	t.Helper()
	var placed []image.Rectangle
	for _, n := range m.nodes {
		r := image.Rect(n.X, n.Y, n.X+n.W, n.Y+n.H)
		if min(n.W, n.H) < dot || !r.In(image.Rect(0, 0, fullWidth, l.height)) || slices.ContainsFunc(placed, r.Overlaps) {
			t.Fatalf("%v is at %v, in a drawing of height %d", n, r, l.height)
		}
		placed = append(placed, r)
	}
}

func TestTiersAndPods(t *testing.T) {
	for spec, want := range map[string]string{
		"star:3": "[3 1 0 0] in 1", "rail:64x8": "[512 16 32 0] in 1", "fattree:4": "[16 8 8 4] in 5", "fattree:24": "[3456 288 288 144] in 25",
	} {
		m := newModel(generate(t, spec), nil)
		l := m.layOut()
		var tiers [4]int
		for _, n := range m.nodes {
			tiers[n.tier]++
		}
		if got := fmt.Sprint(tiers, " in ", len(l.cards)); got != want || l.height > fullWidth {
			t.Errorf("%s has the tiers %s cards, want %s; its height is %d", spec, got, want, l.height)
		}
		expectClear(t, m, l)
	}
}

func TestAnyGraphHasALayout(t *testing.T) {
	for seed := range uint64(200) {
		random, g := rand.New(rand.NewPCG(seed, 0)), new(topo.Graph)
		for i := range 1 + random.IntN(80) {
			name := []string{"", "-", "a b", "\xff\n", "ééééééééééééééééééééééé"}[random.IntN(5)]
			g.AddNode([]ib.NodeType{ib.CA, ib.Switch, ib.Router}[random.IntN(3)], ib.GUID(i+1)<<8, name, 1+random.IntN(6))
		}
		anyPort := func() *topo.Port {
			n := g.Nodes[random.IntN(len(g.Nodes))]
			return &n.Ports[1+random.IntN(n.NumPorts())]
		}
		for range random.IntN(200) {
			_ = topo.Connect(anyPort(), anyPort(), ib.Width4x, ib.EDR) // unless a port is taken
		}
		m := newModel(g, nil)
		expectClear(t, m, m.layOut())
	}
}

func TestLabelsKeepWhatDiffers(t *testing.T) {
	var nodes []*node
	for _, name := range []string{"MF0;ROW-LEAF-01:MQM9701/U1", "MF0;ROW-LEAF-12:MQM9701/U1"} {
		nodes = append(nodes, &node{Node: &topo.Node{Description: name}, box: box{W: 40}})
	}
	if label(nodes); nodes[0].label != "01" || nodes[1].label != "12" {
		t.Errorf("the labels are %q and %q", nodes[0].label, nodes[1].label)
	}
}
