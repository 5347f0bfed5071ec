package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// onFabric builds the fabric that the flags describe, calls built, and then run on it.
func onFabric(ctx context.Context, flags *sharedFlags, env *Env, built func() bool, run func(context.Context) error) (err error) {
	config, err := flags.simConfig(env)
	if err != nil {
		return err
	}
	if env.Fabric, err = sim.New(config); errors.Is(err, sim.ErrRoCESettings) {
		return Usagef("--roce: %w", errors.Unwrap(err))
	} else if err != nil {
		return err
	}
	defer env.Fabric.Close()
	built()
	if flags.capture != "" {
		file, createErr := os.Create(flags.capture)
		if createErr != nil {
			return fmt.Errorf("--capture: %w", createErr)
		}
		stop := env.Fabric.Capture(file)
		defer func() { err = alsoFailed(err, "--capture", cmp.Or(stop(), file.Close())) }()
	}
	review, err := flags.injectFaults(env)
	if err != nil {
		return err
	}
	// After the standing faults, so that no end takes a port that they cut.
	if err := flags.placeHosts(env); err != nil {
		return err
	}
	err = run(ctx)
	review()
	env.diagnosis = diagnose(ctx, env.Fabric, err, env.TellCollisions || flags.roceTexts != nil)
	return err
}

func (f *sharedFlags) simConfig(env *Env) (sim.Config, error) {
	loaded, warnings, err := snapshot.Load(cmp.Or(f.topology, defaultTopology))
	if err != nil {
		if _, asSpec := topo.Generate(f.topology); !errors.Is(asSpec, topo.ErrNotSpec) {
			err = Usagef("--topology: %w", err)
		}
		return sim.Config{}, err
	}
	for _, warning := range warnings {
		env.Warnf("%v", warning)
	}
	graph := loaded.Graph
	if len(graph.Nodes) == 0 {
		return sim.Config{}, fmt.Errorf("--topology: %s holds a host alone, and no subnet", f.topology)
	}
	if err := budget.CheckFabric(graph); err != nil {
		return sim.Config{}, err
	}
	if f.roceTexts != nil && !hasEthernet(graph) {
		return sim.Config{}, Usagef("--roce applies only to Ethernet, and this fabric has none; try --topology roce:2 or roce-fattree:4")
	}
	env.Names.Apply(graph)
	manager, err := f.subnetManager(env, len(graph.Nodes))
	return sim.Config{Topology: graph, Seed: f.seed, SubnetManager: manager, RoCE: f.roce}, err
}

func hasEthernet(g *topo.Graph) bool {
	for link := range g.Links() {
		if link.A.Layer == ib.Ethernet {
			return true
		}
	}
	return false
}

// placeHosts sets env.Host, and for a two-sided tool env.Peer and both ports.
func (f *sharedFlags) placeHosts(env *Env) error {
	if f.manyHosts {
		return f.listHosts(env)
	}
	host, err := findHost(env.Fabric, "host", f.host)
	if err != nil {
		return err
	}
	peer, err := findHost(env.Fabric, "peer", f.peer)
	if err != nil {
		return err
	}
	traced := f.trace.wrapper(env)
	if f.uses != TwoHosts {
		env.Host = traced(cmp.Or(host, env.Fabric.Hosts()[0]))
		return nil
	}
	client := side{host, host != nil && !strings.EqualFold(f.host, host.Name())}
	server := side{peer, peer != nil && !strings.EqualFold(f.peer, peer.Name())}
	wanted := env.Port
	here, there := placeEnds(env.Fabric, client, server, wanted)
	env.Host, env.Port = traced(here.adapter), here.orFlags(wanted)
	env.Peer, env.PeerPort = traced(there.adapter), there.orFlags(wanted)
	if !f.allPorts && (here.chosen() || there.chosen()) {
		env.Notef("from %v to %v", here, there)
	}
	return nil
}

func (f *sharedFlags) listHosts(env *Env) error {
	env.Trace, env.Watch = f.trace.kinds, f.trace.watcher(env.Stderr)
	for name := range strings.FieldsFuncSeq(f.host, func(r rune) bool { return r == ',' }) {
		h, err := findHost(env.Fabric, "host", cmp.Or(strings.TrimSpace(name), name))
		if err != nil {
			return err
		}
		if slices.Contains(env.Hosts, h) {
			return Usagef("--host: %s is named twice", h.Name())
		}
		env.Hosts = append(env.Hosts, h)
	}
	return nil
}

// findHost returns nil for a flag that was not given.
func findHost(fabric *sim.Fabric, flag, name string) (*sim.Host, error) {
	if name == "" {
		return nil, nil
	}
	h, err := fabric.FindHost(name)
	if err != nil {
		return nil, Usagef("--%s: %w; the hosts are %s", flag, err, faultflag.HostRange(fabric))
	}
	return h, nil
}
