package fabtest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/cases"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Limits on the options, above any real use.
const (
	maxSize   = 1 << 30
	maxWindow = 4096
	maxInject = 4096
)

type options struct {
	harness.Options
	flags *pflag.FlagSet

	tests                []harness.Test
	all, list            bool
	server               string
	source, plot         string
	completion           string
	withoutMode          string
	outOfBand, addresses uint16
	sl, gidIndex         int
	clients              int
	machine, percentiles bool
}

// choice is a flag that takes one of some words, in any letter case.
type choice[T ~string] struct {
	value *T
	words []T
}

func oneOf[T ~string](value *T, words ...T) pflag.Value { return choice[T]{value, words} }

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "WORD" }

func (c choice[T]) Set(s string) error {
	word := T(strings.ToLower(strings.TrimSpace(s)))
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("it is none of %v", c.words)
	}
	*c.value = word
	return nil
}

// sizesFlag is -S: one size, or all.
type sizesFlag struct {
	sizes *[]int
	text  string
}

func (f *sizesFlag) String() string { return f.text }
func (f *sizesFlag) Type() string   { return "SIZE" }

func (f *sizesFlag) Set(text string) error {
	f.text = text
	if strings.EqualFold(strings.TrimSpace(text), "all") {
		*f.sizes = harness.AllSizes()
		return nil
	}
	n, err := bytesize.Parse(text)
	if err != nil {
		return fmt.Errorf("%w, or all", err)
	}
	if n > maxSize {
		return fmt.Errorf("the limit is %s", bytesize.Format(maxSize))
	}
	*f.sizes = []int{int(n)}
	return nil
}

func newOptions(set *pflag.FlagSet) *options {
	o := &options{Options: harness.Defaults(), flags: set, completion: "queue"}
	set.IntVarP(&o.Iterations, "iterations", "I", 0, "repeat `N` times (default 1000; in a benchmark 100 to 20000, by size)")
	set.IntVarP(&o.Warmup, "warmup", "w", o.Warmup, "repeat `N` times before measuring")
	set.IntVarP(&o.Window, "window", "W", o.Window, "keep `N` transfers in flight")
	set.VarP(&sizesFlag{sizes: &o.Sizes}, "size", "S", "transfer this `SIZE`, such as 512 or 4k, or all for 46 sizes (default 1k; in a benchmark six sizes)")
	set.VarP(oneOf(&o.Type, harness.Msg, harness.Dgram, harness.RDM), "endpoint", "e", "endpoint type: msg, dgram or rdm (default msg, unless the test names another)")
	set.VarP(oneOf(&o.Operation, harness.Read, harness.Write, harness.WriteData, harness.Base, harness.Fetch, harness.Compare),
		"operation", "o", "RMA by read, write or writedata; atomics by base, fetch or compare")
	set.BoolVarP(&o.Verify, "verify", "v", false, "check every byte in a benchmark; functional tests always do")

	set.VarP(oneOf(&o.Method, harness.Spin, harness.Sread, harness.Waitset, harness.FD, harness.Yield), "wait", "c", "wait by spin, sread, waitset, fd or yield")
	set.VarP(oneOf(&o.completion, "queue", "counter"), "completion", "t", "take completions from a queue, or a counter that signals fewer sends")
	set.BoolVar(&o.SharedCQ, "shared-cq", false, "use one CQ for sends and receives")
	set.BoolVar(&o.MRPerBuffer, "mr-per-buffer", false, "register each buffer by itself")
	set.VarP(oneOf(&o.withoutMode, "mr_local"), "disable-mode", "M", "mr_local: do not register the test's own buffers, and let the endpoint copy them")
	set.StringVarP(&o.VectorName, "av-name", "a", "", "let a test's rdm endpoints share the address vector of this `NAME`")
	set.BoolVarP(&o.PageAlign, "align", "l", false, "start each buffer on a page")
	set.BoolVarP(&o.Prefix, "prefix", "k", false, "leave 40 bytes before each receive buffer, as datagrams always need")
	set.VarP(bytesize.Flag(&o.Inject), "inject", "j", "send inline below this `SIZE`")
	o.Budget.AddFlag(set)
	set.DurationVar(&o.Timeout, "timeout", o.Timeout, "fail when neither end makes progress for this `TIME`")

	set.VarP(oneOf(&o.Provider, harness.Verbs, harness.RxM, "verbs;"+harness.RxM, "efa", "mlx5", "rxe"), "provider", "p", "use a device of this provider: verbs, ofi_rxm, efa, mlx5 or rxe")
	set.StringVarP(&o.Fabric, "fabric", "f", "", "use a device on the fabric of this `NAME`, such as IB-0xfe80000000000000 or efa")
	set.StringVarP(&o.source, "source", "s", "", "use this local IP `ADDRESS`, and so its device")
	set.Uint16VarP(&o.SourcePort, "source-port", "B", o.SourcePort, "on the server, listen on this `PORT`")
	set.Uint16VarP(&o.ServerPort, "server-port", "P", o.ServerPort, "on the client, connect to this `PORT`")
	set.Uint16VarP(&o.outOfBand, "oob", "b", 0, "exchange addresses and synchronise over TCP, on `PORT`")
	set.Uint16VarP(&o.addresses, "oob-addresses", "E", 0, "exchange only addresses over TCP, on `PORT`")
	for _, name := range []string{"oob", "oob-addresses"} {
		set.Lookup(name).NoOptDefVal = fmt.Sprint(o.TCPPort)
	}
	set.IntVarP(&o.clients, "clients", "C", 1, "on the server, serve `N` clients in turn")
	set.IntVar(&o.gidIndex, "gid-idx", 0, "with -b or -E, send from the GID at this `INDEX` (default the best on RoCE)")
	set.IntVar(&o.sl, "sl", 0, "send with this service `LEVEL`, 0 to 15")

	set.BoolVarP(&o.machine, "machine", "m", false, "print fabtests' machine-readable YAML")
	set.BoolVar(&o.percentiles, "percentiles", false, "add latency percentiles to the table")
	set.StringVar(&o.plot, "plot", "", "draw a benchmark's latency or bandwidth against size to `FILE`, as SVG")
	return o
}

func (o *options) vet(args []string) error {
	if len(args) == 0 {
		return errors.New("name a test, or all; doorbell fabtest list names them")
	}
	name := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(args[0])), "fi_")
	o.all, o.list, o.Tests, o.Counters = name == "all", name == "list", []string{name}, o.completion == "counter"
	o.Unregistered, o.Fabric = o.withoutMode != "", strings.TrimSpace(o.Fabric)
	if strings.HasSuffix(string(o.Provider), string(harness.RxM)) { // which offers nothing else
		o.Provider, o.Type = harness.RxM, cmp.Or(o.Type, harness.RDM)
	}
	if err := cmp.Or(cli.RefuseEmpty(o.flags, "fabric", "av-name", "source", "plot"), o.vetNumbers(), o.vetSetup(), o.vetServer(args[1:])); err != nil || o.list {
		return err
	}
	o.tests = slices.DeleteFunc(cases.All(), func(t harness.Test) bool { return !o.all && t.Name != name })
	switch {
	case len(o.tests) == 0:
		return fmt.Errorf("there is no test %q; doorbell fabtest list names them", args[0])
	case o.plot != "" && (o.all || !o.tests[0].Benchmark):
		return fmt.Errorf("--plot draws one benchmark, and %s is none", name)
	case o.plot != "" && !strings.HasSuffix(strings.ToLower(o.plot), ".svg"):
		return fmt.Errorf("--plot writes SVG, so %q should end in .svg", o.plot)
	case o.Operation != "" && !o.all && o.tests[0].Run != nil && !slices.Contains(o.tests[0].Operations, o.Operation):
		return fmt.Errorf("%s has no operation %s", name, o.Operation)
	case o.percentiles && o.machine:
		return errors.New("fabtests' YAML has no place for --percentiles; --json has them")
	}
	return nil
}

func (o *options) vetServer(args []string) error {
	if len(args) == 0 {
		return nil
	}
	for _, arg := range args {
		if _, err := strconv.ParseUint(arg, 10, 16); err == nil && o.Setup != harness.CM {
			return fmt.Errorf("%s takes its port after an equals sign: %[1]s=%s", o.Setup, arg)
		}
	}
	o.server = strings.TrimSpace(args[0])
	switch _, port, err := net.SplitHostPort(o.server); {
	case o.list:
		return fmt.Errorf("list takes no argument, such as %q", o.server)
	case len(args) > 1:
		return fmt.Errorf("there is one test and one server, so %q is too much", args[1])
	case o.server == "": // an unset shell variable must not turn a client into a server
		return errors.New("the server's name is empty")
	case err == nil:
		return fmt.Errorf("give the server alone, and its port as -P %s or -b=%[1]s", port)
	}
	return nil
}

func (o *options) vetNumbers() error {
	for _, f := range []struct {
		name               string
		value, least, most int
	}{
		{"iterations", o.Iterations, 1, math.MaxInt32}, {"warmup", o.Warmup, 0, math.MaxInt32}, {"window", o.Window, 1, maxWindow},
		{"inject", o.Inject, 0, maxInject}, {"clients", o.clients, 1, math.MaxInt32}, {"sl", o.sl, 0, int(ib.MaxSL)}, {"gid-idx", o.gidIndex, 0, 255},
		{"source-port", int(o.SourcePort), 1, math.MaxUint16}, {"server-port", int(o.ServerPort), 1, math.MaxUint16},
		{"oob", int(o.outOfBand), 1, math.MaxUint16}, {"oob-addresses", int(o.addresses), 1, math.MaxUint16},
	} {
		if o.flags.Changed(f.name) && (f.value < f.least || f.value > f.most) {
			return fmt.Errorf("--%s is %d, outside %d to %d", f.name, f.value, f.least, f.most)
		}
	}
	if o.Timeout <= 0 {
		return fmt.Errorf("--timeout is %v, and must be above zero", o.Timeout)
	}
	return nil
}

func (o *options) vetSetup() (err error) {
	set := o.flags
	switch {
	case set.Changed("oob") && set.Changed("oob-addresses"):
		return errors.New("-b includes -E; give one of them")
	case set.Changed("oob"):
		o.Setup, o.TCPPort = harness.OutOfBand, o.outOfBand
	case set.Changed("oob-addresses"):
		o.Setup, o.TCPPort = harness.AddressOnly, o.addresses
	case set.Changed("ib-port") || set.Changed("gid-idx"):
		return errors.New("--ib-port and --gid-idx need -b or -E; the connection manager chooses both by the address")
	}
	if set.Changed("gid-idx") {
		o.GIDIndex = &o.gidIndex
	}
	if set.Changed("sl") {
		o.SL = new(ib.SL(o.sl))
	}
	if o.source != "" {
		if o.Source, err = netip.ParseAddr(o.source); err != nil {
			return fmt.Errorf("-s takes an IP address: %w", err)
		}
	}
	return nil
}
