// Package query is "doorbell query".
package query

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Command returns the command.
func Command() *cobra.Command {
	var (
		smKey  uint64
		layout *mad.Layout
		ask    func(context.Context, *manage.Session) ([]result, error)
	)
	cmd := &cobra.Command{
		Use:   "query WHAT [NODE] [PORT] [NAME=VALUE...]",
		Short: "Print an attribute of a node, or records of the subnet administrator",
		Long: `Print an attribute of a node, as smpquery does, or records of the subnet
administrator (SA), as saquery does.

` + manage.NodeHelp + ` An attribute also takes a directed
route such as 0,1,7, which needs no subnet manager. The default is the local port,
and for SMInfo the subnet manager.

Attributes, and what selects a part of them. Without a block, all are printed.
Without a port, a switch gives port 0, and its QoS tables for all other ports.
` + attributeHelp() + `
Records. Any field can be matched, by its printed or its JSON name; NODE stands
for the record's LID, or for a path's destination.
` + recordHelp(),
		Example: `  doorbell query portinfo 4 7
  doorbell query nodedesc 0,1,7
  doorbell query sl2vl leaf1 port=7 in=2
  doorbell query noderecord node_type=switch
  doorbell query path host4 sl=1 --json`,
		Args: cobra.MinimumNArgs(1),
	}
	cmd.Flags().Uint64Var(&smKey, "sm-key", 0, "send this `KEY` as the SM_Key, which the SA wants before it shows P_Key tables")
	check := func(args []string) (err error) {
		if layout, err = findLayout(args[0]); err != nil {
			return err
		}
		if layout.Class == mad.ClassSA {
			q, err := parseRecordQuery(layout, args[1:], smKey)
			ask = q.ask
			return err
		}
		q, err := parseAttributeQuery(layout, args[1:])
		ask = q.ask
		return err
	}
	return manage.Bind(cmd, check, func(ctx context.Context, s *manage.Session) error {
		results, err := ask(ctx, s)
		if err != nil {
			return err
		}
		if s.JSON {
			return s.WriteJSON(struct {
				Attribute string   `json:"attribute"`
				Results   []result `json:"results"`
			}{layout.Name, append([]result{}, results...)})
		}
		if len(results) == 0 && layout.Class == mad.ClassSA {
			s.Notef("no %s matches", layout.Name)
		} else if len(results) == 0 {
			s.Notef("the node reports no room for a %s there", layout.Name)
		}
		return writeResults(s.Stdout, results)
	})
}

// shortNames are those of smpquery and saquery, and a few that read better.
var shortNames = map[string][]string{
	"NodeInfo": {"ni"}, "NodeDescription": {"nodedesc", "nd"}, "PortInfo": {"pi"}, "SwitchInfo": {"si"},
	"PKeyTable": {"pkeys"}, "GUIDInfo": {"guids", "gi"}, "SLtoVLMappingTable": {"sl2vl", "sltovl"},
	"VLArbitrationTable": {"vlarb"}, "LinearForwardingTable": {"lft"}, "MulticastForwardingTable": {"mft"},
	"MellanoxPortInfo": {"mepi"}, "ClassPortInfo": {"cpi"},

	"NodeRecord": {"nodes", "nr"}, "PortInfoRecord": {"pir"}, "LinkRecord": {"links", "lr"}, "PathRecord": {"path", "pr"},
	"SLtoVLRecord": {"sl2vlrecord"}, "VLArbRecord": {"vlar"}, "MCMemberRecord": {"groups", "mcmr"},
	"SwitchInfoRecord": {"swir"}, "LFTRecord": {"lftr"}, "MFTRecord": {"mftr"}, "SMInfoRecord": {"smir"},
	"GUIDInfoRecord": {"gir"}, "PKeyTableRecord": {"pktr"}, "ServiceRecord": {"services", "sr"}, "InformInfoRecord": {"iir"},
}

func attributeLayouts() []*mad.Layout {
	return append(mad.Layouts(mad.ClassSubnet), new(mad.PortCounters).Layout(), new(mad.PortCountersExtended).Layout(), new(mad.ClassPortInfo).Layout())
}

func recordLayouts() (records []*mad.Layout) {
	for _, l := range mad.Layouts(mad.ClassSA) {
		if l.Class == mad.ClassSA {
			records = append(records, l)
		}
	}
	return records
}

func namesOf(l *mad.Layout) []string { return append([]string{l.Name}, shortNames[l.Name]...) }

func findLayout(name string) (*mad.Layout, error) {
	plain := strings.NewReplacer("-", "", "_", "").Replace(name)
	for _, l := range append(attributeLayouts(), recordLayouts()...) {
		for _, known := range namesOf(l) {
			if strings.EqualFold(known, plain) {
				return l, nil
			}
		}
	}
	return nil, fmt.Errorf("%q is no attribute or record; --help lists them", name)
}

func attributeHelp() (text string) {
	for _, l := range attributeLayouts() {
		line := fmt.Sprintf("  %-36s", strings.Join(namesOf(l), ", "))
		for _, s := range selectorsOf[l.Name] {
			line += " " + s + "="
		}
		text += strings.TrimRight(line, " ") + "\n"
	}
	return text
}

func recordHelp() string {
	var lines []string
	for _, l := range recordLayouts() {
		lines = append(lines, "  "+strings.Join(namesOf(l), ", "))
	}
	return strings.Join(lines, "\n")
}
