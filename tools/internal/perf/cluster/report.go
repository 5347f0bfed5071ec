package cluster

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
)

// report is the result of a test.
type report struct {
	*leader
	inquiry  *inquiry
	load     load
	suspects []suspect
	cutShort bool

	began      time.Time
	congestion *congestion // nil without Ethernet
	samples    []sample    // of the simulator's queues, for a page
}

type document struct {
	OK         bool        `json:"ok"`
	Modelled   bool        `json:"modelled"`
	Pattern    pattern     `json:"pattern"`
	Size       int         `json:"size"`
	Iterations int64       `json:"iterations"`
	Rounds     int         `json:"rounds"`
	CutShort   bool        `json:"interrupted,omitempty"`
	BusBW      *float64    `json:"busbw,omitempty"`
	AlgBW      *float64    `json:"algbw,omitempty"`
	Congestion *congestion `json:"congestion,omitempty"`
	Flows      []flowEntry `json:"flows"`
	Suspects   []suspect   `json:"suspects"`
}

type flowEntry struct {
	From    string  `json:"from"`
	To      string  `json:"to"`
	Gbits   float64 `json:"gbits"`
	Seconds float64 `json:"seconds"`
	Round   int     `json:"round"`
	Error   string  `json:"error,omitempty"`
}

// checkReport refuses a page that has no folder, or is one, before a long test is lost to that.
func (l *leader) checkReport() error {
	if l.report == "" {
		return nil
	}
	if info, err := os.Stat(l.report); err == nil && info.IsDir() {
		return cli.Usagef("--report: %s is a folder; name a file in it", l.report)
	}
	if _, err := os.Stat(filepath.Dir(l.report)); err != nil {
		return cli.FileError(fmt.Errorf("--report: %w", err))
	}
	return nil
}

func (r *report) modelled() bool { return r.env.Simulated() || r.emulated(bySimulator) }

func (r *report) write() (err error) {
	r.warn()
	if r.env.JSON {
		err = r.env.WriteJSON(r.document())
	} else {
		err = r.writeText()
	}
	if err == nil && r.report != "" {
		if err = cli.WriteWhole("--report", r.report, r.writePage); err != nil {
			return cli.FileError(err)
		}
	}
	return err
}

// warn says what the verdict cannot see.
func (r *report) warn() {
	if !r.timed() {
		r.env.Notef("a processor plays these adapters, so no flow is judged by its rate")
	}
	for _, rail := range r.rails {
		byRate := func(a, b *adapter) int { return cmp.Compare(a.want, b.want) }
		slowest, fastest := slices.MinFunc(rail.adapters, byRate), slices.MaxFunc(rail.adapters, byRate)
		if slowest.fault == "" && slowest.want > 0 && slowest.want < fastest.want*(1-r.tolerance/100) {
			r.env.Notef("%s has a link of %.4g Gb/s and %s one of %.4g; both are taken to be so by design, unless a plan for --against says otherwise",
				slowest.name, slowest.want, fastest.name, fastest.want)
		}
	}
	for layer, share := range r.inquiry.best {
		if share > 0 && share < 0.5 {
			r.env.Warnf("even alone, no %v flow reaches more than %.2g%% of its links' rate; \"doorbell perf write bw\" can tell why", layer, 100*share)
		}
	}
}

func (r *report) document() document {
	d := document{
		OK: r.suspects == nil && !r.cutShort, Modelled: r.modelled(), Pattern: r.pattern, Size: r.size, Iterations: r.load.Count, Rounds: r.rounds,
		CutShort: r.cutShort, Congestion: r.congestion, Flows: make([]flowEntry, len(r.flows)), Suspects: append([]suspect{}, r.suspects...),
	}
	for i, f := range r.flows {
		d.Flows[i] = flowEntry{f.from.name, f.to.name, f.gbps, f.elapsed.Seconds(), f.round, f.failure}
	}
	if bus, algorithm, ok := r.ringBandwidth(); ok {
		d.BusBW, d.AlgBW = &bus, &algorithm
	}
	return d
}

// ringBandwidth returns, in 10⁹ bytes a second, what nccl-tests would print for an
// all-reduce that moved these bytes. One of S bytes among n hosts sends 2(n-1)/n × S
// from each, over all its rails, and takes as long as its slowest flow.
func (r *report) ringBandwidth() (bus, algorithm float64, ok bool) {
	if r.pattern != ring || len(r.flows) == 0 {
		return 0, 0, false
	}
	slowest := r.rates()[0] / 8
	for _, rail := range r.rails {
		n := float64(len(rail.adapters))
		bus, algorithm = bus+slowest, algorithm+slowest*n/(2*(n-1))
	}
	return bus, algorithm, true
}

// rates returns the flows' Gb/s in rising order.
func (r *report) rates() []float64 {
	rates := make([]float64, len(r.flows))
	for i, f := range r.flows {
		rates[i] = f.gbps
	}
	slices.Sort(rates)
	return rates
}

func (r *report) failures() (n int) {
	for _, f := range r.flows {
		if f.failure != "" {
			n++
		}
	}
	return n
}

func (r *report) title() string {
	title := fmt.Sprintf("%s: %s of %d × %s among %s", r.pattern, cli.Counted(len(r.flows), "flow"), r.load.Count, bytesize.Format(int64(r.size)), cli.Counted(len(r.hosts), "host"))
	if len(r.rails) > 1 {
		title += fmt.Sprintf(" on %d rails", len(r.rails))
	}
	if title += ", in " + cli.Counted(r.rounds, "round"); r.modelled() {
		title += " (modelled)"
	}
	return title
}

// summary returns the figures of the whole, in lines.
func (r *report) summary() (lines []string) {
	if rates := r.rates()[r.failures():]; len(rates) > 0 {
		lines = append(lines, fmt.Sprintf("Gb/s of a flow: least %.2f, median %.2f, most %.2f", rates[0], rates[len(rates)/2], rates[len(rates)-1]))
	}
	if failed := r.failures(); failed > 0 {
		lines = append(lines, cli.Counted(failed, "flow")+" failed")
	} else if r.pattern != pairs && len(r.flows) > 0 {
		lines = append(lines, fmt.Sprintf("Gb/s of all flows, until the last ended: %.2f", r.rates()[0]*float64(len(r.flows))))
	}
	if bus, algorithm, ok := r.ringBandwidth(); ok {
		lines = append(lines, fmt.Sprintf("bus bandwidth: %.2f GB/s, as of an all-reduce with an algorithm bandwidth of %.2f GB/s", bus, algorithm))
	}
	if r.congestion != nil {
		lines = append(lines, "congestion: "+r.congestion.String())
	}
	return lines
}

func (r *report) verdict() string {
	switch {
	case r.suspects != nil:
		return cli.Counted(len(r.suspects), "suspect")
	case r.cutShort:
		return "No verdict, since the test was interrupted"
	}
	return "No suspects"
}

func (r *report) writeText() error {
	w := bufio.NewWriter(r.env.Stdout)
	fmt.Fprintln(w, r.title())
	for _, m := range r.matrices(mostColumns) {
		m.write(w, len(r.rails) > 1)
	}
	fmt.Fprintln(w)
	for _, line := range r.summary() {
		fmt.Fprintln(w, line)
	}
	r.writeVerdict(w)
	return w.Flush()
}

func (r *report) writeVerdict(w io.Writer) {
	if r.suspects != nil {
		fmt.Fprintf(w, "\n%s:\n", r.verdict())
		for _, s := range r.suspects {
			fmt.Fprintf(w, "  %s: %s\n", cli.Safe(s.Name), cli.Safe(s.Reason))
		}
		return
	}
	why := ""
	if r.inquiry.probes > 0 && !r.cutShort {
		why = " The slower flows shared a link or were short: repeated alone, their paths are fast."
	}
	fmt.Fprintf(w, "\n%s.%s\n", r.verdict(), why)
}
