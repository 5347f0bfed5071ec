package chart_test

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/page/chart"
)

type picture struct {
	Texts []struct {
		X    float64 `xml:"x,attr"`
		Y    float64 `xml:"y,attr"`
		Text string  `xml:",chardata"`
	} `xml:"text"`
	Marks []struct {
		X float64 `xml:"cx,attr"`
		Y float64 `xml:"cy,attr"`
	} `xml:"circle"`
}

func draw(t *testing.T, c chart.Chart, name string, points ...[2]float64) (p picture, texts []string) {
	t.Helper()
	for _, point := range points {
		c.Add(name, point[0], point[1])
	}
	svg, err := c.SVG()
	if err == nil {
		err = xml.Unmarshal(svg, &p)
	}
	if err != nil || strings.Contains(string(svg), "NaN") {
		t.Fatalf("%v\n%s", err, svg)
	}
	for _, text := range p.Texts {
		texts = append(texts, text.Text)
	}
	return p, texts
}

func TestLabels(t *testing.T) {
	for _, c := range []struct {
		x, name string
		points  [][2]float64
		want    string
	}{
		{chart.Bytes, "", [][2]float64{{0, 1}, {4096, 97}}, "1 4 16 64 256 1k 4k 0 20 40 60 80 100 T (modelled) bytes Y"},
		{chart.Bytes, "", [][2]float64{{1 << 31, 0.31}}, "1g 4g 0.00 0.05 0.10 0.15 0.20 0.25 0.30 T (modelled) bytes Y"},
		{"s", "", [][2]float64{{0, 0}}, "0.0 0.2 0.4 0.6 0.8 1.0 0.0 0.2 0.4 0.6 0.8 1.0 T (modelled) s Y"},
		{"s", "</text>&\x1b\xff", [][2]float64{{7, 5e4}, {52, 0}}, "10 20 30 40 50 0 10000 20000 30000 40000 50000 T (modelled) s Y </text>&\ufffd\ufffd"},
	} {
		_, texts := draw(t, chart.Chart{Title: "T", X: c.x, Y: "Y", Modelled: true}, c.name, c.points...)
		if got := strings.Join(texts, " "); got != c.want {
			t.Errorf("%v:\n got %s\nwant %s", c.points, got, c.want)
		}
	}
}

func TestAPointLiesAtItsLabels(t *testing.T) {
	p, texts := draw(t, chart.Chart{X: chart.Bytes}, "", [2]float64{1024, 40}, [2]float64{2, 3}, [2]float64{1 << 20, 97})
	const baseline = 4 // of a label, below its grid line
	x, y := p.Texts[slices.Index(texts, "1k")].X, p.Texts[slices.Index(texts, "40")].Y-baseline
	if got := p.Marks[0]; got.X != x || math.Abs(got.Y-y) > 0.1 || p.Marks[2].X <= x || p.Marks[2].Y >= y {
		t.Errorf("the points are at %v; want the first at %v, %v, and the last above it to the right", p.Marks, x, y)
	}
}

func TestWhatIsNoNumberIsRefused(t *testing.T) {
	for _, y := range []float64{math.NaN(), math.Inf(1)} {
		var c chart.Chart
		c.Add("", 1, y)
		if _, err := c.SVG(); err == nil {
			t.Errorf("%v was drawn", y)
		}
	}
}
