package twohosts

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	atomicSize = 8
	largestAll = 8 << 20 // of the sizes of -a
	maxQPs     = 16384
)

// options are the command line. Both ends of a simulated run share them, so nothing changes them after vet.
type options struct {
	verb
	latency bool
	flags   *pflag.FlagSet

	size, iterations        int
	all, both, endless      bool
	duration, margin        time.Duration
	verify, warmUp          bool
	connection, atomic      string
	qps, depth, receives    int
	signal, batch           int
	inline, reads           int
	events, strictOrder     bool
	port, mtu, sl, gidIndex int
	qpTimeout, tos, keySlot int
	rdmaCM, meetByCM        bool
	source                  netip.Addr
	timeout                 time.Duration
	budget                  budget.Budget

	gbits, noPeak, outJSON bool
	output, outFile, plot  string
}

// transports are the words of -c. XRC's other half is the target.
var transports = map[string]uverbs.QPType{"RC": uverbs.RC, "UC": uverbs.UC, "UD": uverbs.UD, "XRC": uverbs.XRCSend, "SRD": uverbs.SRD}

func newOptions(v verb, latency bool, set *pflag.FlagSet) *options {
	o := &options{verb: v, latency: latency, flags: set, size: 64 << 10, iterations: 1000, qps: 1, depth: 128, batch: 1, atomic: "FETCH_AND_ADD"}
	switch {
	case v.op.IsAtomic():
		o.size = atomicSize
	case latency:
		o.size = 2
	case v.op == uverbs.OpWrite:
		o.iterations = 5000
	}
	if latency {
		o.depth = 1
	}
	set.VarP(bytesize.Flag(&o.size), "size", "s", "the `SIZE` of a message")
	set.BoolVarP(&o.all, "all", "a", false, "run each power of two from 2 bytes to 8 MiB")
	set.IntVarP(&o.iterations, "iters", "n", o.iterations, "send `N` messages on each QP")
	set.VarP((*meet.Seconds)(&o.duration), "duration", "D", "run for this `TIME`, in seconds or with a unit, in place of -n")
	set.VarP((*meet.Seconds)(&o.margin), "margin", "f", "leave out this `TIME` at each end of -D (default a quarter)")
	set.BoolVar(&o.endless, "run_infinitely", false, "run until Ctrl-C, with a row for each -D (default 5 seconds)")
	set.BoolVarP(&o.both, "bidirectional", "b", false, "send from both ends, and add their rates")
	set.BoolVar(&o.verify, "verify", false, "check every byte; both ends must be doorbell")
	set.BoolVar(&o.warmUp, "perform_warm_up", false, "fill the send queue once before measuring RDMA")

	set.StringVarP(&o.connection, "connection", "c", "", "the `TRANSPORT`: RC, UC, UD, XRC or SRD (default RC; on EFA, SRD)")
	set.IntVarP(&o.qps, "qp", "q", 1, "use `N` queue pairs")
	set.IntVarP(&o.depth, "tx-depth", "t", o.depth, "keep `N` requests in flight on each QP")
	set.IntVarP(&o.receives, "rx-depth", "r", 0, "keep `N` receives posted on each QP (default 512; on UC and UD, 16000)")
	set.IntVarP(&o.signal, "cq-mod", "Q", 0, "ask for a completion of every `N` requests (default 100; above 8 KiB, 1)")
	set.IntVarP(&o.batch, "post_list", "l", 1, "ring one doorbell for `N` requests")
	set.VarP(bytesize.Flag(&o.inline), "inline_size", "I", "send inline up to this `SIZE` (for latency, about 220)")
	set.IntVarP(&o.reads, "outs", "o", 0, "keep `N` reads or atomics on the wire (default all that the devices allow)")
	set.StringVarP(&o.atomic, "atomic_type", "A", o.atomic, "the `KIND` of atomic: FETCH_AND_ADD or CMP_AND_SWAP")
	set.BoolVarP(&o.events, "events", "e", false, "sleep until a completion comes, instead of polling")
	set.BoolVar(&o.strictOrder, "disable_pcie_relaxed", false, "register memory without relaxed ordering")

	set.IntVarP(&o.port, "port", "p", 18515, "meet on this `PORT`")
	set.VarP(bytesize.Flag(&o.mtu), "mtu", "m", "the path MTU, a `SIZE` from 256 to 4K (default the largest that both ports have)")
	set.IntVarP(&o.gidIndex, "gid-index", "x", 0, "send from the GID at this `INDEX` (default none on InfiniBand, the best on RoCE)")
	set.IntVarP(&o.sl, "sl", "S", 0, "send with this service `LEVEL`, 0 to 15")
	set.IntVar(&o.keySlot, "pkey_index", 0, "send with the P_Key at this `INDEX` of the port's table")
	set.IntVarP(&o.qpTimeout, "qp-timeout", "u", 14, "send again after 4.096 µs times 2 to the power of `N`")
	set.BoolVarP(&o.rdmaCM, "rdma_cm", "R", false, "meet and connect through the connection manager, with no TCP")
	set.BoolVarP(&o.meetByCM, "comm_rdma_cm", "z", false, "only meet through the connection manager")
	set.IntVarP(&o.tos, "tos", "T", 0, "with -R, send with this type of `SERVICE`")
	set.Func("bind_source_ip", "with -R or -z, use this local `ADDRESS`, and so its device", func(text string) (err error) {
		o.source, err = netip.ParseAddr(strings.TrimSpace(text))
		return err
	})
	set.DurationVar(&o.timeout, "timeout", 10*time.Second, "fail when the peer is silent for this `TIME`")
	o.budget.AddFlag(set)

	set.BoolVar(&o.gbits, "report_gbits", false, "print Gb/sec in place of MiB/sec")
	set.BoolVarP(&o.noPeak, "noPeak", "N", false, "leave out the peak")
	set.StringVar(&o.output, "output", "", "print only this `FIGURE`: bandwidth, message_rate or latency")
	set.BoolVar(&o.outJSON, "out_json", false, "also write perftest's JSON file")
	set.StringVar(&o.outFile, "out_json_file", "perftest_out.json", "the `FILE` of --out_json")
	set.StringVar(&o.plot, "plot", "", "draw the results to `FILE`, as SVG")
	o.hideFlags()
	return o
}

// absent lists the stock flags, by long and short name, of features that doorbell lacks.
var absent = [][2]string{
	{"use_cuda"}, {"use_cuda_bus_id"}, {"use_cuda_dmabuf"}, {"use_rocm"}, {"odp"}, {"use_hugepages"}, {"mmap"}, {"use-srq"}, {"write_with_imm"},
	{"rate_limit"}, {"cpu_util"}, {"reversed"}, {"report-both"}, {"mcg", "g"}, {"dualport", "O"},
	{"report-histogram", "H"}, {"report-unsorted", "U"}, {"report-cycles", "C"},
}

// hideFlags keeps out of the help what scripts pass and this test has no use for.
func (o *options) hideFlags() {
	set := o.flags
	hidden := []string{"CPU-freq", "ipv6", "ipv6-addr", "use_old_post_send"}
	set.BoolP(hidden[0], "F", false, "")
	for _, name := range hidden[1:] {
		set.Bool(name, false, "")
	}
	for _, name := range absent {
		set.StringP(name[0], name[1], "", "")
		set.Lookup(name[0]).NoOptDefVal = "on"
		hidden = append(hidden, name[0])
	}
	if o.latency {
		hidden = append(hidden, "run_infinitely", "bidirectional", "perform_warm_up", "qp", "tx-depth", "cq-mod", "post_list", "report_gbits", "noPeak", "disable_pcie_relaxed")
	}
	if o.op != uverbs.OpSend {
		hidden = append(hidden, "rx-depth")
	}
	if o.fetches() {
		hidden = append(hidden, "inline_size")
	} else {
		hidden = append(hidden, "outs")
	}
	if o.op.IsAtomic() {
		hidden = append(hidden, "size", "all")
	} else {
		hidden = append(hidden, "atomic_type")
	}
	for _, name := range hidden {
		set.Lookup(name).Hidden = true
	}
}

// acceptAbbreviations takes the start of a long flag for the whole, as getopt does, and - for _.
func acceptAbbreviations(set *pflag.FlagSet) {
	var names []string
	set.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	plain := func(name string) string { return strings.ReplaceAll(name, "_", "-") }
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, given string) pflag.NormalizedName {
		if slices.Contains(names, given) { // pflag asks about every flag, each time the binary starts
			return pflag.NormalizedName(given)
		}
		var found []string
		for _, name := range names {
			if plain(name) == plain(given) {
				return pflag.NormalizedName(name)
			} else if strings.HasPrefix(plain(name), plain(given)) {
				found = append(found, name)
			}
		}
		if len(found) == 1 {
			given = found[0]
		}
		return pflag.NormalizedName(given)
	})
}

// fetches reports whether the answer to a request brings the data.
func (v verb) fetches() bool { return v.op == uverbs.OpRead || v.op.IsAtomic() }

func (o *options) overCM() bool { return o.rdmaCM || o.meetByCM }

// timed reports whether -D takes the place of -n.
func (o *options) timed() bool { return o.duration > 0 && !o.endless }

func (o *options) vet([]string) error {
	for _, name := range absent {
		if o.flags.Changed(name[0]) {
			return fmt.Errorf("--%s of perftest is not implemented", name[0])
		}
	}
	o.connection, o.atomic = strings.ToUpper(strings.TrimSpace(o.connection)), strings.ToUpper(strings.TrimSpace(o.atomic))
	if o.op.IsAtomic() && o.atomic == "CMP_AND_SWAP" {
		o.op = uverbs.OpCompareSwap
	}
	if !o.flags.Changed("margin") {
		o.margin = o.duration / 4
	}
	if o.endless {
		o.duration = cmp.Or(o.duration, 5*time.Second)
	}
	return cmp.Or(o.vetNumbers(), o.vetChoices(), cli.RefuseEmpty(o.flags, "connection", "plot", "out_json_file", "output"))
}

func (o *options) vetNumbers() error {
	const most = math.MaxInt32
	for _, f := range []struct {
		name               string
		value, least, most int
	}{
		{"size", o.size, 1, most}, {"iters", o.iterations, 5, most}, {"qp", o.qps, 1, maxQPs}, {"tx-depth", o.depth, 1, most},
		{"rx-depth", o.receives, 1, most}, {"cq-mod", o.signal, 1, most}, {"post_list", o.batch, 1, o.depth}, {"inline_size", o.inline, 0, 1024},
		{"outs", o.reads, 1, math.MaxUint8}, {"port", o.port, 1, math.MaxUint16}, {"gid-index", o.gidIndex, 0, math.MaxUint8},
		{"sl", o.sl, 0, int(ib.MaxSL)}, {"pkey_index", o.keySlot, 0, math.MaxUint16}, {"qp-timeout", o.qpTimeout, 0, int(ib.MaxTimeout)}, {"tos", o.tos, 0, math.MaxUint8},
	} {
		if o.flags.Changed(f.name) && (f.value < f.least || f.value > f.most) {
			return fmt.Errorf("--%s %d is outside %d-%d", f.name, f.value, f.least, f.most)
		}
	}
	if _, err := ib.MTUOf(o.mtu); err != nil && o.flags.Changed("mtu") {
		return fmt.Errorf("--mtu: %w", err)
	}
	return nil
}

func (o *options) vetChoices() error {
	given, figures := o.flags.Changed, []string{"bandwidth", "message_rate"}
	if o.latency {
		figures = []string{"latency"}
	}
	_, known := transports[o.connection]
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{o.connection != "" && !known, fmt.Sprintf("-c takes RC, UC, UD, XRC or SRD, not %q", o.connection)},
		{o.connection == "UD" && o.op != uverbs.OpSend, "UD carries only sends"},
		{o.connection == "UC" && o.fetches(), "UC carries only sends and writes"},
		{o.atomic != "FETCH_AND_ADD" && o.atomic != "CMP_AND_SWAP", fmt.Sprintf("-A takes FETCH_AND_ADD or CMP_AND_SWAP, not %q", o.atomic)},
		{o.op.IsAtomic() && (o.all || o.size != atomicSize), "an atomic is always 8 bytes, so -s and -a do not apply"},
		{o.op == uverbs.OpCompareSwap && o.verify, "--verify counts additions, so it needs -A FETCH_AND_ADD"},
		{o.latency && (o.both || o.endless || o.qps > 1), "-b, -q and --run_infinitely are for the bw tests"},
		{o.latency && o.events && o.op == uverbs.OpWrite, "a write completes nothing at its target, so -e has nothing to wait for"},
		{given("duration") && o.duration == 0, "-D must be above zero"},
		{o.all && o.duration > 0, "-a counts messages, so it goes with neither -D nor --run_infinitely"},
		{o.timed() && o.margin >= o.duration-o.margin, "-f leaves nothing of -D: it comes off both ends"},
		{o.timeout <= 0, "--timeout must be above zero"},
		{o.rdmaCM && o.connection != "" && o.connection != "RC", "-R connects only RC; -z meets through the connection manager for any transport"},
		{o.rdmaCM && (given("pkey") || given("pkey_index")), "with -R the partition is that of the IP address, so --pkey and --pkey_index do not apply"},
		{given("tos") && !o.rdmaCM, "-T needs -R; without it, use --tclass"},
		{o.source.IsValid() && !o.overCM(), "--bind_source_ip needs -R or -z"},
		{given("pkey") && given("pkey_index"), "--pkey and --pkey_index both choose the partition; give one"},
		{o.output != "" && !slices.Contains(figures, o.output), "--output takes " + strings.Join(figures, " or ")},
		{o.plot != "" && !strings.HasSuffix(strings.ToLower(o.plot), ".svg"), fmt.Sprintf("--plot writes SVG, so %q should end in .svg", o.plot)},
	} {
		if rule.broken {
			return errors.New(rule.text)
		}
	}
	return nil
}

// ackTimeout is -u as a time.
func (o *options) ackTimeout() time.Duration {
	if o.qpTimeout == 0 {
		return -1
	}
	return ib.Timeout(o.qpTimeout).Duration()
}
