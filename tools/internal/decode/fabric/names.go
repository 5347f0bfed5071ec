// Package fabric finds the addresses and host names of a log in a topology or a
// snapshot (names.go), and the switches and cables between two ports (path.go).
package fabric

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Fabric is a snapshot with its indexes. An address that two ports have, as they may on two subnets, names neither.
type Fabric struct {
	routes   *snapshot.Routes // nil for a topology
	byLID    map[ib.LID]*topo.Port
	byGUID   map[ib.GUID]*topo.Port
	byIP     map[netip.Addr]*topo.Port
	adapters map[string][]topo.Adapter // by HostKey
	hostOf   map[*topo.Node]string

	distances map[*topo.Node]map[*topo.Node]int
	between   map[[2]*topo.Node][]Part
}

// New indexes a snapshot, which may hold only a graph.
func New(s *snapshot.Snapshot) *Fabric {
	f := &Fabric{
		byLID: map[ib.LID]*topo.Port{}, byGUID: map[ib.GUID]*topo.Port{}, byIP: map[netip.Addr]*topo.Port{},
		adapters: map[string][]topo.Adapter{}, hostOf: map[*topo.Node]string{},
		distances: map[*topo.Node]map[*topo.Node]int{}, between: map[[2]*topo.Node][]Part{},
	}
	if s.Local != nil {
		f.routes = s.Routes()
	}
	for _, host := range s.Graph.Hosts() {
		if host.Name == "" {
			continue
		}
		f.adapters[HostKey(host.Name)] = append(f.adapters[HostKey(host.Name)], host.Adapters...)
		for _, adapter := range host.Adapters {
			f.hostOf[adapter.Node] = host.Name
		}
	}
	for _, n := range s.Graph.Nodes {
		for p := range n.Linked() {
			p = p.Addressed()
			index(f.byGUID, p.GUID, p)
			index(f.byIP, p.Address.Addr(), p)
			for i := range ib.LID(1) << p.LMC {
				if p.LID != 0 {
					index(f.byLID, p.LID+i, p)
				}
			}
		}
	}
	for _, n := range s.Graph.Nodes {
		for p := range n.Linked() {
			if _, taken := f.byGUID[n.GUID]; !taken {
				f.byGUID[n.GUID] = p
			}
		}
	}
	return f
}

func index[K comparable](ports map[K]*topo.Port, key K, p *topo.Port) {
	var zero K
	if other, taken := ports[key]; taken && other != p {
		ports[key] = nil
	} else if key != zero {
		ports[key] = p
	}
}

// HostKey returns what the spellings of one host's name have in common.
func HostKey(name string) string {
	if _, err := netip.ParseAddr(name); err != nil {
		name, _, _ = strings.Cut(name, ".")
	}
	return strings.ToLower(name)
}

// HasLIDs reports whether a subnet manager had run when the fabric was saved.
func (f *Fabric) HasLIDs() bool { return len(f.byLID) > 0 }

// Port returns the port at an address of a [record.Record], or nil.
func (f *Fabric) Port(address string) *topo.Port {
	if digits, ok := strings.CutPrefix(address, "LID "); ok {
		lid, _ := strconv.ParseUint(digits, 10, 16) // no port has the LID that an error gives
		return f.byLID[ib.LID(lid)]
	}
	if gid, err := ib.ParseGID(address); err == nil {
		return f.portOfGID(gid)
	}
	guid, _ := ib.ParseGUID(address) // nor that GUID
	return f.byGUID[guid]
}

func (f *Fabric) portOfGID(gid ib.GID) *topo.Port {
	return cmp.Or(f.byIP[gid.Addr()], f.byGUID[gid.GUID()])
}

// HostPort returns the one port that a host and a device can mean, or nil. The device may be empty.
func (f *Fabric) HostPort(host, device string) (port *topo.Port) {
	adapters := f.adapters[HostKey(host)]
	for _, adapter := range adapters {
		if device != "" && device != adapter.Device {
			continue
		}
		for p := range adapter.Node.Linked() {
			if port != nil {
				return nil
			}
			port = p
		}
	}
	return port
}

// Host returns the name of a port's host, or of its node if that names none.
func (f *Fabric) Host(p *topo.Port) string {
	if p.Node.Type == ib.CA && f.hostOf[p.Node] == "" {
		return p.Node.GUID.String() // a factory's description fits many adapters
	}
	return cmp.Or(f.hostOf[p.Node], nodeName(p.Node))
}

func nodeName(n *topo.Node) string { return cmp.Or(strings.TrimSpace(n.Name()), n.GUID.String()) }

// Name returns the node that has a LID or a GID, or "".
func (f *Fabric) Name(lid ib.LID, gid ib.GID) string {
	if p := cmp.Or(f.byLID[lid], f.portOfGID(gid)); p != nil {
		return nodeName(p.Node)
	}
	return ""
}

// packetAddresses matches the two ends with which a packet's summary begins.
var packetAddresses = regexp.MustCompile(`^(LID )?([\d.:a-f]+) > ([\d.:a-f]*[\da-f])`)

// Annotate adds the names of nodes to a record's addresses.
func (f *Fabric) Annotate(r *record.Record) {
	if p := f.Port(r.Address); p != nil && r.Host == "" {
		r.Host = f.Host(p)
	}
	if p := cmp.Or(f.Port(r.PeerAddress), f.Port(r.Peer)); p != nil {
		r.Peer, r.PeerAddress = f.Host(p), cmp.Or(r.PeerAddress, r.Peer)
	}
	if m := packetAddresses.FindStringSubmatch(r.Summary); m != nil {
		r.Summary = m[1] + m[2] + f.inBrackets(m[1]+m[2]) + " > " + m[3] + f.inBrackets(m[1]+m[3]) + r.Summary[len(m[0]):]
	}
	for _, section := range r.Sections {
		for i := range section.Fields {
			field := &section.Fields[i]
			switch {
			case strings.HasSuffix(field.Name, "LID") && field.Value != nil:
				field.Text += f.inBrackets(fmt.Sprint("LID ", *field.Value))
			case strings.HasSuffix(field.Name, "GUID"), strings.HasSuffix(field.Name, "GID"):
				field.Text += f.inBrackets(field.Text)
			}
		}
	}
}

func (f *Fabric) inBrackets(address string) string {
	if p := f.Port(address); p != nil {
		return " (" + nodeName(p.Node) + ")"
	}
	return ""
}
