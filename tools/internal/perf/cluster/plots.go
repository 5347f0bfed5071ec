package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/page/chart"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// A page plots so many flows, spread over the pattern, and so many ports.
const mostPlotted, mostPortsPlotted = 256, 5

// plots returns the charts over time that have something to show.
func (r *report) plots() (charts []*chart.Chart) {
	var span time.Duration
	plotted := 0
	for _, f := range r.flows {
		if len(f.marks) > 0 {
			span, plotted = max(span, f.start.Sub(r.began)+f.marks[len(f.marks)-1].After), plotted+1
		}
	}
	unit, unitName := time.Microsecond, "µs"
	if span > 10*time.Millisecond {
		unit, unitName = time.Millisecond, "ms"
	}
	x := func(t time.Time) float64 { return float64(t.Sub(r.began)) / float64(unit) }
	add := func(title, y string) *chart.Chart {
		charts = append(charts, &chart.Chart{Title: title, X: unitName, Y: y, Modelled: r.modelled()})
		return charts[len(charts)-1]
	}
	if plotted == len(r.flows) && plotted > 0 {
		r.plotRates(add("Rate of each flow", "Gb/s"), x)
	} else if plotted > 0 {
		r.plotRates(add(fmt.Sprintf("Rate of %d of the %d flows", plotted, len(r.flows)), "Gb/s"), x)
	}
	if r.samples != nil {
		r.plotPorts(add("Queue depth at the fullest ports", "KiB"), x, func(p sim.PortLoad) float64 { return float64(p.Queued) / 1024 }, false)
		r.plotPorts(add("Pauses, by the ports that sent most", "pause frames so far"), x, func(p sim.PortLoad) float64 { return float64(p.Pauses) }, true)
	}
	return charts
}

func (r *report) plotRates(c *chart.Chart, x func(time.Time) float64) {
	for _, f := range r.flows {
		// Completions that were held up come in a burst, which belongs to the time before it.
		steps := []mark{{}}
		for _, m := range f.marks {
			for len(steps) > 1 && r.load.gbps(steps[len(steps)-1], m) > f.from.Gbps {
				steps = steps[:len(steps)-1]
			}
			steps = append(steps, m)
		}
		name := cli.Safe(f.from.name + " to " + f.to.name)
		for i, m := range steps[1:] {
			gbps := r.load.gbps(steps[i], m)
			c.Add(name, x(f.start.Add(steps[i].After)), gbps)
			c.Add(name, x(f.start.Add(m.After)), gbps)
		}
	}
}

// plotPorts draws the ports whose value rises highest. A count is drawn from where it began.
func (r *report) plotPorts(c *chart.Chart, x func(time.Time) float64, value func(sim.PortLoad) float64, count bool) {
	var ports []*topo.Port
	base, peak := map[*topo.Port]float64{}, map[*topo.Port]float64{}
	for i, s := range r.samples {
		for _, load := range s.Ports {
			if i == 0 && count {
				base[load.Port] = value(load)
			}
			if v := value(load) - base[load.Port]; v > peak[load.Port] {
				if peak[load.Port] == 0 {
					ports = append(ports, load.Port)
				}
				peak[load.Port] = v
			}
		}
	}
	slices.SortStableFunc(ports, func(a, b *topo.Port) int { return cmp.Compare(peak[b], peak[a]) })
	for _, s := range r.samples {
		if ports == nil {
			c.Add("none at any port", x(s.at), 0)
		}
		for _, port := range ports[:min(len(ports), mostPortsPlotted)] {
			y := 0.0
			if at := slices.IndexFunc(s.Ports, func(load sim.PortLoad) bool { return load.Port == port }); at >= 0 {
				y = value(s.Ports[at]) - base[port]
			}
			c.Add(cli.Safe(portText(port)), x(s.at), y)
		}
	}
}
