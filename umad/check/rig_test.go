package check_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func generate(spec string) *topo.Graph { return must(topo.Generate(spec)) }

// take builds a fabric in virtual time, injects each fault and lets the manager
// deal with it, and reads the fabric from its first host.
func take(t *testing.T, config sim.Config, faults ...sim.Fault) (s *snapshot.Snapshot) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		fabric := must(sim.New(config))
		defer fabric.Close()
		for _, fault := range faults {
			must(fabric.Inject(fault))
			time.Sleep(10 * time.Millisecond)
		}
		port := must(umad.Open(fabric.Host(0), umad.Config{Timeout: 20 * time.Millisecond}))
		defer port.Close()
		s = must(snapshot.Read(t.Context(), port, snapshot.Config{}))
	})
	return s
}

func planOf(g *topo.Graph) *snapshot.Snapshot { return &snapshot.Snapshot{Graph: g} }

// portAt finds a port by a name such as edge-0-0:3.
func portAt(g *topo.Graph, name string) *topo.Port {
	node, number, _ := strings.Cut(name, ":")
	var port ib.Port
	must(fmt.Sscan(number, &port))
	return &must(g.Find(node)).Ports[port]
}

func problems(findings []check.Finding) []check.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f check.Finding) bool { return f.Severity == check.Info })
}

// expect checks that the errors and warnings are exactly as many as wanted, and
// that each holds its phrase, in which ... stands for anything.
func expect(t *testing.T, findings []check.Finding, want ...string) {
	t.Helper()
	got := problems(findings)
	fits := func(f check.Finding, phrase string) bool {
		rest := f.String()
		for part := range strings.SplitSeq(phrase, "...") {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				return false
			}
		}
		return true
	}
	if !slices.EqualFunc(got, want, fits) {
		t.Errorf("found:\n%swant:\n%s", show(findings), strings.Join(want, "\n"))
	}
}

func show(findings []check.Finding) (text string) {
	for _, f := range findings {
		text += fmt.Sprintf("  %v\n", f)
	}
	return text
}

// builder makes fabrics that no generator does. Hosts come first, so the first is the local one.
type builder struct {
	hosts, switches topo.Graph
	used            map[*topo.Node]ib.Port
}

func (b *builder) addSwitch(name string, hosts int) *topo.Node {
	n := b.switches.AddNode(ib.Switch, 0x2000+ib.GUID(len(b.switches.Nodes)), name, 12)
	n.VendorID = 0x2c9
	for i := range hosts {
		host := b.hosts.AddNode(ib.CA, 0x1000+2*ib.GUID(len(b.hosts.Nodes)), fmt.Sprintf("%s-host%d", name, i), 1)
		host.VendorID = 0x2c9
		b.cable(host, n)
	}
	return n
}

func (b *builder) cable(one, other *topo.Node) {
	if b.used == nil {
		b.used = map[*topo.Node]ib.Port{}
	}
	b.used[one]++
	b.used[other]++
	must(0, topo.Connect(one.Port(b.used[one]), other.Port(b.used[other]), ib.Width4x, ib.HDR))
}

func (b *builder) graph() *topo.Graph {
	return &topo.Graph{Nodes: slices.Concat(b.hosts.Nodes, b.switches.Nodes)}
}

// torus has one host on each switch. With one row it is a ring.
func torus(columns, rows int) *topo.Graph {
	var b builder
	for i := range columns * rows {
		b.addSwitch(fmt.Sprint("s", i), 1)
	}
	for i, n := range b.switches.Nodes {
		b.cable(n, b.switches.Nodes[i/columns*columns+(i+1)%columns])
		if rows > 1 {
			b.cable(n, b.switches.Nodes[(i+columns)%(columns*rows)])
		}
	}
	return b.graph()
}
