package measure

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const barWidth = 25

type report struct {
	From       string  `json:"from"`
	To         string  `json:"to"`
	Modelled   bool    `json:"modelled"`
	Bottleneck string  `json:"bottleneck,omitempty"`
	LinkGbps   float64 `json:"link_gbps"`
	MTU        int     `json:"mtu"`
	Seconds    float64 `json:"seconds"`
	Gbps       float64 `json:"gbps"`
	Flows      []flow  `json:"flows"`
	cli.Traffic
}

// flow is the result for one SL. What could not be found out is null.
type flow struct {
	SL        ib.SL    `json:"sl"`
	VL        *ib.VL   `json:"vl"` // at the bottleneck
	DSCP      *int     `json:"dscp,omitempty"`
	Priority  *int     `json:"priority,omitempty"`
	Gbps      float64  `json:"gbps"`
	Share     float64  `json:"share"`
	Predicted *float64 `json:"predicted_share"`
	Latency   *latency `json:"latency_us"`
	Blocked   string   `json:"blocked,omitempty"` // why the tables let nothing through
	Error     string   `json:"error,omitempty"`
}

func (f flow) name() string {
	if f.DSCP != nil {
		return fmt.Sprint("DSCP ", *f.DSCP)
	}
	return fmt.Sprintf("SL %d", f.SL)
}

type latency struct {
	Median  float64 `json:"median"`
	P99     float64 `json:"p99"`
	Samples int     `json:"samples"`
}

// finish adds the shares, and what the tables on the path say if they are known.
func (r *report) finish(route path) {
	var levels []ib.SL
	for _, f := range r.Flows {
		r.Gbps += f.Gbps
		levels = append(levels, f.SL)
	}
	for i := range r.Flows {
		f := &r.Flows[i]
		if r.Gbps > 0 {
			f.Share = f.Gbps / r.Gbps
		}
		if len(route) > 0 {
			f.VL, f.Predicted = &route.bottleneck().vls[f.SL], new(route.predict(levels, r.MTU)[f.SL])
			f.Blocked = route.obstacle(f.SL)
		}
	}
}

func (r *report) write(env *cli.Env) error {
	var err error
	if env.JSON {
		err = env.WriteJSON(r)
	} else {
		err = r.writeTable(env)
	}
	for _, f := range r.Flows {
		switch {
		case f.Blocked != "":
			env.Warnf("SL %d moves no data: %s", f.SL, f.Blocked)
		case f.Error != "":
			err = errors.Join(err, fmt.Errorf("%s: %s", f.name(), f.Error))
		}
	}
	if err == nil && r.Gbps == 0 && slices.ContainsFunc(r.Flows, func(f flow) bool { return f.Blocked == "" }) {
		return fmt.Errorf("no write completed in %v: the path is broken, or --duration is too short", r.duration())
	}
	return err
}

func (r *report) duration() time.Duration {
	return time.Duration(r.Seconds * float64(time.Second)).Round(time.Microsecond)
}

func (r *report) writeTable(env *cli.Env) error {
	title := fmt.Sprintf("%s to %s: %.2f of %.4g Gb/s", r.From, r.To, r.Gbps, r.LinkGbps)
	if r.Bottleneck != "" {
		title += " at " + r.Bottleneck
	}
	title += fmt.Sprintf(", MTU %v, for %v", r.MTU, r.duration())
	if r.Modelled {
		title += " (modelled)"
	}
	fmt.Fprintf(env.Stdout, "%s\n\n", cli.Safe(title))

	table := tabwriter.NewWriter(env.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	heading := "SL\tVL"
	if r.Flows[0].DSCP != nil {
		heading = "DSCP\tpriority"
	}
	fmt.Fprintln(table, heading+"\tGb/s\tshare\tpredicted\tmedian µs\tp99 µs\t")
	for _, f := range r.Flows {
		mark, lane, predicted, median, p99 := cmp.Or(f.DSCP, new(int(f.SL))), "-", "-", "-", "-"
		if f.VL != nil {
			lane = fmt.Sprint(*f.VL)
		} else if f.Priority != nil {
			lane = fmt.Sprint(*f.Priority)
		}
		if f.Predicted != nil {
			predicted = percent(*f.Predicted)
		}
		if f.Latency != nil {
			median, p99 = fmt.Sprintf("%.2f", f.Latency.Median), fmt.Sprintf("%.2f", f.Latency.P99)
		}
		bar := strings.TrimRight("  "+strings.Repeat("█", int(math.Round(f.Share*barWidth))), " ")
		fmt.Fprintf(table, "%d\t%s\t%.2f\t%s\t%s\t%s\t%s\t%s\n", *mark, lane, f.Gbps, percent(f.Share), predicted, median, p99, bar)
	}
	return table.Flush()
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
