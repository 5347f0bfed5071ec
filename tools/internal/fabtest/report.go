package fabtest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
)

const (
	statusPass   = "pass"
	statusFail   = "fail"
	statusNotRun = "notrun"
)

// report gathers one session's outcomes, and prints them as they come. Its exported fields are the JSON.
type report struct {
	Modelled bool       `json:"modelled"`
	Tests    []*outcome `json:"tests"`
	Passed   int        `json:"passed"`
	Failed   int        `json:"failed"`
	NotRun   int        `json:"notrun"`
	cli.Traffic

	o        *options
	env      *cli.Env
	firstErr error // of a test
	writeErr error
}

type outcome struct {
	Name    string `json:"name"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Results []row  `json:"results,omitempty"`
}

type row struct {
	Bytes      int              `json:"bytes"`
	Iterations int              `json:"iterations"`
	Total      int64            `json:"total_bytes"`
	Seconds    float64          `json:"seconds"`
	MBPerSec   float64          `json:"mb_per_sec"`
	Micros     float64          `json:"usec_per_xfer"`
	MPerSec    float64          `json:"mxfers_per_sec"`
	Latency    *traffic.Summary `json:"latency_usec,omitempty"`
}

func rowOf(r harness.Result) row {
	transfers, micros := int64(r.Iterations)*int64(r.Transfers), float64(max(r.Elapsed, 1))/float64(time.Microsecond)
	out := row{
		Bytes: r.Size, Iterations: r.Iterations, Total: transfers * int64(r.Size), Seconds: r.Elapsed.Seconds(),
		MBPerSec: float64(transfers) * float64(r.Size) / micros, Micros: micros / float64(transfers), MPerSec: float64(transfers) / micros,
	}
	if r.Latency != nil {
		out.Latency = new(r.Latency.Summary(r.Transfers))
	}
	return out
}

func newReport(o *options, env *cli.Env) *report {
	return &report{Modelled: env.Modelled(), o: o, env: env}
}

func (r *report) printf(format string, args ...any) {
	if !r.env.JSON && r.writeErr == nil {
		_, r.writeErr = fmt.Fprintf(r.env.Stdout, format, args...)
	}
}

// chatter takes what a test says of its steps, which only a single test in plain form shows.
func (r *report) chatter() io.Writer {
	if r.o.all || r.o.machine || r.env.JSON {
		return io.Discard
	}
	return r.env.Stdout
}

func (r *report) current() *outcome { return r.Tests[len(r.Tests)-1] }

func (r *report) begin(test harness.Test) { r.Tests = append(r.Tests, &outcome{Name: test.Name}) }

func (r *report) measured(result harness.Result) {
	test, row := r.current(), rowOf(result)
	test.Results = append(test.Results, row)
	first := len(test.Results) == 1
	switch {
	case r.o.machine && first:
		r.printf("---\n%s:\n%s", r.o.commandLine(test.Name), row.machine())
	case r.o.machine:
		r.printf("%s", row.machine())
	case !r.o.all:
		withPercentiles := r.o.percentiles && row.Latency != nil
		if first {
			r.printf("%s\n", header(withPercentiles))
		}
		r.printf("%s\n", row.text(withPercentiles))
	}
}

func (r *report) end(err error) {
	test := r.current()
	_, notRun := errors.AsType[harness.NotRunError](err)
	switch {
	case err == nil:
		test.Status = statusPass
		r.Passed++
	case notRun:
		test.Status, test.Reason = statusNotRun, err.Error()
		r.NotRun++
	default:
		test.Status, test.Reason = statusFail, err.Error()
		r.Failed++
	}
	if !notRun || !r.o.all {
		r.firstErr = cmp.Or(r.firstErr, err)
	}
	if r.o.all {
		r.printf("%s%-21s%s\n", r.comment(), test.Name, cmp.Or(test.headline(r.o.percentiles), test.Status))
	}
}

// comment keeps the lines of all from spoiling the YAML of -m.
func (r *report) comment() string {
	if r.o.machine {
		return "# "
	}
	return ""
}

func (o *outcome) headline(withPercentiles bool) string {
	var detail string
	switch {
	case o.Reason != "":
		detail = cli.Safe(o.Reason)
	case o.Results == nil:
		return ""
	case o.Results[0].Latency != nil:
		detail = fmt.Sprintf("%.2f usec/xfer at %s bytes", o.Results[0].Micros, sizeText(int64(o.Results[0].Bytes)))
		if l := o.Results[0].Latency; withPercentiles {
			detail += fmt.Sprintf(", p50 %.2f, p99 %.2f, max %.2f", l.P50, l.P99, l.Max)
		}
	default:
		last := o.Results[len(o.Results)-1]
		detail = fmt.Sprintf("%.2f MB/sec at %s bytes", last.MBPerSec, sizeText(int64(last.Bytes)))
	}
	return fmt.Sprintf("%-8s%s", o.Status, detail)
}

// finish prints the summary, and returns the first failure.
func (r *report) finish() error {
	if r.env.JSON {
		r.writeErr = r.env.WriteJSON(r)
	}
	if r.o.all {
		r.printf("\n%s%d passed, %d failed, %d not run\n", r.comment(), r.Passed, r.Failed, r.NotRun)
		if r.firstErr != nil {
			r.firstErr = fmt.Errorf("%d of %d tests failed, the first with: %w", r.Failed, r.Passed+r.Failed, r.firstErr)
		} else if r.Passed == 0 {
			r.firstErr = harness.NotRunError("no test applies with these options")
		}
	}
	if r.env.Simulated() && !r.env.JSON && slices.ContainsFunc(r.Tests, func(t *outcome) bool { return t.Results != nil }) {
		r.env.Notef("times and rates are modelled")
	}
	if test := r.current(); r.o.plot != "" && test.Results != nil {
		r.writeErr = cmp.Or(r.writeErr, plotResults(r.o.plot, test, r.Modelled))
	}
	return cmp.Or(r.firstErr, r.writeErr)
}
