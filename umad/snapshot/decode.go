package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Limits on a file, which bound the time and memory that reading it takes. The
// largest fat tree that fits a subnet has 3,920 switches and 263,424 ports, and
// takes about 450 MiB.
const (
	maxFileSize = 1 << 30
	maxValue    = 4 << 20 // one node, or any other field
	maxFields   = 1000
	maxSwitches = 1 << 13
	maxPorts    = 1 << 19
)

var errNewer = errors.New("upgrade doorbell to read it")

// Decode reads what [Snapshot.Write] wrote. Errors start with name.
func Decode(r io.Reader, name string) (*Snapshot, error) {
	source := &io.LimitedReader{R: withoutTitle(withoutBOM(r))}
	d := &decoder{
		Snapshot: newSnapshot(&topo.Graph{}), source: source, json: json.NewDecoder(source),
		byGUID: map[ib.GUID]*topo.Node{}, links: map[*topo.Port]*fileLink{},
	}
	switch err := d.document(); {
	case err == nil:
		return d.Snapshot, nil
	case errors.Is(err, errNewer):
		return nil, fmt.Errorf("%s: %w", name, err)
	case d.format != formatName && d.Local == nil:
		return nil, fmt.Errorf("%s is no snapshot; doorbell check --save writes one", name)
	case source.N == 0:
		return nil, fmt.Errorf("%s: a value in the snapshot is longer than the limit of %d MiB", name, maxValue>>20)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%s: the snapshot is cut short, after %d nodes", name, len(d.Graph.Nodes))
	default:
		return nil, fmt.Errorf("%s: the snapshot is damaged: %w", name, err)
	}
}

// decoder reads one node at a time, so that it never holds the whole text.
type decoder struct {
	*Snapshot
	json   *json.Decoder
	source *io.LimitedReader // what json may read for the next value

	byGUID          map[ib.GUID]*topo.Node
	links           map[*topo.Port]*fileLink
	switches, ports int
	format          string
	sum             uint32 // of the nodes
	hostText        bytes.Buffer
}

func (d *decoder) document() error {
	var (
		version, fields int
		sum             *uint32
	)
	err := d.each('{', func() error {
		fields++
		switch key, err := d.json.Token(); {
		case err != nil:
			return err
		case fields > maxFields:
			return fmt.Errorf("it has more than the limit of %d fields", maxFields)
		case key == "nodes":
			return d.each('[', d.node)
		case key == "host":
			return d.host()
		case key == "format":
			return d.json.Decode(&d.format)
		case key == "taken":
			return d.json.Decode(&d.Taken)
		case key == "crc32":
			return d.json.Decode(&sum)
		case key != "version":
			return d.json.Decode(new(json.RawMessage))
		}
		if err := d.json.Decode(&version); err != nil || version <= formatVersion {
			return err
		}
		return fmt.Errorf("the snapshot's format is version %d, which is newer than this program's %d; %w", version, formatVersion, errNewer)
	})
	switch {
	case err != nil:
		return err
	case d.format != formatName || version != formatVersion:
		return fmt.Errorf(`its "format" and "version" are %.40q and %d, not %q and %d`, d.format, version, formatName, formatVersion)
	case sum != nil && *sum != crc32.Update(d.sum, crc32.IEEETable, d.hostText.Bytes()):
		return errors.New(`its contents do not match its "crc32"; if you edited it, delete that field`)
	case d.Local == nil && (d.Host == nil || len(d.Graph.Nodes) > 0):
		return errors.New(`no port is "local"`)
	}
	if _, err := d.json.Token(); !errors.Is(err, io.EOF) {
		return errors.New("more text follows its end")
	}
	return d.connect()
}

// each calls element for everything in an object or an array.
func (d *decoder) each(open json.Delim, element func() error) error {
	d.source.N = maxValue
	switch token, err := d.json.Token(); {
	case err != nil:
		return err
	case token != open:
		return fmt.Errorf("expected %v at byte %d", open, d.json.InputOffset())
	}
	for d.json.More() {
		if d.json.InputOffset() > maxFileSize {
			return fmt.Errorf("it is larger than the limit of %d MiB", maxFileSize>>20)
		}
		d.source.N = maxValue
		if err := element(); err != nil {
			return err
		}
	}
	_, err := d.json.Token()
	return err
}

func (d *decoder) host() error {
	const mostPorts = 4096 // a host with many virtual functions has some hundreds
	var text json.RawMessage
	if err := d.json.Decode(&text); err != nil {
		return err
	}
	if err := errors.Join(json.Compact(&d.hostText, text), json.Unmarshal(text, &d.Host)); err != nil || d.Host == nil {
		return err
	}
	ports := 0
	for range d.Host.Ports() {
		ports++
	}
	if ports > mostPorts {
		return fmt.Errorf("its host is past the limit of %d ports", mostPorts)
	}
	return nil
}

func (d *decoder) node() error {
	var (
		text    json.RawMessage
		compact bytes.Buffer
		from    struct {
			fileNode
			Ports []json.RawMessage `json:"ports"`
		}
	)
	number := len(d.Graph.Nodes) + 1
	err := d.json.Decode(&text)
	if err == nil {
		err = errors.Join(json.Compact(&compact, text), json.Unmarshal(text, &from))
	}
	if err == nil {
		d.sum = crc32.Update(d.sum, crc32.IEEETable, compact.Bytes())
		err = d.addNode(&from.fileNode, from.Ports)
	}
	if err != nil {
		return fmt.Errorf("node %d: %w", number, err)
	}
	return nil
}

func (d *decoder) addNode(from *fileNode, ports []json.RawMessage) error {
	d.ports += int(from.NumPorts) + 1
	if from.Type == ib.Switch {
		d.switches++
	}
	switch {
	case from.GUID == 0 || from.Type < ib.CA || from.Type > ib.Router || from.NumPorts == uint8(mad.NoPort):
		return errors.New(`it needs a "guid", a "type" of CA, Switch or Router, and at most 254 ports`)
	case d.byGUID[from.GUID] != nil:
		return fmt.Errorf("another node has its GUID %v", from.GUID)
	case len(ports) > int(from.NumPorts)+1 || max(len(from.Forwarding), len(from.PathSLs)) > int(ib.MinMulticastLID):
		return errors.New("it lists more ports or LIDs than it can have")
	case len(d.Graph.Nodes) == int(ib.MaxUnicastLID) || d.switches > maxSwitches || d.ports > maxPorts:
		return fmt.Errorf("it is past the limit of %d nodes, %d switches or %d ports", ib.MaxUnicastLID, maxSwitches, maxPorts)
	}
	n := d.Graph.AddNode(from.Type, from.GUID, from.Description, int(from.NumPorts))
	n.SystemGUID, n.VendorID, n.DeviceID, n.EnhancedPort0 = from.SystemGUID, from.VendorID, from.DeviceID, from.EnhancedPort0
	d.byGUID[n.GUID], d.Nodes[n] = n, &Node{from.Firmware, from.Board, from.Forwarding, from.PathSLs}
	for _, text := range ports {
		var port filePort
		if err := json.Unmarshal(text, &port); err != nil {
			return err
		}
		if err := d.addPort(n, &port); err != nil {
			return fmt.Errorf("port %d: %w", port.Port, err)
		}
	}
	return nil
}

func (d *decoder) addPort(n *topo.Node, from *filePort) error {
	const mostFlaws = 8 // a reader notes one or two
	if int(from.Port) > n.NumPorts() || len(from.Flaws) > mostFlaws {
		return errors.New("the node has no such port, or it has too many flaws")
	}
	at := &n.Ports[from.Port]
	at.GUID = from.GUID
	for _, f := range from.Flaws {
		if f.Kind != topo.Unread && f.Kind != topo.LeftOut && f.Kind != topo.Duplicate {
			return fmt.Errorf("%.40q is no kind of flaw", f.Kind)
		}
		d.Flaws = append(d.Flaws, topo.Flaw{Kind: f.Kind, Port: at, GUID: f.GUID, Reason: f.Reason})
	}
	if n.Port(from.Port) == nil { // port 0 of an adapter only holds its flaws
		return nil
	}
	if from.Local {
		d.Local = at
	}
	if from.Link != nil {
		d.links[at] = from.Link
	}
	if from.PortInfo == nil {
		return nil
	}
	p, err := from.decode()
	if err != nil {
		return err
	}
	d.Ports[at] = p
	if at == at.Addressed() {
		at.LID, at.LMC = p.Info.LID, p.Info.LMC
	}
	return nil
}

func (f *filePort) decode() (*Port, error) {
	p := &Port{
		Supported: f.Supported, Enabled: f.Enabled, PKeys: f.PKeys, Tick: f.Tick, Behind: f.Behind, SAError: f.SAError,
		Counters: f.Counters.decode(), Earlier: f.Earlier.decode(),
	}
	if f.SMInfo != nil {
		p.Manager = new(mad.SMInfo)
		if err := p.Manager.Decode(f.SMInfo); err != nil {
			return nil, err
		}
	}
	var table mad.SLtoVLMappingTable
	for entry := range slices.Chunk(f.SLtoVL, 1+table.Layout().Size) {
		if err := table.Decode(entry[1:]); err != nil {
			return nil, err
		}
		if p.SLtoVL == nil {
			p.SLtoVL = map[ib.Port]mad.SLtoVLMappingTable{}
		}
		p.SLtoVL[ib.Port(entry[0])] = table
	}
	return p, p.Info.Decode(f.PortInfo)
}

func (f *fileReading) decode() *inspect.Reading {
	switch {
	case f == nil:
		return nil
	case f.Error != "":
		return &inspect.Reading{Err: errors.New(f.Error)}
	}
	r := &inspect.Reading{At: f.At}
	for c := range min(len(r.Values), len(f.Values)) {
		r.Values[c] = inspect.Value{N: f.Values[c], Kept: f.Kept>>c&1 != 0, Saturated: f.Saturated>>c&1 != 0}
	}
	return r
}

// connect makes the links, once all nodes are known.
func (d *decoder) connect() error {
	for _, n := range d.Graph.Nodes {
		for i := range n.Ports {
			at := &n.Ports[i]
			link := d.links[at]
			if link == nil || at.Peer != nil {
				continue
			}
			var peer *topo.Port
			if node := d.byGUID[link.Node]; node != nil {
				peer = node.Port(link.Port)
			}
			if back := d.links[peer]; back == nil || *back != (fileLink{n.GUID, at.Number, link.Width, link.Speed}) {
				return fmt.Errorf("%v is linked to port %d of %v, which does not say so", at, link.Port, link.Node)
			}
			if link.Width != 0 && link.Width.Lanes() == 0 || link.Speed != 0 && link.Speed.Gbps() == 0 {
				return fmt.Errorf("%v has %v %v, which is not a known width and speed", at, link.Width, link.Speed)
			}
			if err := topo.Connect(at, peer, link.Width, link.Speed); err != nil {
				return err
			}
		}
	}
	return nil
}
