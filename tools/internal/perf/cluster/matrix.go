package cluster

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// A terminal has room for so many figures in a line, or for so many shades.
const mostFigures, mostColumns = 16, 64

// matrix is the flows of one rail, from rows to columns. A cell may stand for
// several hosts each way, and then holds their slowest flow.
type matrix struct {
	*rail
	per   int     // hosts in a row or column
	cells [][]int // places in flows, or -1
	flows []*flow
	top   float64 // the Gb/s of the fastest flow
}

func (r *report) matrices(most int) (all []*matrix) {
	of, places := map[*rail]*matrix{}, map[*adapter]int{}
	for _, rail := range r.rails {
		n := len(rail.adapters)
		m := &matrix{rail: rail, per: (n + most - 1) / most, flows: r.flows}
		m.cells = make([][]int, (n+m.per-1)/m.per)
		for i := range m.cells {
			for range m.cells {
				m.cells[i] = append(m.cells[i], -1)
			}
		}
		for i, a := range rail.adapters {
			places[a] = i / m.per
		}
		of[rail], all = m, append(all, m)
	}
	top := 0.0
	for i, f := range r.flows {
		m, from, to := of[f.from.rail], places[f.from], places[f.to]
		if m.put(from, to, i); r.pattern == pairs && !r.both {
			m.put(to, from, i)
		}
		top = max(top, f.gbps)
	}
	for _, m := range all {
		m.top = top
	}
	return all
}

func (m *matrix) put(row, column, place int) {
	if held := m.at(row, column); held == nil || m.flows[place].gbps < held.gbps {
		m.cells[row][column] = place
	}
}

func (m *matrix) at(row, column int) *flow {
	if place := m.cells[row][column]; place >= 0 {
		return m.flows[place]
	}
	return nil
}

// heading names a row or column by its first host.
func (m *matrix) heading(i int) string {
	if a := m.adapters[i*m.per]; a.host != m.adapters[0].host || a.host != m.adapters[1].host {
		return a.host
	}
	return m.adapters[i*m.per].name
}

func (m *matrix) write(w io.Writer, named bool) {
	if fmt.Fprintln(w); named {
		fmt.Fprintf(w, "rail %s\n", cli.Safe(m.name))
	}
	width := len("Gb/s")
	for i := range m.cells {
		width = max(width, utf8.RuneCountInString(cli.Safe(m.heading(i))))
	}
	cell := m.shade
	if len(m.cells) <= mostFigures {
		cell = m.figure
		fmt.Fprintf(w, "    %-*s", width, "Gb/s")
		for i := range m.cells {
			fmt.Fprintf(w, "%5d", i)
		}
		fmt.Fprintln(w)
	} else if fmt.Fprintf(w, "█ to %.3g Gb/s, ▓ to %.3g, ▒ to %.3g, ░ to %.3g, X failed", m.top, m.top*3/4, m.top/2, m.top/4); m.per > 1 {
		fmt.Fprintf(w, "; each is the slowest flow of %d by %d hosts\n", m.per, m.per)
	} else {
		fmt.Fprintln(w)
	}
	for row := range m.cells {
		var line strings.Builder
		for column := range m.cells {
			line.WriteString(cell(m.at(row, column), column))
		}
		fmt.Fprintf(w, "%3d %-*s%s\n", row*m.per, width, cli.Safe(m.heading(row)), line.String())
	}
}

func (m *matrix) figure(f *flow, _ int) string {
	switch {
	case f == nil:
		return "    ."
	case f.failure != "":
		return "    X"
	case f.gbps < 9.995:
		return fmt.Sprintf("%5.2f", f.gbps)
	case f.gbps < 99.95:
		return fmt.Sprintf("%5.1f", f.gbps)
	}
	return fmt.Sprintf("%5.0f", f.gbps)
}

func (m *matrix) shade(f *flow, column int) string {
	shades, gap := []string{"░", "▒", "▓", "█"}, ""
	if column == 0 {
		gap = " "
	}
	switch {
	case f == nil:
		return gap + "."
	case f.failure != "":
		return gap + "X"
	}
	return gap + shades[min(int(4*f.gbps/m.top), 3)]
}
