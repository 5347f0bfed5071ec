package engine

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// verdict starts the JSON of both ends.
type verdict struct {
	OK    bool   `json:"ok"`
	Error string `json:"error,omitzero"`
}

func verdictOf(failure error) verdict {
	if failure != nil {
		return verdict{Error: failure.Error()}
	}
	return verdict{OK: true}
}

func printServed(env *cli.Env, w work, failure error) (err error) {
	if env.JSON {
		return env.WriteJSON(struct {
			verdict
			work
		}{verdictOf(failure), w})
	}
	if failure == nil {
		_, err = fmt.Fprintf(env.Stdout, "served transfers of %s; the client has the result\n", bytesize.Format(w.Size))
	}
	return err
}

type result struct {
	verdict
	work
	cli.Traffic
	Iterations int          `json:"iterations"` // that succeeded
	Seconds    float64      `json:"seconds"`
	Gbits      float64      `json:"gbits"`
	Modelled   bool         `json:"modelled"`
	Rails      []railResult `json:"rails"`

	elapsed time.Duration
}

type railResult struct {
	Device    string  `json:"device"`
	Port      ib.Port `json:"port"`
	Up        bool    `json:"up"`
	LinkGbits float64 `json:"link_gbits"`
	Bytes     int64   `json:"bytes"`
	Failures  int     `json:"failures"`
	Error     string  `json:"error,omitzero"`
}

func (r *result) setRails(rails []transfer.Rail) {
	for _, rail := range rails {
		each := railResult{Device: rail.Device, Port: rail.Port, Up: rail.Up, LinkGbits: rail.Gbps, Bytes: rail.Bytes, Failures: rail.Failures}
		if rail.Err != nil {
			each.Error = rail.Err.Error()
		}
		r.Rails = append(r.Rails, each)
	}
}

func (r *result) gbits(bytes float64) float64 {
	if r.Seconds == 0 {
		return 0
	}
	return bytes * 8 / r.Seconds / 1e9
}

func (r *result) print(env *cli.Env, failure error) error {
	r.verdict, r.Seconds = verdictOf(failure), r.elapsed.Seconds()
	r.Gbits = r.gbits(float64(r.Size) * float64(r.Iterations))
	switch {
	case env.JSON:
		return env.WriteJSON(r)
	case !r.OK:
		return nil
	}
	table := tabwriter.NewWriter(env.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "device\tport\tlink Gb/s\tbytes\tGb/s")
	var links float64
	for _, rail := range r.Rails {
		link := "down"
		if rail.Up {
			link, links = fmt.Sprint(rail.LinkGbits), links+rail.LinkGbits
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%.2f\n", cli.Safe(rail.Device), rail.Port, link, rail.Bytes, r.gbits(float64(rail.Bytes)))
		if rail.Failures > 0 {
			env.Warnf("%s (failures: %d)", rail.Error, rail.Failures)
		}
	}
	fmt.Fprintln(table, r.summary(links))
	return table.Flush()
}

func (r *result) summary(links float64) string {
	var text strings.Builder
	verb := "wrote"
	if r.Read {
		verb = "read"
	}
	fmt.Fprintf(&text, "%s %d x %s", verb, r.Iterations, bytesize.Format(r.Size))
	if r.Page > 0 {
		fmt.Fprintf(&text, " in pages of %s", bytesize.Format(r.Page))
	}
	fmt.Fprintf(&text, " in %v", r.elapsed.Round(100*time.Nanosecond))
	if r.Modelled {
		text.WriteString(" (modelled)")
	}
	fmt.Fprintf(&text, ": %.2f Gb/s", r.Gbits)
	if !slices.ContainsFunc(r.Rails, func(rail railResult) bool { return !rail.Up && rail.Bytes > 0 }) && links > 0 {
		fmt.Fprintf(&text, ", %.1f%% of the links", 100*r.Gbits/links)
	}
	if r.Verify {
		text.WriteString("; every byte verified")
	}
	return text.String()
}
