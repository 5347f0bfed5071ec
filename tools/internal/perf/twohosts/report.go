package twohosts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/page/chart"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// report is the JSON.
type report struct {
	Test          string  `json:"test"`
	Modelled      bool    `json:"modelled"`
	Peer          string  `json:"peer"`
	Connection    string  `json:"connection"`
	QPs           int     `json:"qps"`
	Bidirectional bool    `json:"bidirectional"`
	Verified      bool    `json:"verified"`
	Device        string  `json:"device"`
	Port          ib.Port `json:"port"`
	GIDIndex      *int    `json:"gid_index,omitempty"`
	MTU           int     `json:"mtu"`
	NUMANode      *int    `json:"numa_node,omitempty"` // if the test ran on the device's
	cli.Traffic
	Results   []row   `json:"results"`
	LinkGbits float64 `json:"link_gbits"`
	Share     float64 `json:"share_of_link,omitzero"`
	Limit     *limit  `json:"limit,omitempty"`

	farFromDevice bool // the process may not run on the device's NUMA node
}

// row is the result of one size, or of one span of an endless run.
type row struct {
	Bytes      int              `json:"bytes"`
	Iterations int64            `json:"iterations"`
	Seconds    float64          `json:"seconds"`
	Gbits      float64          `json:"gbits,omitzero"`
	PeakGbits  float64          `json:"peak_gbits,omitzero"`
	Mpps       float64          `json:"mpps"`
	Lost       int64            `json:"lost,omitzero"`
	Latency    *traffic.Summary `json:"latency_usec,omitempty"`

	received *row // while the row's messages were sent
}

func (e *end) rowOf(size int, r traffic.Result) row {
	out := row{Bytes: size, Iterations: r.Completed, Seconds: r.Elapsed().Seconds(), Gbits: r.Gbps(size), Mpps: r.Rate() / 1e6}
	if e.duration > 0 {
		out.Iterations = int64(math.Round(r.Messages))
	}
	return out
}

func (r *report) seconds() (sum float64) {
	for _, result := range r.Results {
		sum += result.Seconds
	}
	return sum
}

// best returns the row with the highest bandwidth.
func (r *report) best() row {
	return slices.MaxFunc(r.Results, func(a, b row) int { return cmp.Compare(a.Gbits, b.Gbits) })
}

// speaks reports whether this end has notes and files to write. On the simulator only the client does.
func (e *end) speaks() bool { return e.client() || !e.env.Simulated() }

func (e *end) warnf(format string, args ...any) {
	if e.speaks() {
		e.env.Warnf(format, args...)
	}
}

// notef adds to perftest's output. It goes to Stderr, since scripts read the last lines of Stdout.
func (e *end) notef(format string, args ...any) {
	if e.speaks() && !e.env.JSON && e.output == "" {
		e.env.Notef(format, args...)
	}
}

// describe fills in what was chosen, and says so.
func (e *end) describe() {
	r, qp := &e.report, e.lanes[0].out.QP
	r.Test, r.Modelled, r.Peer, r.Connection = e.testName(), e.env.Simulated() || e.underSimRun(), "doorbell", e.connectionName()
	r.QPs, r.Bidirectional, r.Verified, r.Results = e.qps, e.both, e.verify, []row{}
	r.Device, r.Port, r.GIDIndex, r.MTU, r.LinkGbits = e.Device.Name(), e.Port.Port, e.ours[0].GIDIndex, e.system.MTU.Bytes(), e.LinkGbps()
	if e.channel.Stock() {
		r.Peer = fmt.Sprintf("perftest %.2f", e.channel.Version)
	}
	if key, err := cli.KeyOf(e.Device, qp); err == nil {
		r.PKey = key
	}
	chosen := []string{fmt.Sprintf("%s port %d", r.Device, r.Port)}
	if source := qp.Source(); source.Interface != "" {
		chosen = append(chosen, fmt.Sprintf("GID %d (%v, %v)", source.Index, source.GID.Addr(), source.Type))
	} else if r.GIDIndex != nil {
		chosen = append(chosen, fmt.Sprint("GID ", *r.GIDIndex))
	}
	chosen = append(chosen, fmt.Sprint("MTU ", r.MTU))
	if r.NUMANode != nil {
		chosen = append(chosen, fmt.Sprint("NUMA node ", *r.NUMANode))
	}
	e.notef("using %s, %s; the peer is %s", strings.Join(chosen, ", "), r.Text(), r.Peer)
}

// add records a row, and prints it.
func (e *end) add(r row) {
	e.report.Results = append(e.report.Results, r)
	e.printRow(r)
	if e.outJSON && e.speaks() {
		e.writeErr = cmp.Or(e.writeErr, e.writeStockJSON(r))
	}
}

// finish writes what follows the rows.
func (e *end) finish() error {
	r := &e.report
	e.printf("%s", rule)
	for _, result := range r.Results {
		if result.Lost > 0 {
			e.warnf("%d messages of %d bytes never arrived, and %s does not send them again", result.Lost, result.Bytes, r.Connection)
		}
	}
	if r.Share > 0 {
		e.notef("reached %.1f%% of the link's %.4g Gb/s%s", 100*r.Share, r.LinkGbits, map[bool]string{true: " each way"}[e.both])
	}
	if r.Limit != nil {
		e.notef("likely limit: %s", r.Limit.Text)
	}
	if e.verify {
		e.notef("every byte was verified")
	}
	if e.env.Simulated() {
		e.notef("times and rates are modelled")
	} else if r.Modelled {
		e.notef("the adapter is simulated, so times and rates measure a processor")
	}
	if e.env.JSON {
		e.writeErr = cmp.Or(e.writeErr, e.env.WriteJSON(r))
	}
	if e.plot != "" && e.speaks() && len(r.Results) > 0 {
		if err := e.chart().Save(e.plot); err != nil {
			return cli.FileError(fmt.Errorf("--plot: %w", err))
		}
	}
	return e.writeErr
}

func (e *end) chart() *chart.Chart {
	c := &chart.Chart{Title: e.testName() + " over " + e.connectionName(), X: chart.Bytes, Y: "Gb/s", Modelled: e.report.Modelled}
	var elapsed float64
	for _, r := range e.report.Results {
		switch elapsed += r.Seconds; {
		case e.latency:
			c.Y = "usec"
			c.Add("median", float64(r.Bytes), r.Latency.P50)
			c.Add("99th percentile", float64(r.Bytes), r.Latency.P99)
			c.Add("99.9th percentile", float64(r.Bytes), r.Latency.P999)
		case e.endless:
			c.X = "seconds"
			c.Add("", elapsed, r.Gbits)
		default:
			c.Add("", float64(r.Bytes), r.Gbits)
		}
	}
	return c
}

// writeStockJSON writes perftest's file, which holds only the latest row.
func (e *end) writeStockJSON(r row) error {
	results := map[string]any{"MsgSize": r.Bytes, "n_iterations": r.Iterations}
	if l := r.Latency; l == nil {
		results["BW_peak"], results["BW_average"], results["MsgRate"] = e.inUnit(r.PeakGbits), e.inUnit(r.Gbits), r.Mpps
	} else if results["t_avg"] = l.Mean; e.timed() {
		results["tps_average"] = r.Mpps * 1e6
	} else {
		results["t_min"], results["t_max"], results["t_typical"], results["t_stdev"] = l.Min, l.Max, l.P50, l.Stdev
		results["percentile_99"], results["percentile_99.9"] = l.P99, l.P999
	}
	info := map[string]any{"test": strings.ReplaceAll(e.heading(), " ", "_")}
	for _, line := range e.settings() {
		for _, s := range line {
			info[strings.NewReplacer(" ", "_", "-", "_", ".", "").Replace(s.name)] = s.value
		}
	}
	text, err := json.MarshalIndent(map[string]any{"test_info": info, "results": results}, "", "  ")
	if err == nil {
		err = os.WriteFile(e.outFile, append(text, '\n'), 0o666)
	}
	if err != nil {
		return cli.FileError(fmt.Errorf("--out_json: %w", err))
	}
	return nil
}
