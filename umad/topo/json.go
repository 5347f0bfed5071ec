package topo

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// jsonVersion rises only if a reader of the old form would misread the new.
// Fields may be added without it.
const jsonVersion = 1

// Limits on what is decoded at once, and on what is skipped.
const (
	maxJSONValue  = 1 << 20 // a node of 254 ports takes 50 KiB
	maxJSONFields = 1000
)

type jsonGraph struct {
	Version int        `json:"version"`
	Nodes   []jsonNode `json:"nodes"`
	Links   []jsonLink `json:"links"`
}

type jsonNode struct {
	Type          ib.NodeType `json:"type"`
	GUID          ib.GUID     `json:"guid"`
	Description   string      `json:"description"`
	SystemGUID    ib.GUID     `json:"system_guid"`
	VendorID      uint32      `json:"vendor_id"`
	DeviceID      uint16      `json:"device_id"`
	NumPorts      int         `json:"num_ports"`
	EnhancedPort0 bool        `json:"enhanced_port0,omitzero"`
	// Ports holds those that have an address: port 0 of a switch, and the
	// linked ports of other nodes.
	Ports []jsonPort `json:"ports"`
}

type jsonPort struct {
	Port    ib.Port      `json:"port"`
	GUID    ib.GUID      `json:"guid"`
	LID     ib.LID       `json:"lid"`
	LMC     uint8        `json:"lmc"`
	Layer   ib.LinkLayer `json:"link_layer"`
	Address netip.Prefix `json:"address,omitzero"`
	MTU     int          `json:"mtu,omitzero"`
}

type jsonLink struct {
	A     jsonEnd  `json:"a"`
	B     jsonEnd  `json:"b"`
	Width ib.Width `json:"width"`
	Speed ib.Speed `json:"speed"`
}

type jsonEnd struct {
	Node ib.GUID `json:"node"`
	Port int     `json:"port"`
}

// WriteJSON writes g as one JSON document. It is the only format that holds
// Ethernet ports and their addresses.
func (g *Graph) WriteJSON(w io.Writer) error {
	doc := jsonGraph{Version: jsonVersion, Nodes: []jsonNode{}, Links: []jsonLink{}}
	for _, n := range g.Nodes {
		node := jsonNode{n.Type, n.GUID, n.Description, n.SystemGUID, n.VendorID, n.DeviceID, n.NumPorts(), n.EnhancedPort0, []jsonPort{}}
		for i := range n.Ports {
			if p := &n.Ports[i]; p.needsLID() {
				node.Ports = append(node.Ports, jsonPort{p.Number, p.GUID, p.LID, p.LMC, p.Layer, p.Address, p.MTU})
			}
		}
		doc.Nodes = append(doc.Nodes, node)
	}
	end := func(p *Port) jsonEnd { return jsonEnd{p.Node.GUID, int(p.Number)} }
	for l := range g.Links() {
		doc.Links = append(doc.Links, jsonLink{end(l.A), end(l.B), l.A.Width, l.A.Speed})
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(doc)
}

// jsonReader decodes one node or link at a time, so that it knows their lines.
type jsonReader struct {
	*builder
	*json.Decoder
	source  *io.LimitedReader // what the decoder may read for the next value
	text    string
	counted int // how much of text the builder's line stands for
}

func (b *builder) readJSON(text string) error {
	source := &io.LimitedReader{R: strings.NewReader(text)}
	r := jsonReader{builder: b, Decoder: json.NewDecoder(source), source: source, text: text}
	var (
		version, firstLine = 0, b.line
		fields             int
		links              []jsonLink
		linkLines          []int
	)
	err := r.each('{', func() error {
		key, err := r.Token()
		if err != nil {
			return r.syntax(err)
		}
		fields++
		if fields > maxJSONFields {
			return r.errorf("the JSON has more than the limit of %d fields", maxJSONFields)
		}
		switch key {
		case "version":
			if err := r.decode(&version); err != nil || version == jsonVersion {
				return err
			}
			return r.errorf("the format is version %d, and this program reads version %d", version, jsonVersion)
		case "nodes":
			return r.each('[', r.node)
		case "links":
			return r.each('[', func() error {
				if len(links) == maxTotalPorts/2 {
					return r.errorf("the file lists more than the limit of %d links", len(links))
				}
				links = append(links, jsonLink{})
				defer func() { linkLines = append(linkLines, r.line) }()
				return r.decode(&links[len(links)-1])
			})
		}
		return r.decode(new(json.RawMessage))
	})
	if err == nil && version == 0 {
		r.line = firstLine
		return r.errorf(`the JSON has no "version"; expected the output of doorbell discover --json`)
	}
	for i := 0; i < len(links) && err == nil; i++ {
		r.line = linkLines[i]
		err = r.connect(links[i])
	}
	return err
}

// each calls element for everything in an object or array. It takes null as empty.
func (r *jsonReader) each(open json.Delim, element func() error) error {
	r.seek()
	switch token, err := r.Token(); {
	case err != nil || token == nil:
		return r.syntax(err)
	case token != open:
		return r.errorf("expected %v in the JSON", open)
	}
	for r.More() {
		if err := element(); err != nil {
			return err
		}
	}
	r.seek()
	_, err := r.Token()
	return r.syntax(err)
}

// seek moves the builder's line to where the next value starts, and lets the
// decoder read that value.
func (r *jsonReader) seek() {
	r.source.N = maxJSONValue
	next := len(r.text) - len(strings.TrimLeft(r.text[r.InputOffset():], " \t\n,:"))
	r.line += strings.Count(r.text[r.counted:max(next, r.counted)], "\n")
	r.counted = max(next, r.counted)
}

func (r *jsonReader) decode(to any) error {
	r.seek()
	return r.syntax(r.Decode(to))
}

func (r *jsonReader) syntax(err error) error {
	switch {
	case err == nil:
		return nil
	case r.source.N == 0:
		return r.errorf("a JSON value is longer than the limit of %d MiB", maxJSONValue>>20)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return r.errorf("the JSON is cut short")
	}
	return r.errorf("in the JSON value that starts here: %w", err)
}

func (r *jsonReader) node() error {
	var from jsonNode
	if err := r.decode(&from); err != nil {
		return err
	}
	if _, known := spellings[from.Type]; !known || from.GUID == 0 {
		return r.errorf(`a node needs a "guid", and a "type" of CA, Switch or Router`)
	}
	if from.VendorID >= 1<<24 {
		return r.errorf("vendor ID %#x has more than 24 bits", from.VendorID)
	}
	n, err := r.addNode(from.Type, from.GUID, from.Description, from.NumPorts)
	if err != nil {
		return err
	}
	n.SystemGUID, n.VendorID, n.DeviceID = from.SystemGUID, from.VendorID, from.DeviceID
	n.EnhancedPort0 = from.EnhancedPort0 && n.Type == ib.Switch
	for _, port := range from.Ports {
		p := n.Port(port.Port)
		switch {
		case p == nil || p != p.Addressed():
			return r.errorf("%v has no port %d with an address of its own", n, port.Port)
		case port.LMC > 7:
			return r.errorf("%v has LMC %d; the most is 7", p, port.LMC)
		}
		p.GUID, p.LID, p.LMC, p.Address, p.MTU = port.GUID, port.LID, port.LMC, port.Address, port.MTU
		p.Layer = cmp.Or(port.Layer, ib.InfiniBand)
	}
	if n.Type == ib.Switch {
		for i := range n.Ports {
			n.Ports[i].Layer = n.Ports[0].Layer
		}
	}
	return nil
}

func (r *jsonReader) connect(link jsonLink) (err error) {
	var ports [2]*Port
	for i, end := range [...]jsonEnd{link.A, link.B} {
		if r.byGUID[end.Node] == nil {
			r.warnf("no node has the GUID %v; the link is dropped", end.Node)
			return nil
		}
		if ports[i], err = r.outerPort(r.byGUID[end.Node], end.Port); err != nil {
			return err
		}
	}
	switch {
	case ports[0].Layer != ports[1].Layer:
		return r.errorf("%v is %v, but %v is %v", ports[0], ports[0].Layer, ports[1], ports[1].Layer)
	case link.Width != 0 && link.Width.Lanes() == 0, link.Speed != 0 && link.Speed.Gbps() == 0:
		return r.errorf("%v %v is not a known width and speed", link.Width, link.Speed)
	}
	return r.link(ports[0], ports[1], rate{link.Width, link.Speed})
}
