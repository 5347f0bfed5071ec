// Package discover is "doorbell discover".
package discover

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

var formats = map[string]func(*topo.Graph, io.Writer) error{
	"ibnetdiscover": (*topo.Graph).WriteRecords,
	"ports":         (*topo.Graph).WritePorts,
	"json":          (*topo.Graph).WriteJSON,
	"dot":           (*topo.Graph).WriteDOT,
}

// Command returns the command.
func Command() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "discover",
		Short: "Print the nodes and links that a port reaches",
		Long: `Print the nodes and links that a port reaches, as ibnetdiscover does.

Discovery uses directed routes, so it needs no subnet manager. A node that does
not answer is left out with a warning, and the exit code is then 1. The default
output loads in ibsim, and all but DOT load in --topology.`,
		Example: `  doorbell discover > cluster.topo
  doorbell discover --topology fattree:4 --format dot | dot -Tsvg > tree.svg`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&format, "format", "ibnetdiscover", "print in this `FORMAT`: ibnetdiscover, ports (ibnetdiscover -p), json or dot")
	check := func([]string) error {
		format = strings.ToLower(format)
		if formats[format] == nil {
			return fmt.Errorf("--format %q is none of ibnetdiscover, ports, json and dot", format)
		}
		if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
			if cmd.Flags().Changed("format") && format != "json" {
				return fmt.Errorf("--json and --format %s ask for different things", format)
			}
			format = "json"
		}
		return nil
	}
	return manage.Bind(cmd, check, func(ctx context.Context, s *manage.Session) error {
		subnet, err := s.Discover(ctx)
		if err != nil {
			return err
		}
		g, flaws := subnet.Graph, len(subnet.Flaws)
		if _, err := s.Port.Active(); err != nil {
			s.Notef("note: %v", err)
		}
		if s.Simulated() && flaws == 0 && len(g.Nodes) < len(s.Fabric.Topology().Nodes) {
			s.Notef("note: %v reaches %d of the topology's %d nodes; --host starts from another", s.Port, len(g.Nodes), len(s.Fabric.Topology().Nodes))
		}
		if err := write(s, g, format); err != nil || flaws == 0 {
			return err
		}
		return cli.Exit(1, nil) // the warnings say what is missing
	})
}

func write(s *manage.Session, g *topo.Graph, format string) error {
	for _, n := range g.Nodes {
		n.Description = n.Name() // as ibnetdiscover does with a name map
	}
	if format != "json" {
		return formats[format](g, s.Stdout)
	}
	var doc bytes.Buffer
	if err := g.WriteJSON(&doc); err != nil {
		return err
	}
	return s.WriteJSON(json.RawMessage(doc.Bytes())) // which makes it safe for a terminal
}
