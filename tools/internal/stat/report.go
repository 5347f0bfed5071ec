package stat

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// values holds what is known of an adapter or port, by line name. What could
// not be read is absent.
type values map[string]any

type adapter struct {
	name      string
	values    values
	resources map[string]uint64
	ports     []port
}

type port struct {
	number   ib.Port
	values   values
	gids     []gid
	counters map[string]uint64
}

type gid struct {
	Index     int         `json:"index"`
	GID       ib.GID      `json:"gid"`
	Type      *ib.GIDType `json:"type,omitempty"`
	Interface string      `json:"interface,omitempty"`
}

// document is the report as JSON, which always holds everything.
func document(adapters []adapter) values {
	all := []values{}
	for _, a := range adapters {
		ports := []values{}
		for _, p := range a.ports {
			v := maps.Clone(p.values)
			v["gids"] = append([]gid{}, p.gids...)
			if p.counters != nil {
				v["counters"] = p.counters
			}
			ports = append(ports, v)
		}
		v := maps.Clone(a.values)
		v["ports"] = ports
		if a.resources != nil {
			v["resources"] = a.resources
		}
		all = append(all, v)
	}
	return values{"adapters": all}
}

// text is the report in vstat's format.
func text(adapters []adapter, verbose bool) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d HCA found:\n", len(adapters))
	for _, a := range adapters {
		out := block{&b, "\t"}
		out.lines(adapterLines, a.values)
		if verbose {
			out.lines(verboseAdapterLines, a.values)
			out.counts("resource", a.resources)
		}
		for _, p := range a.ports {
			out := block{&b, "\t\t"}
			out.lines(portLines, p.values)
			if verbose {
				out.lines(verbosePortLines, p.values)
			}
			out.gids(p.gids)
			if verbose {
				out.counts("counter", p.counters)
			}
			b.WriteString("\n")
		}
		if len(a.ports) == 0 {
			b.WriteString("\n")
		}
	}
	return b.String()
}

// block writes name=value lines at one depth.
type block struct {
	w      io.Writer
	indent string
}

func (b block) put(name, value string, notes ...string) {
	line := name + "=" + value
	notes = slices.DeleteFunc(notes, func(note string) bool { return note == "" })
	if len(notes) > 0 {
		line += " (" + strings.Join(notes, ", ") + ")"
	}
	fmt.Fprintln(b.w, b.indent+cli.Safe(line))
}

func (b block) lines(layout []line, v values) {
	for _, l := range layout {
		switch value := v[l.name].(type) {
		case nil:
		case []string:
			b.put(l.name, strings.Join(value, ","))
		case ib.GUID: // vstat writes it like a hardware address
			b.put(l.name, net.HardwareAddr(binary.BigEndian.AppendUint64(nil, uint64(value))).String())
		default:
			b.put(l.name, fmt.Sprintf(l.format, value), l.note)
		}
	}
}

func (b block) gids(gids []gid) {
	for _, g := range gids {
		kind := ""
		if g.Type != nil {
			kind = g.Type.String()
		}
		b.put(fmt.Sprintf("GID[%2d]", g.Index), " "+g.GID.String(), kind, g.Interface)
	}
}

func (b block) counts(kind string, counts map[string]uint64) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		b.put(kind+"["+name+"]", strconv.FormatUint(counts[name], 10))
	}
}
