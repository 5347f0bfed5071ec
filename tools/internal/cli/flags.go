package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/faultflag"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

const defaultTopology = "pair"

// sharedSwitches are the shared flags that take no value.
var sharedSwitches = []string{"sim", "no-sm", "json", "trace-failures"}

// sharedFlags are the flags that mean the same on every command.
type sharedFlags struct {
	uses      Uses
	manyHosts bool
	allPorts  bool
	simulator *pflag.FlagSet // those that need the simulator

	port       Port
	traffic    Traffic
	nameMap    string
	sim        bool
	topology   string
	smConfig   string
	partitions string
	noSM       bool
	host       string
	peer       string
	seed       uint64
	capture    string
	faultTexts []string
	faults     []faultflag.Flag
	roceTexts  []string
	roce       sim.RoCE
	trace      traceFlags
	json       bool
	virtual    bool // the fabric keeps virtual time
}

func addSharedFlags(cmd *cobra.Command, tool Tool) *sharedFlags {
	f := &sharedFlags{uses: tool.Uses, manyHosts: tool.ManyHosts, allPorts: tool.AllPorts, simulator: pflag.NewFlagSet("simulator", pflag.ContinueOnError)}
	f.virtual = tool.VirtualTime || tool.Uses == TwoHosts
	set := cmd.Flags()
	set.SortFlags = false // a tool's own flags come first
	if tool.Uses == TwoHosts && !tool.AllPorts {
		set.StringVarP(&f.port.Device, "ib-dev", "d", "", "use this `DEVICE` (default the first with an active port)")
		set.Uint8VarP((*uint8)(&f.port.Number), "ib-port", "i", 0, "use this `PORT` of the device (default the first active one)")
	}
	if tool.Uses == TwoHosts {
		f.traffic.AddFlags(set)
	}
	const nameMapUsage = "call nodes by their names in a node name map `FILE`"
	if tool.NodeNames {
		set.StringVar(&f.nameMap, "node-name-map", "", nameMapUsage)
	}
	if tool.JSON {
		set.BoolVar(&f.json, "json", false, "print the result as JSON")
	}
	if tool.Uses > Simulator {
		return f
	}
	f.trace.add(set)
	set.BoolVar(&f.sim, "sim", false, "run on a simulated pair of hosts")
	set.StringVar(&f.topology, "topology", "", "run on a simulated `FABRIC`: a snapshot, a file from ibnetdiscover or iblinkinfo, or a generator:"+`
  pair  star:N  fattree:K  rail:HxR  efa:N  efa:NxR
  roce:N  roce:N+M  roce-fattree:K  roce-rail:HxR
    with ,rate=GBPS ,oversubscription=N ,mtu=BYTES ,generation=N`)

	only := f.simulator
	only.SortFlags = false
	only.StringVar(&f.host, "host", "", "simulator: run on this `NODE`, by name or number (default the first)")
	if tool.ManyHosts {
		only.Lookup("host").Usage = "simulator: use these `NODES`, by name or number, with commas between"
	}
	if tool.Uses == TwoHosts {
		only.StringVar(&f.peer, "peer", "", "simulator: run the server on this `NODE` (default the last)")
	}
	if !tool.NodeNames {
		only.StringVar(&f.nameMap, "node-name-map", "", "simulator: "+nameMapUsage)
	}
	only.StringVar(&f.smConfig, "sm-config", "", "simulator: configure the subnet manager from an opensm.conf `FILE`")
	only.StringVar(&f.partitions, "partitions", "", "simulator: fill the P_Key tables from a partitions.conf `FILE`")
	only.BoolVar(&f.noSM, "no-sm", false, "simulator: run no subnet manager")
	only.Uint64Var(&f.seed, "seed", 0, "simulator: draw everything random from seed `N`")
	only.StringVar(&f.capture, "capture", "", "simulator: write every packet to a pcap `FILE`")
	only.StringArrayVar(&f.faultTexts, "fault", nil, faultflag.Usage)
	only.StringArrayVar(&f.roceTexts, "roce", nil, faultflag.RoCEUsage)
	set.AddFlagSet(only)
	return f
}

func (f *sharedFlags) simulated() bool { return f.sim || f.topology != "" || f.uses == Simulator }

func (f *sharedFlags) check(all *pflag.FlagSet) error {
	if err := RefuseEmpty(all, "topology", "sm-config", "partitions", "node-name-map", "capture"); err != nil {
		return err
	}
	if f.noSM && f.smConfig+f.partitions != "" {
		return errors.New("--sm-config or --partitions configures the subnet manager that --no-sm turns off")
	}
	if !all.Changed("tclass") {
		f.traffic.Class = nil
	}
	err := f.trace.check(all)
	f.simulator.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !f.simulated() && err == nil {
			err = fmt.Errorf("--%s applies only to the simulator; add --sim or --topology", flag.Name)
		}
	})
	for _, text := range f.faultTexts {
		fault, wrong := faultflag.Parse(text)
		f.faults, err = append(f.faults, fault), cmp.Or(err, wrong)
	}
	if err == nil && f.roceTexts != nil {
		f.roce, err = faultflag.ParseRoCE(strings.Join(f.roceTexts, ","))
	}
	return err
}

func (f *sharedFlags) loadNames(env *Env) error {
	if f.nameMap == "" {
		return nil
	}
	names, warnings, err := topo.LoadNames(f.nameMap)
	if err != nil {
		return fmt.Errorf("--node-name-map: %w", err)
	}
	for _, warning := range warnings {
		env.Warnf("%v", warning)
	}
	env.Names = names
	return nil
}

// RefuseEmpty fails if one of the flags was given an empty value. An unset shell
// variable must not send a command to the real devices, lose its capture, or
// make a check pass.
func RefuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if flag := flags.Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}
