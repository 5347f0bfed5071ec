// Package chart draws measurements as lines in an SVG file.
package chart

import (
	"bytes"
	"os"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Bytes is the label of an axis of message sizes, which is logarithmic.
const Bytes = "bytes"

// Chart is some lines over one pair of axes.
type Chart struct {
	Title, X, Y string
	Modelled    bool // the figures are the simulator's

	names []string
	lines map[string]plotter.XYs
}

// Add adds a point to the line of that name. A line with no name has no legend.
func (c *Chart) Add(line string, x, y float64) {
	if c.lines == nil {
		c.lines = map[string]plotter.XYs{}
	}
	if c.lines[line] == nil {
		c.names = append(c.names, line)
	}
	if c.X == Bytes {
		x = max(x, 1)
	}
	c.lines[line] = append(c.lines[line], plotter.XY{X: x, Y: y})
}

// Save writes the chart, which must have a point.
func (c *Chart) Save(path string) error {
	svg, err := c.SVG()
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg, 0o666)
}

// SVG returns what [Chart.Save] writes. More than eight lines have no legend.
func (c *Chart) SVG() ([]byte, error) {
	const mostNamed = 8
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = c.Title, c.X, c.Y
	if c.Modelled {
		p.Title.Text += " (modelled)"
	}
	p.Legend.Top, p.Legend.Left = true, true
	p.Add(plotter.NewGrid())
	var lines []any
	for _, name := range c.names {
		if name != "" && len(c.names) <= mostNamed {
			lines = append(lines, name)
		}
		lines = append(lines, c.lines[name])
	}
	add := plotutil.AddLines
	if c.X == Bytes {
		add = plotutil.AddLinePoints
	}
	if err := add(p, lines...); err != nil {
		return nil, err
	}
	room := 1.15
	if c.X != Bytes { // lines over time may be high where the legend is
		room += 0.07 * float64(len(lines)-len(c.names))
	}
	if p.Y.Min, p.Y.Max = 0, p.Y.Max*room; c.X == Bytes {
		p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(sizeTicks)
		p.X.Min, p.X.Max = p.X.Min/2, p.X.Max*2
	}

	canvas := vgsvg.New(18*vg.Centimeter, 11*vg.Centimeter)
	p.Draw(draw.New(canvas))
	var svg bytes.Buffer
	_, err := canvas.WriteTo(&svg)
	return svg.Bytes(), err
}

// sizeTicks marks the powers of four.
func sizeTicks(from, to float64) (ticks []plot.Tick) {
	units := []string{"", "k", "m", "g"}
	for power := 0; power < 10*len(units) && float64(int64(1)<<power) <= to; power += 2 {
		if size := float64(int64(1) << power); size >= from {
			ticks = append(ticks, plot.Tick{Value: size, Label: strconv.Itoa(1<<(power%10)) + units[power/10]})
		}
	}
	return ticks
}
