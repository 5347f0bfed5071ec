// Package chart draws measurements as lines in an SVG file.
package chart

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Bytes is the label of an axis of message sizes, which is logarithmic.
const Bytes = "bytes"

// The picture's size, and the edges of the frame that holds the lines.
const (
	width, height            = 680, 416
	left, right, top, bottom = 76, 656, 32, 368
)

// colours stay apart for a reader who is colour-blind. There is one for each line of a legend.
var colours = [...]string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"}

// Chart is some lines over one pair of axes.
type Chart struct {
	Title, X, Y string
	Modelled    bool // the figures are the simulator's

	names []string
	lines map[string][]point
}

type point struct{ x, y float64 }

// Add adds a point to the line of that name. A line with no name has no legend.
func (c *Chart) Add(line string, x, y float64) {
	if c.lines == nil {
		c.lines = map[string][]point{}
	}
	if c.lines[line] == nil {
		c.names = append(c.names, line)
	}
	c.lines[line] = append(c.lines[line], point{x, y})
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
	least, most := point{math.Inf(1), 0}, point{math.Inf(-1), 0}
	var legend []int
	for i, name := range c.names {
		for _, p := range c.lines[name] {
			least, most = point{min(least.x, p.x), min(least.y, p.y)}, point{max(most.x, p.x), max(most.y, p.y)}
		}
		if name != "" && len(c.names) <= len(colours) {
			legend = append(legend, i)
		}
	}
	if span := most.x - least.x + most.y - least.y; math.IsNaN(span) || math.IsInf(span, 0) {
		return nil, fmt.Errorf("the chart %q has no points, or one that is not a number", c.Title)
	}
	const row = 16 // of the legend, which lies above the highest point
	x := linearAxis(least.x, most.x, left, right)
	y := linearAxis(least.y, most.y*(bottom-top)/float64(bottom-top-row*(len(legend)+1)), bottom, top)
	if c.X == Bytes {
		x = sizeAxis(least.x, most.x, left, right)
	}

	var svg canvas
	svg.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`, width, height)
	svg.printf(`<rect width="%d" height="%d" fill="#fff"/>`, width, height)
	c.drawAxes(&svg, x, y)
	for i, name := range c.names {
		var points []point
		for _, p := range c.lines[name] {
			points = append(points, point{x.place(p.x), y.place(p.y)})
		}
		svg.line(colours[i%len(colours)], c.X == Bytes || len(points) == 1, points...)
	}
	for n, i := range legend {
		level := float64(top + row*(n+1) - 4)
		svg.line(colours[i], false, point{left + 8, level}, point{left + 28, level})
		svg.text(point{left + 34, level + 4}, `text-anchor="start"`, c.names[i])
	}
	svg.printf("</svg>")
	return svg.Bytes(), nil
}

func (c *Chart) drawAxes(svg *canvas, x, y axis) {
	const grid, centred = "#ddd", `text-anchor="middle"`
	for _, t := range x.ticks {
		at := x.place(t.value)
		svg.line(grid, false, point{at, top}, point{at, bottom})
		svg.text(point{at, bottom + 16}, centred, t.label)
	}
	for _, t := range y.ticks {
		at := y.place(t.value)
		svg.line(grid, false, point{left, at}, point{right, at})
		svg.text(point{left - 6, at + 4}, `text-anchor="end"`, t.label)
	}
	svg.line("#444", false, point{left, top}, point{left, bottom}, point{right, bottom})

	title := c.Title
	if c.Modelled {
		title += " (modelled)"
	}
	svg.text(point{(left + right) / 2, top - 12}, centred+` font-size="14"`, title)
	svg.text(point{(left + right) / 2, height - 10}, centred, c.X)
	svg.text(point{-(top + bottom) / 2, 16}, centred+` transform="rotate(-90)"`, c.Y)
}

// A canvas collects the elements of an SVG file.
type canvas struct{ bytes.Buffer }

func (c *canvas) printf(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(at point, attributes, text string) {
	legal := strings.Map(func(r rune) rune {
		if !strconv.IsGraphic(r) { // XML cannot hold most of these, even escaped
			return utf8.RuneError
		}
		return r
	}, text)
	c.printf(`<text x="%.1f" y="%.1f" %s>%s</text>`, at.x, at.y, attributes, html.EscapeString(legal))
}

func (c *canvas) line(colour string, marked bool, points ...point) {
	var list []byte
	for _, p := range points {
		list = fmt.Appendf(list, "%.1f,%.1f ", p.x, p.y)
		if marked {
			c.printf(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, p.x, p.y, colour)
		}
	}
	c.printf(`<polyline points="%s" fill="none" stroke="%s" stroke-width="1.3" stroke-linejoin="round"/>`, list, colour)
}
