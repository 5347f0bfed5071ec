package check

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// writeRecords writes the qos.txt of osmtest -f q.
func writeRecords(w io.Writer, arbitration []mad.VLArbRecord, mappings []mad.SLtoVLRecord) error {
	slices.SortFunc(arbitration, func(a, b mad.VLArbRecord) int {
		return cmp.Or(cmp.Compare(a.LID, b.LID), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Block, b.Block))
	})
	slices.SortFunc(mappings, func(a, b mad.SLtoVLRecord) int {
		return cmp.Or(cmp.Compare(a.LID, b.LID), cmp.Compare(a.OutPort, b.OutPort), cmp.Compare(a.InPort, b.InPort))
	})
	out := bufio.NewWriter(w)
	entries, levels := row("       ", "| %-2d ", blockEntries, identity), row("SL:", "| %-2d  ", len(mad.SLtoVLMappingTable{}.VLs), identity)
	for _, r := range arbitration {
		writeHead(out, "VL_ARBITRATION_TABLE", int(r.LID), "port_num", int(r.Port), "block", int(r.Block))
		fmt.Fprint(out, entries,
			row("VL:    ", "|0x%02X", blockEntries, func(i int) int { return int(r.Table.Entries[i].VL) }),
			row("WEIGHT:", "|0x%02X", blockEntries, func(i int) int { return int(r.Table.Entries[i].Weight) }), "END\n\n")
	}
	for _, r := range mappings {
		writeHead(out, "SLtoVL_MAP_TABLE", int(r.LID), "in_port_num", int(r.InPort), "out_port_num", int(r.OutPort))
		fmt.Fprint(out, levels, row("VL:", "| 0x%X ", len(r.Table.VLs), func(i int) int { return int(r.Table.VLs[i]) }), "END\n\n")
	}
	return out.Flush()
}

func writeHead(out io.Writer, title string, lid int, firstName string, first int, secondName string, second int) {
	fmt.Fprintf(out, "%s\n%-24s0x%X\n%-24s0x%X\n%-24s0x%X\n", title, "lid", lid, firstName, first, secondName, second)
}

func identity(i int) int { return i }

func row(label, cell string, cells int, value func(int) int) string {
	var text strings.Builder
	text.WriteString(label)
	for i := range cells {
		fmt.Fprintf(&text, cell, value(i))
	}
	return text.String() + "|\n"
}
