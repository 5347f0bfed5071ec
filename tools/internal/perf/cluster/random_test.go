package cluster

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var fabrics = flag.Int("fabrics", 8, "how many random fabrics get a bad link; the judges take 100")

// randomFabric returns a generator's spec, or a file of leaves and spines, and its graph.
func randomFabric(t *testing.T, random *rand.Rand) (string, *topo.Graph) {
	rate := []int{100, 200, 400}[random.IntN(3)]
	spec := []string{
		fmt.Sprint("star:", 3+random.IntN(5)), fmt.Sprint("roce:", 3+random.IntN(5)), "fattree:4", "roce-fattree:4",
		fmt.Sprintf("rail:%dx%d", 3+random.IntN(2), 2+random.IntN(2)), "", "", "",
	}[random.IntN(8)]
	if spec != "" {
		spec = fmt.Sprint(spec, ",rate=", rate)
	} else {
		spec = leavesAndSpines(t, random)
	}
	g, _, err := topo.Load(spec)
	if err != nil {
		t.Fatal(err)
	}
	return spec, g
}

func leavesAndSpines(t *testing.T, random *rand.Rand) string {
	g, used := new(topo.Graph), map[*topo.Node]ib.Port{}
	add := func(kind ib.NodeType, name string, ports int) *topo.Node {
		return g.AddNode(kind, ib.GUID(len(g.Nodes)+1)<<8, fmt.Sprint(name, len(g.Nodes)), ports)
	}
	connect := func(a, b *topo.Node, speed ib.Speed) {
		used[a]++
		used[b]++
		if err := topo.Connect(a.Port(used[a]), b.Port(used[b]), ib.Width4x, speed); err != nil {
			t.Fatal(err)
		}
	}
	var spines []*topo.Node
	for range 2 + random.IntN(2) {
		spines = append(spines, add(ib.Switch, "spine", 8))
	}
	trunk := []ib.Speed{ib.FDR, ib.EDR, ib.HDR}[random.IntN(3)]
	for range 3 + random.IntN(2) {
		leaf := add(ib.Switch, "leaf", 8)
		for range 2 + random.IntN(2) {
			connect(add(ib.CA, "node", 1), leaf, ib.EDR)
		}
		for _, spine := range spines {
			connect(leaf, spine, trunk)
		}
	}
	var text strings.Builder
	file := filepath.Join(t.TempDir(), "fabric.json")
	if err := g.WriteJSON(&text); err != nil || os.WriteFile(file, []byte(text.String()), 0o600) != nil {
		t.Fatal("cannot write the fabric: ", err)
	}
	return file
}

// culprit returns what a link should be called, and its first port as --fault takes it.
func culprit(link topo.Link) (name, port string) {
	if link.B.Node.Type == ib.CA {
		link.A, link.B = link.B, link.A
	}
	port = fmt.Sprintf("%s:%d", link.A.Node.Description, link.A.Number)
	if link.A.Node.Type == ib.CA {
		return link.A.Node.Description, port
	}
	ends := []string{portText(link.A), portText(link.B)}
	slices.Sort(ends)
	return strings.Join(ends, " <-> "), port
}

func TestOneBadLinkInRandomFabrics(t *testing.T) { breakLinks(t, *fabrics) }

func breakLinks(t *testing.T, fabrics int) {
	for seed := range uint64(fabrics) {
		random := rand.New(rand.NewPCG(seed, 1))
		spec, g := randomFabric(t, random)
		links := slices.Collect(g.Links())
		name, port := culprit(links[random.IntN(len(links))])
		fault := fmt.Sprintf([]string{"cut=%s", "slow=%s", "slow=%s,speed=QDR"}[random.IntN(3)], port)
		pattern := []pattern{pairs, permutation, incast, alltoall, ring}[random.IntN(5)]
		if d := simulate(t, fmt.Sprintf("%s --pattern %s -s 8K -n 1 --seed %d", spec, pattern, seed), "--fault", fault); names(d) != name {
			t.Errorf("seed %d: %s of %s with %s: %v", seed, pattern, spec, fault, d.Suspects)
		}
	}
}

func TestOneHiddenFaultInRandomFabrics(t *testing.T) { hideFaults(t, *fabrics/4) }

// hideFaults makes faults that show in no port's state, so only the flows can tell of them.
func hideFaults(t *testing.T, fabrics int) {
	found := 0
	for seed := range uint64(fabrics) {
		random := rand.New(rand.NewPCG(seed, 2))
		spec, g := randomFabric(t, random)
		links := slices.Collect(g.Links())
		name, port := culprit(links[random.IntN(len(links))])
		fault := []string{"drop", "delay=300us"}[random.IntN(2)] + ",traffic=data,min-size=1,link=" + port
		d := simulate(t, fmt.Sprintf("%s -n 1 --seed %d", spec, seed), "--fault", fault)
		if !slices.ContainsFunc(d.Flows, func(f flowEntry) bool { return f.Gbits < 5 }) {
			name = "" // no route takes that link
		}
		if names(d) != name {
			t.Errorf("seed %d: %s with %s: %v", seed, spec, fault, d.Suspects)
		}
		found += len(d.Suspects)
	}
	if found < fabrics/2 {
		t.Errorf("only %d faults met a flow", found)
	}
}
