package query

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type result struct {
	Selected selection     `json:"selected,omitempty"`
	Name     string        `json:"name,omitempty"` // of the node, in the node name map
	Fields   mad.Attribute `json:"fields"`
}

func writeResults(w io.Writer, results []result) error {
	out, separator := bufio.NewWriter(w), ""
	for _, r := range results {
		body := r.body()
		if body == "" {
			continue
		}
		fmt.Fprint(out, separator, "# ", r.Fields.Layout().Name)
		for _, name := range selectorsOf[r.Fields.Layout().Name] {
			fmt.Fprintf(out, " %s=%d", name, r.Selected[name])
		}
		if r.Name != "" {
			fmt.Fprintf(out, " of %q", r.Name)
		}
		fmt.Fprint(out, "\n", body)
		separator = "\n"
	}
	if separator == "" && len(results) > 0 {
		fmt.Fprintf(out, "# %s is empty\n", results[0].Fields.Layout().Name)
	}
	return out.Flush()
}

// body lists the fields, or of a forwarding table the entries that are in use.
func (r result) body() string {
	switch a := r.Fields.(type) {
	case *mad.LinearForwardingTable:
		return unicastRoutes("", a, r.Selected["block"])
	case *mad.LFTRecord:
		return unicastRoutes(fmt.Sprintf("switch %d: ", a.LID), &a.Table, int(a.Block))
	case *mad.MulticastForwardingTable:
		return multicastRoutes("", a, r.Selected["block"], r.Selected["position"])
	case *mad.MFTRecord:
		return multicastRoutes(fmt.Sprintf("switch %d: ", a.LID), &a.Table, int(a.Block), int(a.Position))
	}
	return mad.Format(r.Fields)
}

func unicastRoutes(prefix string, table *mad.LinearForwardingTable, block int) string {
	var text strings.Builder
	for i, port := range table.Ports {
		if port != mad.NoPort {
			fmt.Fprintf(&text, "%sLID %-5d  port %d\n", prefix, block*len(table.Ports)+i, port)
		}
	}
	return text.String()
}

func multicastRoutes(prefix string, table *mad.MulticastForwardingTable, block, position int) string {
	var text strings.Builder
	for i, mask := range table.PortMasks {
		if mask == 0 {
			continue
		}
		fmt.Fprintf(&text, "%sLID %#x  ports", prefix, int(ib.MinMulticastLID)+block*len(table.PortMasks)+i)
		for bit := range 16 {
			if mask>>bit&1 != 0 {
				fmt.Fprint(&text, " ", 16*position+bit)
			}
		}
		text.WriteByte('\n')
	}
	return text.String()
}
