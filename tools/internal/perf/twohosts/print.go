package twohosts

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The words, widths and tabs here are perftest's, for the scripts that read them.

var rule = strings.Repeat("-", 87) + "\n"

func (e *end) printf(format string, args ...any) {
	if e.output == "" {
		e.printFigure(format, args...)
	}
}

func (e *end) printFigure(format string, args ...any) {
	if !e.env.JSON && e.writeErr == nil {
		_, e.writeErr = fmt.Fprintf(e.env.Stdout, format, args...)
	}
}

func (e *end) printWaiting() {
	const text = "* Waiting for client to connect... *"
	e.printf("\n%s\n%s\n%[1]s\n", strings.Repeat("*", len(text)), text)
}

// inUnit converts Gb/s to the unit of the table.
func (o *options) inUnit(gbits float64) float64 {
	if o.gbits {
		return gbits
	}
	return gbits * 1e9 / 8 / (1 << 20)
}

func (o *options) heading() string {
	words := o.title
	if o.op.IsAtomic() {
		words += " " + o.atomic
	}
	if o.latency {
		return words + " Latency Test"
	}
	if o.both {
		words += " Bidirectional"
	}
	if o.batch > 1 {
		words += " Post List"
	}
	return words + " BW Test"
}

// setting is an entry of the banner. Its value is a word or a number.
type setting struct {
	name  string
	value any
	unit  string
}

// settings returns the banner's lines.
func (e *end) settings() (lines [][]setting) {
	onOff := map[bool]string{true: "ON", false: "OFF"}
	link := map[ib.LinkLayer]string{ib.InfiniBand: "IB", ib.Ethernet: "Ethernet"}[e.Port.LinkLayer]
	lines = [][]setting{
		{{"Dual-port", "OFF", ""}, {"Device", e.Device.Name(), ""}},
		{{"Number of qps", e.qps, ""}, {"Transport type", "IB", ""}},
		{{"Connection type", e.connectionName(), ""}, {"Using SRQ", onOff[e.transport == uverbs.XRCSend], ""}},
	}
	add := func(applies bool, name string, value any, unit string) {
		if applies {
			lines = append(lines, []setting{{name, value, unit}})
		}
	}
	add(true, "PCIe relax order", onOff[e.relaxed()], "")
	add(e.client() || e.both, "TX depth", e.depth, "")
	add(e.batch > 1, "Post List", e.batch, "")
	add(e.op == uverbs.OpSend && (!e.client() || e.both), "RX depth", e.receives, "")
	add(!e.latency, "CQ Moderation", e.signalEvery(e.sizes[0]), "")
	add(true, "Mtu", e.system.MTU.Bytes(), "[B]")
	add(true, "Link type", cmp.Or(link, "Unspecified"), "")
	add(e.hasGID(), "GID index", e.lanes[0].out.QP.Source().Index, "")
	add(!e.fetches(), "Max inline data", e.inline, "[B]")
	add(e.fetches(), "Outstand reads", e.readsInFlight(), "")
	add(true, "rdma_cm QPs", onOff[e.rdmaCM], "")
	add(true, "Data ex. method", map[bool]string{true: "rdma_cm", false: "Ethernet"}[e.overCM()], "")
	return lines
}

func (e *end) readsInFlight() int {
	attrs, _ := e.lanes[0].out.QP.Query() // the banner can do without
	return max(attrs.InitiatorReads, 1)
}

func (e *end) printSetup() {
	e.describe()
	e.printf("%s%20s%s\n", rule, "", e.heading())
	for _, line := range e.settings() {
		e.printf(" %-16s: %v%s", line[0].name, line[0].value, line[0].unit)
		for _, s := range line[1:] {
			e.printf("\t\t%-15s: %v", s.name, s.value)
		}
		e.printf("\n")
	}
	e.printf("%s", rule)
	for _, key := range e.ours {
		e.printKey("local", key)
	}
	for _, key := range e.theirs {
		e.printKey("remote", key)
	}
	e.printf("%s", rule)
	switch unit := map[bool]string{true: "Gb/sec", false: "MiB/sec"}[e.gbits]; {
	case !e.latency:
		e.printf(" #bytes     #iterations    BW peak[%s]    BW average[%[1]s]   MsgRate[Mpps]\n", unit)
	case e.timed():
		e.printf(" #bytes        #iterations       t_avg[usec]    tps average\n")
	default:
		e.printf(" #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99%% percentile[usec]   99.9%% percentile[usec] \n")
	}
}

func (e *end) printKey(side string, key wire.Key) {
	at := key.Endpoint
	e.printf(" %s address: LID 0x%02x QPN 0x%04x PSN 0x%04x", side, uint16(at.LID), uint32(at.QPN), uint32(at.PSN))
	if e.op == uverbs.OpRead {
		e.printf(" OUT 0x%02x", at.Reads)
	}
	if e.op == uverbs.OpRead || e.op == uverbs.OpWrite {
		e.printf(" RKey 0x%06x VAddr 0x%014x", key.Memory.Key, key.Memory.Addr)
	}
	if e.transport == uverbs.XRCSend {
		e.printf(" SRQn 0x%06x", key.SRQ)
	}
	if e.hasGID() {
		e.printf("\n GID: %s", strings.ReplaceAll(strings.Trim(fmt.Sprintf("%02d", [16]byte(at.GID)), "[]"), " ", ":"))
	}
	e.printf("\n")
}

func (e *end) printRow(r row) {
	const tiny = 0.1 // Gb/s
	switch l := r.Latency; {
	case e.output == "bandwidth":
		e.printFigure("%f\n", e.inUnit(r.Gbits))
	case e.output == "message_rate":
		e.printFigure("%f\n", r.Mpps)
	case l == nil && e.gbits && r.Gbits < tiny:
		e.printf(" %-7d    %d           %-7.6f            %-7.6f            %-7.6f\n", r.Bytes, r.Iterations, r.PeakGbits, r.Gbits, r.Mpps)
	case l == nil:
		e.printf(" %-7d    %-10d       %-7.2f            %-7.2f\t\t     %-7.6f\n", r.Bytes, r.Iterations, e.inUnit(r.PeakGbits), e.inUnit(r.Gbits), r.Mpps)
	case e.output == "latency":
		e.printFigure("%f\n", l.Mean)
	case e.timed():
		e.printf(" %-7d       %d            %-7.2f        %-7.2f\n", r.Bytes, r.Iterations, l.Mean, r.Mpps*1e6)
	default:
		e.printf(" %-7d %d          %-7.2f        %-7.2f      %-7.2f  \t       %-7.2f     \t%-7.2f\t\t%-7.2f \t\t%-7.2f\n",
			r.Bytes, r.Iterations, l.Min, l.Max, l.P50, l.Mean, l.Stdev, l.P99, l.P999)
	}
}
