// Package pingpong is doorbell pingpong: ibv_rc_pingpong and its three
// relatives, with their flags, their output and their TCP exchange.
package pingpong

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// variant is one of the four tools, or srd, which is like ud.
type variant struct {
	name, over string
	transport  uverbs.QPType
	shared     bool // several QPs receive through one SRQ
}

var variants = []variant{
	{name: "rc", over: "a reliable connection", transport: uverbs.RC},
	{name: "uc", over: "an unreliable connection", transport: uverbs.UC},
	{name: "ud", over: "unreliable datagrams", transport: uverbs.UD},
	{name: "srd", over: "EFA's reliable datagrams", transport: uverbs.SRD},
	{name: "srq", over: "reliable connections that share a receive queue", transport: uverbs.RC, shared: true},
}

func (v variant) datagrams() bool { return v.transport == uverbs.UD || v.transport == uverbs.SRD }

// Command returns doorbell pingpong.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "pingpong", Short: "Bounce messages between two hosts, like ibv_*_pingpong"}
	for _, v := range variants {
		cmd.AddCommand(v.command())
	}
	return cmd
}

type options struct {
	variant
	flags *pflag.FlagSet

	port                      int
	size, mtu, iterations     int
	receives, qps             int
	flightRecord              int
	sl, gidIndex              int
	events, check, timestamps bool
	timeout                   time.Duration
	budget                    budget.Budget
}

func (v variant) command() *cobra.Command {
	stock := "ibv_" + v.name + "_pingpong"
	peer := " The other end\nmay be " + stock + ". Give both the same size, MTU, count and --pkey."
	if v.transport == uverbs.SRD { // which has no stock tool
		stock, peer = "", "\nGive both ends the same size and count."
	}
	cmd := &cobra.Command{
		Use:   v.name + " [SERVER]",
		Short: "Bounce messages over " + v.over,
		Long: "Bounce messages over " + v.over + `.

With no SERVER this end is the server, and waits for one client.` + peer + `
On the simulator one command runs both ends, and its times are modelled.`,
		Example: strings.ReplaceAll(`  doorbell pingpong % --sim
  doorbell pingpong %          # on node1
  doorbell pingpong % node1    # on node2`, "%", v.name),
		Args: cobra.MaximumNArgs(1),
	}
	if v.transport == uverbs.SRD {
		cmd.Example = strings.Replace(cmd.Example, "--sim", "--topology efa:2", 1)
	}
	o := &options{variant: v, flags: cmd.Flags(), qps: 1}
	o.addFlags()
	return cli.Bind(cmd, cli.Tool{Uses: cli.TwoHosts, JSON: true, Link: stock, Check: o.vet, Run: o.run})
}

// absent lists the stock flags, by long and short name, of features that doorbell lacks.
var absent = [][2]string{{"odp", "o"}, {"iodp", "O"}, {"prefetch", "P"}, {"dm", "j"}, {"new_send", "N"}, {"allow-cc-unprotected", "U"}}

func (o *options) addFlags() {
	set := o.flags
	set.IntVarP(&o.port, "port", "p", 18515, "exchange addresses on this TCP `PORT`")
	o.size = 1024
	if !o.datagrams() {
		o.size, o.mtu = 4096, 1024
		set.VarP(bytesize.Flag(&o.mtu), "mtu", "m", "the path MTU, a `SIZE` of 256, 512, 1K, 2K or 4K")
	}
	set.VarP(bytesize.Flag(&o.size), "size", "s", "the `SIZE` of a message")
	if o.shared {
		set.IntVarP(&o.qps, "num-qp", "q", 16, "use `N` queue pairs")
	}
	set.IntVarP(&o.receives, "rx-depth", "r", 500, "post `N` receives at a time")
	set.IntVarP(&o.iterations, "iters", "n", 1000, "make `N` round trips in all")
	set.IntVarP(&o.sl, "sl", "l", 0, "send with this service `LEVEL`, 0 to 15")
	set.BoolVarP(&o.events, "events", "e", false, "sleep until a completion comes, instead of polling")
	set.IntVarP(&o.gidIndex, "gid-idx", "g", 0, "send from the GID at this `INDEX` (default none on InfiniBand, the best on RoCE)")
	set.BoolVarP(&o.check, "chk", "c", false, "check every byte of every message received")
	if o.name == "rc" {
		set.BoolVarP(&o.timestamps, "ts", "t", false, "report the adapter's clock cycles between receives")
	}
	set.DurationVar(&o.timeout, "timeout", 10*time.Second, "fail when the peer is silent for this `TIME`")
	set.IntVar(&o.flightRecord, "flight-record", 0, "when a request fails, print its WQE and those before it, `N` in all")
	o.budget.AddFlag(set)
	for _, name := range absent {
		set.BoolP(name[0], name[1], false, "")
		set.Lookup(name[0]).Hidden = true
	}
}

func (o *options) vet([]string) error {
	for _, name := range absent {
		if o.flags.Changed(name[0]) {
			return fmt.Errorf("-%s (--%s) of the stock tools is not implemented", name[1], name[0])
		}
	}
	for _, f := range []struct {
		name               string
		value, least, most int
	}{
		{"port", o.port, 1, math.MaxUint16},
		{"size", o.size, 0, math.MaxInt32},
		{"num-qp", o.qps, 1, srqRecords - 1},
		{"rx-depth", o.receives, 1, math.MaxInt32},
		{"iters", o.iterations, 1, math.MaxInt32},
		{"sl", o.sl, 0, int(ib.MaxSL)},
		{"gid-idx", o.gidIndex, -1, math.MaxUint8},
	} {
		if f.value < f.least || f.value > f.most {
			return fmt.Errorf("--%s %d is outside %d-%d", f.name, f.value, max(f.least, 0), f.most)
		}
	}
	if _, err := ib.MTUOf(o.mtu); err != nil && !o.datagrams() {
		return fmt.Errorf("--mtu: %w", err)
	}
	if o.receives < o.qps {
		return fmt.Errorf("--rx-depth %d is too small for %d QPs: each needs a receive", o.receives, o.qps)
	}
	if o.timeout <= 0 {
		return errors.New("--timeout must be above zero")
	}
	return nil
}

// gid returns the index that -g gave. The stock tools take -1 for none.
func (o *options) gid() *int {
	if !o.flags.Changed("gid-idx") || o.gidIndex < 0 {
		return nil
	}
	return &o.gidIndex
}

func (o *options) run(ctx context.Context, env *cli.Env, args []string) error {
	if env.Simulated() {
		o.budget.Simulate()
	}
	return meet.Run(ctx, env, args, o.runEnd)
}
