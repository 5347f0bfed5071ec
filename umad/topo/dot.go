package topo

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Graphviz expands both backslash escapes and HTML entities in a label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

var dotShapes = map[ib.NodeType]string{ib.CA: "ellipse", ib.Switch: "box", ib.Router: "diamond"}

// WriteDOT writes g for Graphviz. Each link shows its rate and both port numbers.
func (g *Graph) WriteDOT(w io.Writer) error {
	out := bufio.NewWriter(w)
	fmt.Fprint(out, "graph fabric {\n\toverlap=false\n\tedge [fontsize=9]\n")
	for _, n := range g.Nodes {
		fmt.Fprintf(out, "\t%q [shape=%s, label=\"%s\\n%v\"]\n", n.id(), dotShapes[n.Type], dotEscapes.Replace(printable(n.Description)), n.GUID)
	}
	for l := range g.Links() {
		fmt.Fprintf(out, "\t%q -- %q [taillabel=%d, headlabel=%d, label=\"%v%v\"]\n", l.A.Node.id(), l.B.Node.id(), l.A.Number, l.B.Number, l.A.Width, l.A.Speed)
	}
	fmt.Fprint(out, "}\n")
	return out.Flush()
}
