// Package manage is what the management commands share: the choice of a local
// port, discovery with progress, and nodes by name.
package manage

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Session is a running management command.
type Session struct {
	*cli.Env
	Config umad.Config // what the flags ask for
	Port   *umad.Port

	graph *topo.Graph
}

// Bind is [cli.Bind] for a command that works through one local port. check may be nil.
func Bind(cmd *cobra.Command, check func(args []string) error, run func(context.Context, *Session) error) *cobra.Command {
	return BindUnopened(cmd, check, func(ctx context.Context, s *Session) (err error) {
		if s.Port, err = umad.Open(s.Host, s.Config); err != nil {
			return err
		}
		defer s.Port.Close()
		return run(ctx, s)
	})
}

// BindUnopened is [Bind] for a command that may need no port, and opens Session.Port itself.
func BindUnopened(cmd *cobra.Command, check func(args []string) error, run func(context.Context, *Session) error) *cobra.Command {
	var config umad.Config
	flags := cmd.Flags()
	flags.StringVarP(&config.Device, "ib-dev", "d", "", "local adapter `NAME` (default: the first with a linked port)")
	flags.Uint8VarP((*uint8)(&config.Port), "ib-port", "i", 0, "local port `N` (default: the first that is linked)")
	flags.DurationVar(&config.Timeout, "timeout", time.Second, "how long to wait for each try of a request")
	flags.IntVar(&config.Tries, "tries", 3, "how often to send a request that gets no answer")
	flags.Uint64Var(&config.MKey, "mkey", 0, "the M_Key, where nodes demand one")
	return cli.Bind(cmd, cli.Tool{
		Uses: cli.OneHost, JSON: true, VirtualTime: true,
		Check: func(args []string) error {
			if config.Timeout <= 0 || config.Tries <= 0 || config.Timeout > umad.MaxTimeout || config.Tries > umad.MaxTries {
				return fmt.Errorf("--timeout and --tries must be above zero, and at most %v and %d", umad.MaxTimeout, umad.MaxTries)
			}
			if check == nil {
				return nil
			}
			return check(args)
		},
		Run: func(ctx context.Context, env *cli.Env, _ []string) error {
			return run(ctx, &Session{Env: env, Config: config})
		},
	})
}

// Snapshot reads the subnet, with a progress bar for each phase.
func (s *Session) Snapshot(ctx context.Context, config snapshot.Config) (*snapshot.Snapshot, error) {
	bar, shown := new(cli.Progress), ""
	config.Progress = func(phase string, done, total int) {
		if phase != shown {
			bar.Done()
			bar, shown = s.Progress(phase, total), phase
		}
		bar.Set(done)
	}
	defer func() { bar.Done() }()
	return snapshot.Read(ctx, s.Port, config)
}

// Discover reads the nodes and links, and prints a warning for each flaw, which it also counts.
func (s *Session) Discover(ctx context.Context) (g *topo.Graph, warnings int, err error) {
	found, err := s.Snapshot(ctx, snapshot.Config{LinksOnly: true})
	if err != nil {
		return nil, 0, err
	}
	for _, flaw := range found.Flaws {
		s.Warnf("%v", flaw)
	}
	return found.Graph, len(found.Flaws), nil
}

// NodeHelp explains a [Node] argument.
const NodeHelp = `A node is a LID (12 or 0xc), or else a GUID, a description or the first word
of one, which costs a discovery of the fabric.`

// Node is a command's argument that names a node. The zero value is the local port.
type Node struct {
	Target umad.Target
	Name   string // if it has to be looked up
}

// ParseNode reads a LID, a directed route, a GUID or a description.
func ParseNode(text string) (Node, error) {
	target, err := umad.ParseTarget(text)
	if err == nil {
		return Node{Target: target}, nil
	}
	if strings.Trim(text, "0123456789, ") == "" || strings.HasPrefix(strings.ToLower(text), "0x") && len(text) <= len("0xffff") {
		return Node{}, err
	}
	return Node{Name: text}, nil
}

// Resolve returns where to ask for n. A name leads to the node's first linked
// port, or to the port whose GUID it is. That port is asked by directed route,
// which needs no subnet manager.
func (s *Session) Resolve(ctx context.Context, n Node) (umad.Target, error) {
	if n.Name == "" {
		return n.Target, nil
	}
	p, err := s.find(ctx, n.Name)
	if err != nil {
		return umad.Target{}, err
	}
	local := s.graph.Nodes[0].Port(s.Port.Number()) // discovery starts there
	if local == nil {
		return umad.Target{}, fmt.Errorf("%v calls itself a node without port %d", s.Port, s.Port.Number())
	}
	return umad.Target{Route: topo.Routes(local)[p]}, nil
}

// find returns the port with a LID that a name means.
func (s *Session) find(ctx context.Context, name string) (found *topo.Port, err error) {
	if s.graph == nil {
		if s.graph, _, err = s.Discover(ctx); err != nil {
			return nil, err
		}
	}
	node, err := s.graph.Find(name)
	if err != nil {
		return nil, err
	}
	guid, _ := ib.ParseGUID(name)
	for p := range node.Linked() {
		if found == nil || p.GUID == guid {
			found = p.Addressed()
		}
	}
	if found == nil {
		return nil, fmt.Errorf("%v has no link", node)
	}
	return found, nil
}

// ResolveLID is like [Session.Resolve], for a request that only a LID can route.
func (s *Session) ResolveLID(ctx context.Context, n Node) (ib.LID, error) {
	local, err := s.Port.Active()
	if err != nil {
		return 0, err
	}
	target, err := s.Resolve(ctx, n)
	switch {
	case err != nil || target.LID != 0:
		return target.LID, err
	case len(target.Route) == 0:
		return local.LID, nil
	}
	var info mad.PortInfo // port 0 is a switch itself, and on an adapter the port that was reached
	if err := s.Port.Get(ctx, target, &info, 0); err != nil {
		return 0, err
	}
	if info.LID == 0 {
		return 0, fmt.Errorf("the node at %v has no LID", target)
	}
	return info.LID, nil
}
