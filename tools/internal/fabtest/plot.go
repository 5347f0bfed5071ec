package fabtest

import (
	"bytes"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// plotResults draws latency or bandwidth against size.
func plotResults(path string, test *outcome, modelled bool) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = test.Name, "bytes"
	if modelled {
		p.Title.Text += " (modelled)"
	}
	series := func(y func(row) float64) (points plotter.XYs) {
		for _, r := range test.Results {
			points = append(points, plotter.XY{X: float64(max(r.Bytes, 1)), Y: y(r)})
		}
		return points
	}
	p.Add(plotter.NewGrid())
	var err error
	if test.Results[0].Latency != nil {
		p.Y.Label.Text, p.Legend.Top, p.Legend.Left = "usec/xfer", true, true
		err = plotutil.AddLinePoints(p,
			"median", series(func(r row) float64 { return r.Latency.P50 }), "99th percentile", series(func(r row) float64 { return r.Latency.P99 }))
	} else {
		p.Y.Label.Text = "MB/sec"
		err = plotutil.AddLinePoints(p, series(func(r row) float64 { return r.MBPerSec }))
	}
	if err != nil {
		return err
	}
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(sizeTicks)
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = p.X.Min/2, p.X.Max*2, 0, p.Y.Max*1.05

	canvas := vgsvg.New(18*vg.Centimeter, 11*vg.Centimeter)
	p.Draw(draw.New(canvas))
	var svg bytes.Buffer
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}

// sizeTicks marks the powers of four.
func sizeTicks(from, to float64) (ticks []plot.Tick) {
	for size := int64(1); float64(size) <= to; size *= 4 {
		if float64(size) >= from {
			ticks = append(ticks, plot.Tick{Value: float64(size), Label: sizeText(size)})
		}
	}
	return ticks
}
