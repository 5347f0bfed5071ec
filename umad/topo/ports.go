package topo

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// portsReader reads the format of ibnetdiscover -p: one line for each port.
// It gives neither node GUIDs nor numbers of ports, so nodes are made at the end.
type portsReader struct {
	*builder
	lines  []portsLine
	nodes  map[portsNodeKey]*portsNode
	byPort map[ib.GUID]*portsNode
	order  []*portsNode
}

type portsLine struct {
	number     int
	near, far  portsEnd // far has no node if there is no link
	rate, best rate
}

type portsEnd struct {
	kind ib.NodeType
	lid  ib.LID
	port int
	guid ib.GUID
	node *portsNode
}

// portsNodeKey is what the ports of one node have in common. Those of an
// adapter count up from a base GUID.
type portsNodeKey struct {
	base        ib.GUID
	description string
}

type portsNode struct {
	kind        ib.NodeType
	guid        ib.GUID
	description string
	ports, line int
	made        *Node
}

var portsTypes = map[string]ib.NodeType{"sw": ib.Switch, "ca": ib.CA, "rt": ib.Router}

func (c *cursor) portsEnd() portsEnd {
	kind, ok := portsTypes[strings.ToLower(c.word())]
	if !ok {
		c.fail("CA, SW or RT")
	}
	return portsEnd{kind: kind, lid: ib.LID(c.number("a LID", 16)), port: c.number("a port number", 8), guid: c.guid()}
}

func (r *portsReader) parse(text string) (known bool, err error) {
	// A node record may also start with Ca and a number, but then comes a quote.
	if c := (cursor{rest: text}); portsTypes[strings.ToLower(c.word())] == 0 || !isNumber(c.word()) || !isNumber(c.word()) {
		return false, nil
	}
	c := cursor{rest: text}
	line := portsLine{number: r.line, near: c.portsEnd()}
	width, speed := c.word(), c.word()
	line.rate, known = parseRate(width, speed)
	linked := c.take("-")
	if linked {
		line.far = c.portsEnd()
		c.expect("(")
	}
	c.expect("'")
	end := strings.LastIndexByte(c.rest, '\'')
	near, far, split := c.rest[:max(end, 0)], "", true
	if linked {
		near, far, split = cutDescriptions(near)
	}
	switch {
	case c.err != nil:
		return true, r.errorf("%w", c.err)
	case end < 0 || !split:
		return true, r.errorf("the line ends inside its descriptions")
	case len(r.lines) == maxTotalPorts:
		return true, r.errorf("the file lists more than the limit of %d ports", maxTotalPorts)
	case linked && !known:
		r.warnf("%q is not a known width and speed", width+" "+speed)
	}
	if err = r.note(&line.near, near); err == nil && linked {
		err = r.note(&line.far, far)
	}
	r.lines = append(r.lines, line)
	return true, err
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

// cutDescriptions splits a' - 'b, however many blanks surround the hyphen.
func cutDescriptions(s string) (near, far string, found bool) {
	for i := range len(s) {
		if s[i] != '\'' {
			continue
		}
		if c := (cursor{rest: s[i+1:]}); c.take("-") && c.take("'") {
			return s[:i], c.rest, true
		}
	}
	return "", "", false
}

// note finds or adds the node that an end belongs to.
func (r *portsReader) note(end *portsEnd, description string) error {
	if r.nodes == nil {
		r.nodes, r.byPort = map[portsNodeKey]*portsNode{}, map[ib.GUID]*portsNode{}
	}
	key := portsNodeKey{base: end.guid}
	if end.kind != ib.Switch {
		key = portsNodeKey{end.guid - ib.GUID(end.port), "adapter " + description}
	}
	n := cmp.Or(r.byPort[end.guid], r.nodes[key])
	switch {
	case n == nil && len(r.order) == maxNodes:
		return r.tooManyNodes()
	case n == nil:
		n = &portsNode{kind: end.kind, guid: end.guid, description: description, line: r.line}
		r.nodes[key], r.order = n, append(r.order, n)
	case n.kind != end.kind:
		return r.errorf("%v is a %v here, but a %v on line %d", end.guid, end.kind, n.kind, n.line)
	}
	n.guid, n.ports = min(n.guid, end.guid), max(n.ports, end.port)
	end.node, r.byPort[end.guid] = n, n
	return nil
}

func (r *portsReader) connect() (err error) {
	for _, n := range r.order {
		r.line = n.line
		if n.made, err = r.addNode(n.kind, n.guid, n.description, n.ports); err != nil {
			return err
		}
	}
	for _, line := range r.lines {
		r.line = line.number
		if err := r.connectLine(line); err != nil {
			return err
		}
	}
	return nil
}

func (r *portsReader) connectLine(line portsLine) error {
	near, err := r.place(line.near)
	if err != nil || line.far.node == nil {
		return err
	}
	far, err := r.place(line.far)
	if err != nil {
		return err
	}
	// These files are often cut and joined with grep, so one stale line is no
	// reason to refuse the rest.
	if conflict := r.conflict(near, far); conflict != "" {
		r.warnf("%s; this link is dropped", conflict)
		return nil
	}
	for _, p := range [...]*Port{near, far} {
		p.BestWidth, p.BestSpeed = cmp.Or(line.best.width, p.BestWidth), cmp.Or(line.best.speed, p.BestSpeed)
	}
	return r.link(near, far, line.rate)
}

func (r *portsReader) place(end portsEnd) (*Port, error) {
	p, err := r.outerPort(end.node.made, end.port)
	if err == nil {
		p.GUID, p.Addressed().LID = end.guid, cmp.Or(p.Addressed().LID, end.lid)
	}
	return p, err
}

// WritePorts writes g as ibnetdiscover -p does: a line for each port of a
// switch, and for each linked port of another node.
func (g *Graph) WritePorts(w io.Writer) error {
	out := bufio.NewWriter(w)
	end := func(p *Port) string {
		return fmt.Sprintf("%s %5d %2d %v", spellings[p.Node.Type].short, p.Addressed().LID, p.Number, p.GUID)
	}
	for _, n := range g.Nodes {
		lone := n.Type != ib.Switch
		for range n.Linked() {
			lone = false
		}
		for i := 1; i < len(n.Ports); i++ {
			switch p := &n.Ports[i]; {
			case p.Peer != nil:
				fmt.Fprintf(out, "%s %v %v - %s ( '%s' - '%s' )\n", end(p), p.Width, p.Speed, end(p.Peer),
					printable(n.Description), printable(p.Peer.Node.Description))
			case n.Type == ib.Switch || lone:
				fmt.Fprintf(out, "%s 4x ???%36s'%s'\n", end(p), "", printable(n.Description))
			}
		}
	}
	return out.Flush()
}
