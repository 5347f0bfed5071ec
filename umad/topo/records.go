package topo

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// recordReader reads ibnetdiscover's default format: for each node some
// key=value lines, a line for the node, and a line for each linked port.
type recordReader struct {
	*builder

	vendorID                   uint32 // these two hold until they are given again
	deviceID                   uint16
	guid, portGUID, systemGUID ib.GUID

	node *Node // whose ports are being listed
	byID map[string]*Node
	ends []recordEnd
}

// recordEnd is a port's line, kept until its peer's record has been read.
type recordEnd struct {
	line     int
	port     *Port
	peerID   string
	peerPort int
	peerGUID ib.GUID
	peer     remarks
}

var recordTypes = map[string]ib.NodeType{"switch": ib.Switch, "ca": ib.CA, "hca": ib.CA, "rt": ib.Router}

func (r *recordReader) parse(line string) (known bool, err error) {
	c := cursor{rest: line}
	if c.take("[") {
		if !isNumber(c.word()) || !c.take("]") {
			return false, nil
		}
		return true, r.parsePort(cursor{rest: line})
	}
	word := strings.ToLower(c.word())
	if c.take("=") {
		return r.parseKey(word, c)
	}
	if kind, ok := recordTypes[word]; ok && c.rest != "" && unicode.IsDigit(rune(c.rest[0])) {
		return true, r.parseNode(kind, c)
	}
	return false, nil
}

func (r *recordReader) parseKey(key string, c cursor) (known bool, err error) {
	switch key {
	case "vendid":
		r.vendorID = uint32(c.number("a vendor ID", 24))
	case "devid":
		r.deviceID = uint16(c.number("a device ID", 16))
	case "sysimgguid":
		r.systemGUID = c.guid()
	case "switchguid", "caguid", "hcaguids", "rtguid":
		r.guid = c.guid()
		r.portGUID = c.optionalGUID()
	default:
		return false, nil
	}
	r.node = nil
	if c.err != nil {
		return true, r.errorf("%w", c.err)
	}
	return true, nil
}

// cutDescription splits a comment around its outermost quotes.
func cutDescription(comment string) (before, description, after string, found bool) {
	first, last := strings.IndexByte(comment, '"'), strings.LastIndexByte(comment, '"')
	if first == last {
		return "", "", comment, false
	}
	return comment[:first], comment[first+1 : last], comment[last+1:], true
}

func (r *recordReader) parseNode(kind ib.NodeType, c cursor) error {
	ports := c.number("a number of ports", 16)
	id := c.quoted("the node's name")
	_, description, after, described := cutDescription(c.rest)
	if !described {
		description = id
	}
	c.rest = after
	remarks := c.remarks()
	if c.err != nil {
		return r.errorf("%w", c.err)
	}
	key, guidInID := canonicalID(id)
	if first := r.byID[key]; first != nil {
		return r.errorf("node %q already has a record on line %d", id, r.nodeLines[first])
	}
	n, err := r.addNode(kind, cmp.Or(r.guid, guidInID), description, ports)
	if err != nil {
		return err
	}
	n.VendorID, n.DeviceID, n.SystemGUID = r.vendorID, r.deviceID, r.systemGUID
	if kind == ib.Switch {
		n.EnhancedPort0, n.Ports[0].LID, n.Ports[0].LMC = remarks.enhanced, remarks.lid, remarks.lmc
		n.Ports[0].GUID = r.portGUID
	}
	if r.byID == nil {
		r.byID = map[string]*Node{}
	}
	r.byID[key], r.node = n, n
	r.guid, r.portGUID, r.systemGUID = 0, 0, 0
	return nil
}

// canonicalID makes letter case not matter in a name that spells a GUID.
func canonicalID(id string) (string, ib.GUID) {
	if _, guid, ok := parseNodeID(id); ok {
		return strings.ToLower(id), guid
	}
	return id, 0
}

func (r *recordReader) parsePort(c cursor) error {
	number, guid := c.port(), c.optionalGUID()
	end := recordEnd{line: r.line, peerID: c.quoted("the peer's name"), peerPort: 1}
	c.skipBlanks()
	if strings.HasPrefix(c.rest, "[") {
		end.peerPort = c.port()
	}
	end.peerGUID = c.optionalGUID()
	before, _, after, described := cutDescription(c.rest)
	c.rest = before
	own := c.remarks()
	c.rest = after
	end.peer = c.remarks()
	if !described && r.node != nil && r.node.Type != ib.Switch {
		own.lid, own.lmc, end.peer.lid = end.peer.lid, end.peer.lmc, 0
	}
	end.peer.rate = rate{cmp.Or(end.peer.rate.width, own.rate.width), cmp.Or(end.peer.rate.speed, own.rate.speed)}
	switch {
	case c.err != nil:
		return r.errorf("%w", c.err)
	case r.node == nil:
		return r.errorf("port %d comes before the line of its node", number)
	case len(r.ends) == maxTotalPorts:
		return r.errorf("the file lists more than the limit of %d ports", maxTotalPorts)
	case end.peer.odd != "":
		r.warnf("%q is not a known width and speed", end.peer.odd)
	}
	var err error
	if end.port, err = r.outerPort(r.node, number); err != nil {
		return err
	}
	if r.node.Type != ib.Switch {
		end.port.GUID, end.port.LID, end.port.LMC = cmp.Or(guid, end.port.GUID), own.lid, own.lmc
	}
	r.ends = append(r.ends, end)
	return nil
}

func (r *recordReader) connect() error {
	listed := make(map[*Port]*recordEnd, len(r.ends))
	for i := range r.ends {
		end := &r.ends[i]
		if first := listed[end.port]; first != nil && (first.peerID != end.peerID || first.peerPort != end.peerPort) {
			r.line = end.line
			return r.errorf("%v is used twice: line %d links it to %q", end.port, first.line, first.peerID)
		}
		listed[end.port] = end
	}
	for _, end := range r.ends {
		r.line = end.line
		key, _ := canonicalID(end.peerID)
		if r.byID[key] == nil {
			r.warnf("%v leads to %q, which has no record; the link is dropped", end.port, end.peerID)
			continue
		}
		peer, err := r.outerPort(r.byID[key], end.peerPort)
		if err == nil {
			err = r.link(end.port, peer, end.peer.rate)
		}
		if err != nil {
			return err
		}
		if listed[peer] == nil {
			r.warnf("%v leads to %v, whose record does not list the link; it is kept", end.port, peer)
			if peer.Node.Type != ib.Switch {
				peer.GUID, peer.LID = cmp.Or(end.peerGUID, peer.GUID), end.peer.lid
			}
		}
	}
	return nil
}

// WriteRecords writes g as ibnetdiscover does, in the form that ibsim loads.
// Characters of a description that cannot be printed become spaces.
func (g *Graph) WriteRecords(w io.Writer) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "#\n# Topology file: %v\n#\n", g.Size())
	for _, n := range g.Nodes {
		names := spellings[n.Type]
		fmt.Fprintf(out, "\nvendid=%#x\ndevid=%#x\nsysimgguid=%#x\n", n.VendorID, n.DeviceID, uint64(n.SystemGUID))
		fmt.Fprintf(out, "%s=%#x%s\n", names.guidKey, uint64(n.GUID), guidIf(n.Type == ib.Switch, &n.Ports[0], ""))
		fmt.Fprintf(out, "%s\t%d \"%s\"\t\t# \"%s\"", names.record, n.NumPorts(), n.id(), printable(n.Description))
		if n.Type == ib.Switch {
			kind := "base"
			if n.EnhancedPort0 {
				kind = "enhanced"
			}
			fmt.Fprintf(out, " %s port 0 lid %d lmc %d", kind, n.Ports[0].LID, n.Ports[0].LMC)
		}
		fmt.Fprintln(out)
		for p := range n.Linked() {
			writePortLine(out, p)
		}
	}
	return out.Flush()
}

func writePortLine(out io.Writer, p *Port) {
	peer, own := p.Peer, ""
	if p.Node.Type != ib.Switch {
		own = fmt.Sprintf("lid %d lmc %d ", p.LID, p.LMC)
	}
	// ibsim takes every = on this line for an option, even inside the quotes.
	description := strings.ReplaceAll(printable(peer.Node.Description), "=", " ")
	fmt.Fprintf(out, "[%d]%s\t\"%s\"[%d]%s\t\t# %s\"%s\" lid %d %v%v\n",
		p.Number, guidIf(p.Node.Type != ib.Switch, p, " "),
		peer.Node.id(), peer.Number, guidIf(peer.Node.Type != ib.Switch, peer, " "),
		own, description, peer.Addressed().LID, p.Width, p.Speed)
}

func guidIf(shown bool, p *Port, suffix string) string {
	if !shown {
		return ""
	}
	return fmt.Sprintf("(%x)%s", uint64(p.GUID), suffix)
}

func (n *Node) id() string { return fmt.Sprintf("%s-%016x", spellings[n.Type].letter, uint64(n.GUID)) }

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r == unicode.ReplacementChar || !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, s)
}
