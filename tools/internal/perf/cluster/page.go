package cluster

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/page"
)

var (
	//go:embed page.html
	figureText string
	//go:embed page.css
	figureStyle string
	//go:embed page.js
	figureScript string

	figure = template.Must(template.New("figure").Funcs(page.Funcs).Parse(figureText))
)

// heatMap is a matrix as the template wants it. Lengths are in cells.
type heatMap struct {
	Title                string
	Size, Margin, Extent float64
	Font                 float64
	Headings             []heading
	Cells                []cell
}

type heading struct {
	At   float64
	Text string
}

type cell struct {
	Row, Column int
	Fill, Tip   string
	Suspects    string // their places in the list, with spaces between
}

func (r *report) writePage(w io.Writer) error {
	p := &page.Page{
		Command: "doorbell perf cluster", Verdict: r.verdict(), Tone: page.Good, Subtitle: r.title(), ListTitle: "Suspects",
		Facts: []page.Fact{{Value: len(r.hosts), Label: "hosts"}, {Value: len(r.flows), Label: "flows"}},
	}
	if failed := r.failures(); failed > 0 {
		p.Facts = append(p.Facts, page.Fact{Value: failed, Label: "failed", Tone: page.Error})
	}
	if r.suspects != nil || r.cutShort {
		p.Tone = page.Error
	}
	blamed := map[int]string{}
	for i, s := range r.suspects {
		const mostDetails = 50
		item := page.Item{Tone: page.Error, Title: s.Name, Text: s.Reason}
		for _, place := range s.flows {
			if blamed[place] += fmt.Sprint(i, " "); len(item.Details) < mostDetails {
				item.Details = append(item.Details, r.flows[place].String())
			}
		}
		p.Items = append(p.Items, item)
	}

	const mostCells = 128 // each way
	content := struct {
		Summary []string
		Top     string
		Maps    []heatMap
		Plots   []template.HTML
	}{Summary: r.summary()}
	for _, m := range r.matrices(mostCells) {
		content.Maps, content.Top = append(content.Maps, m.heatMap(blamed)), fmt.Sprintf("%.3g", m.top)
	}
	for _, c := range r.plots() {
		svg, err := c.SVG()
		if err != nil {
			return err
		}
		_, element, _ := strings.Cut(string(svg), "<svg")
		content.Plots = append(content.Plots, template.HTML("<svg"+element)) // which has escaped its text
	}
	var body strings.Builder
	if err := figure.Execute(&body, content); err != nil {
		return err
	}
	p.Figure = page.Figure{Body: template.HTML(body.String()), Style: figureStyle, Script: figureScript}
	return p.Write(w)
}

func (f *flow) String() string {
	if f.failure != "" {
		return fmt.Sprintf("%s to %s: %s", f.from.name, f.to.name, f.failure)
	}
	return fmt.Sprintf("%s to %s: %.2f Gb/s", f.from.name, f.to.name, f.gbps)
}

func (m *matrix) heatMap(blamed map[int]string) heatMap {
	const mostHeadings, letterWidth, longestHeading = 32, 0.62, 40
	n := len(m.cells)
	h := heatMap{Title: "Rail " + m.name + ", from rows to columns", Size: float64(n), Font: float64(n) / 40}
	if m.per > 1 {
		h.Title += fmt.Sprintf("; a cell is the slowest flow of %d by %d hosts", m.per, m.per)
	}
	for i := 0; i < n; i += (n + mostHeadings - 1) / mostHeadings {
		h.Headings = append(h.Headings, heading{float64(i) + 0.5, m.heading(i)})
		h.Margin = max(h.Margin, h.Font*letterWidth*float64(min(len(m.heading(i)), longestHeading)+2))
	}
	h.Extent = h.Size + h.Margin
	for row := range n {
		for column, place := range m.cells[row] {
			if f := m.at(row, column); f != nil {
				h.Cells = append(h.Cells, cell{row, column, m.colour(f), f.String(), blamed[place]})
			}
		}
	}
	return h
}

// colour runs from dark for slow to light for fast, as the legend in page.css does.
func (m *matrix) colour(f *flow) string {
	if f.failure != "" {
		return "#e5262f"
	}
	stops := [][3]float64{{0x2a, 0x12, 0x55}, {0x2f, 0x6c, 0x9a}, {0x3c, 0xb5, 0x8a}, {0xe6, 0xee, 0x8c}}
	at := f.gbps / m.top * float64(len(stops)-1)
	i, colour := min(int(at), len(stops)-2), "#"
	for channel, from := range stops[i] {
		colour += fmt.Sprintf("%02x", int(from+(stops[i+1][channel]-from)*(at-float64(i))))
	}
	return colour
}
