package topo

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// linkInfoReader reads the output of iblinkinfo, plain or with -l, as print_port in
// rdma-core's infiniband-diags/iblinkinfo.c writes it. The plain form lacks the GUID
// of a link's far end, and -l lacks the types of nodes. Once those are worked out, each
// line says what one of ibnetdiscover -p does.
type linkInfoReader struct {
	*portsReader
	heading linkInfoEnd // what the last heading says
	section int         // counts the headings
	links   []linkInfoLine
}

type linkInfoLine struct {
	number, section int
	near, far       linkInfoEnd // far has no port if there is no link
	rate, best      rate
}

type linkInfoEnd struct {
	portsEnd
	name string
}

var (
	headingTypes = map[string]ib.NodeType{"switch": ib.Switch, "ca": ib.CA, "router": ib.Router}
	// laneSpeeds is by Gb/s. FDR10 shows as 10.0, followed by its name.
	laneSpeeds = map[float64]ib.Speed{2.5: ib.SDR, 5: ib.DDR, 10: ib.QDR, 14.0625: ib.FDR, 25.78125: ib.EDR, 53.125: ib.HDR, 106.25: ib.NDR, 212.5: ib.XDR}
)

const linkOpens, linkCloses = "==(", ")==>"

func (r *linkInfoReader) parse(text string) (known bool, err error) {
	near, rest, opens := strings.Cut(text, linkOpens)
	state, far, closes := strings.Cut(rest, linkCloses)
	if !opens || !closes {
		return r.parseHeading(text), nil
	}
	line := linkInfoLine{number: r.line, section: r.section}
	named, ok := line.near.parseNear(near)
	if !ok || !line.far.parseFar(far) {
		return false, nil
	}
	if !named {
		// Under its heading, an adapter's line has a GUID and a switch's has none.
		if r.heading.kind == 0 || (r.heading.kind == ib.Switch) != (line.near.guid == 0) {
			return true, r.errorf(`the line lacks its heading, "Switch:" or "CA:"; to cut lines out of iblinkinfo's output, run it with -l`)
		}
		line.near.kind, line.near.name, line.near.guid = r.heading.kind, r.heading.name, cmp.Or(line.near.guid, r.heading.guid)
	}
	if len(r.links) == maxTotalPorts {
		return true, r.errorf("the file lists more than the limit of %d ports", maxTotalPorts)
	}
	if line.rate, ok = parseLaneRate(state); !ok && line.far.port != 0 {
		r.warnf("%s has no known width and speed", excerpt(strings.TrimSpace(state)))
	}
	line.best = parseCouldBe(far[strings.LastIndexByte(far, '"')+1:])
	r.links = append(r.links, line)
	return true, nil
}

// parseHeading takes "CA: name:" or "Switch: 0x... name:". Old versions have no colon after Switch.
func (r *linkInfoReader) parseHeading(text string) bool {
	text, ends := strings.CutSuffix(text, ":")
	c := cursor{rest: text}
	if !ends {
		return false
	}
	heading := linkInfoEnd{portsEnd: portsEnd{kind: headingTypes[strings.ToLower(c.word())]}}
	colon := c.take(":")
	if heading.kind == ib.Switch {
		heading.guid = c.hexGUID()
	}
	if heading.kind == 0 || heading.guid == 0 && (heading.kind == ib.Switch || !colon) {
		return false
	}
	heading.name = strings.TrimSpace(c.rest)
	r.heading = heading
	r.section++
	return true
}

// hexGUID takes a GUID that starts with 0x, or returns zero.
func (c *cursor) hexGUID() ib.GUID {
	if ahead := *c; !ahead.take("0x") {
		return 0
	}
	return c.guid()
}

// lidAndPort takes "12 3[  ]". The brackets may hold a port's number on its chassis.
func (c *cursor) lidAndPort(end *linkInfoEnd) {
	end.lid, end.port = ib.LID(c.number("a LID", 16)), c.number("a port number", 8)
	c.expect("[")
	c.word()
	c.expect("]")
}

// name takes all up to the last quote, since a description may hold quotes too.
func (c *cursor) name() string {
	c.expect(`"`)
	end := strings.LastIndexByte(c.rest, '"')
	if end < 0 {
		c.fail("a quote")
		return ""
	}
	name := c.rest[:end]
	c.rest = c.rest[end+1:]
	return strings.TrimSpace(name)
}

// parseNear reports whether the line names its node, as those of -l do.
func (end *linkInfoEnd) parseNear(text string) (named, ok bool) {
	c := cursor{rest: text}
	end.guid = c.hexGUID()
	if named = end.guid != 0 && strings.Contains(c.rest, `"`); named {
		end.name = c.name()
	}
	c.lidAndPort(end)
	return named, c.err == nil && strings.TrimSpace(c.rest) == ""
}

func (end *linkInfoEnd) parseFar(text string) (ok bool) {
	c := cursor{rest: text}
	if c.take("[") || c.take(`"Port not available"`) {
		return true
	}
	end.guid = c.hexGUID()
	c.lidAndPort(end)
	end.name = c.name()
	return c.err == nil && end.port != 0
}

// parseLaneRate reads "4X 25.78125 Gbps Active/ LinkUp".
func parseLaneRate(text string) (r rate, whole bool) {
	c := cursor{rest: strings.ToLower(text)}
	r.width = widthNames[c.word()]
	number, _, _ := strings.Cut(c.rest, "gbps")
	gbps, _ := strconv.ParseFloat(strings.TrimSpace(number), 64) // zero is no speed
	if r.speed = laneSpeeds[gbps]; strings.Contains(c.rest, "fdr10") {
		r.speed = ib.FDR10
	}
	return r, r.width != 0 && r.speed != 0
}

// parseCouldBe reads "(Could be 4X Could be 53.125 Gbps)", of which either part may be absent.
func parseCouldBe(text string) (best rate) {
	for _, hint := range strings.Split(strings.Join(strings.Fields(strings.ToLower(text)), " "), "could be ")[1:] {
		word, _, _ := strings.Cut(strings.TrimRight(hint, ")"), " ")
		gbps, _ := strconv.ParseFloat(word, 64) // zero is no speed
		best.width, best.speed = cmp.Or(widthNames[word], best.width), cmp.Or(laneSpeeds[gbps], best.speed)
		if strings.Contains(hint, "fdr10") {
			best.speed = ib.FDR10
		}
	}
	return best
}

// resolve hands the lines to the reader of ibnetdiscover -p.
func (r *linkInfoReader) resolve() error {
	r.inferTypes()
	for i := range r.links {
		line := &r.links[i]
		r.line = line.number
		// Only the heading shows that two ports are one adapter's, if their GUIDs are far apart.
		if before := &r.links[max(i, 1)-1]; i > 0 && line.section != 0 && before.section == line.section && r.byPort[line.near.guid] == nil {
			r.byPort[line.near.guid] = before.near.node
		}
		if err := r.note(&line.near.portsEnd, line.near.name); err != nil {
			return err
		}
	}
	if err := r.findFarEnds(); err != nil {
		return err
	}
	for _, line := range r.links {
		r.lines = append(r.lines, portsLine{line.number, line.near.portsEnd, line.far.portsEnd, line.rate, line.best})
	}
	return nil
}

// inferTypes is for -l. All ports of a switch have one GUID, and each port of an adapter has its own.
func (r *linkInfoReader) inferTypes() {
	kinds, ports := map[ib.GUID]ib.NodeType{}, map[ib.GUID]int{}
	for _, line := range r.links {
		for _, end := range [...]linkInfoEnd{line.near, line.far} {
			if first, seen := ports[end.guid]; end.kind != 0 {
				kinds[end.guid] = end.kind
			} else if kinds[end.guid] == 0 && (end.port > mostAdapterPorts || seen && first != end.port) {
				kinds[end.guid] = ib.Switch
			}
			ports[end.guid] = end.port
		}
	}
	for i := range r.links {
		if line := &r.links[i]; line.near.kind == 0 {
			line.section, line.near.kind, line.far.kind = 0, cmp.Or(kinds[line.near.guid], ib.CA), cmp.Or(kinds[line.far.guid], ib.CA)
		}
	}
}

// mostAdapterPorts is the most that a real adapter has.
const mostAdapterPorts = 4

// sighting is all that the plain form says of a link's far end.
type sighting struct {
	lid  ib.LID
	port int
	name string
}

func (end *linkInfoEnd) sighting() sighting { return sighting{end.lid, end.port, end.name} }

// findFarEnds pairs each line with the one that shows its link from the other side.
func (r *linkInfoReader) findFarEnds() error {
	ends := map[[2]sighting]*portsEnd{} // nil where two ports look alike
	nodes := map[sighting]*portsEnd{}   // by LID and name
	for i := range r.links {
		line := &r.links[i]
		key, end := [2]sighting{line.near.sighting(), line.far.sighting()}, &line.near.portsEnd
		nodes[sighting{lid: end.lid, name: line.near.name}] = end
		if other, seen := ends[key]; seen && (other == nil || other.guid != end.guid) {
			end = nil
		}
		ends[key] = end
	}
	listed, firstGuess := len(r.order), 0
	for i := range r.links {
		line := &r.links[i]
		r.line = line.number
		far, byLID := &line.far, sighting{lid: line.far.lid, name: line.far.name}
		switch other, seen := ends[[2]sighting{far.sighting(), line.near.sighting()}]; {
		case far.port == 0:
		case far.guid != 0:
			if err := r.note(&far.portsEnd, far.name); err != nil {
				return err
			}
		case other != nil:
			far.portsEnd = *other
		case seen:
			return r.errorf("several nodes are called %q and have LID %d, so the link is ambiguous; use iblinkinfo -l, which gives GUIDs", far.name, far.lid)
		case far.lid != 0 && nodes[byLID] != nil:
			far.node, far.guid = nodes[byLID].node, nodes[byLID].guid
			if far.node.guid == 0 && far.port != nodes[byLID].port {
				far.node.kind = ib.Switch // only a switch has one LID for two ports
			}
			far.node.ports = max(far.node.ports, far.port)
		default:
			far.node = &portsNode{kind: ib.CA, description: far.name, ports: far.port, line: r.line}
			if far.port > mostAdapterPorts {
				far.node.kind = ib.Switch
			}
			nodes[byLID], r.order = &far.portsEnd, append(r.order, far.node)
		}
		if len(r.order) > listed {
			firstGuess = cmp.Or(firstGuess, r.line)
		}
	}
	if firstGuess != 0 {
		r.line = firstGuess
		r.warnf("nodes that have no lines of their own: %d, such as %q; their types, and any missing GUIDs, are guesses", len(r.order)-listed, r.order[listed].description)
	}
	return nil
}
