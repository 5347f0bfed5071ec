package check

import (
	"fmt"
	"io"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/page"
	"github.com/doorbell-rdma/doorbell/tools/internal/page/drawing"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// writeReport does --report.
func (o *options) writeReport(r *result) error {
	if o.report == "" {
		return nil
	}
	return cli.WriteWhole("--report", o.report, r.writePage)
}

func (r *result) writePage(w io.Writer) (err error) {
	p := r.heading()
	marks := make([]drawing.Mark, len(r.findings))
	for i, f := range r.findings {
		item := page.Item{Tone: page.Tone(f.Severity), Title: f.Check, Text: f.Message}
		marks[i].Tone = item.Tone
		for _, port := range f.Ports {
			item.Details = append(item.Details, fmt.Sprint(port.GUID, " ", port))
			marks[i].Places = append(marks[i].Places, drawing.Place{Node: port.GUID, Port: port.Port})
		}
		p.Items = append(p.Items, item)
	}
	if r.subnet != nil {
		var plan *topo.Graph
		if r.plan != nil {
			plan = r.plan.Graph
		}
		if p.Figure, err = drawing.Draw(r.subnet.Graph, plan, marks); err != nil {
			return err
		}
	}
	return p.Write(w)
}

func (r *result) heading() *page.Page {
	p := &page.Page{
		Command: "doorbell check", Verdict: "Healthy", Tone: page.Good, ListTitle: "Findings",
		Subtitle: r.whole.Taken.UTC().Format(time.DateTime + " MST"),
	}
	if !check.OK(r.findings) {
		p.Verdict, p.Tone = "Not healthy", page.Tone(r.findings[0].Severity)
	}
	if r.whole.Host != nil {
		p.Subtitle += ", on " + r.whole.Host.Name
	}
	for _, severity := range []check.Severity{check.Error, check.Warning} {
		fact := page.Fact{Label: string(severity) + "s"}
		for _, f := range r.findings {
			if f.Severity == severity {
				fact.Value, fact.Tone = fact.Value+1, page.Tone(severity)
			}
		}
		p.Facts = append(p.Facts, fact)
	}
	if r.subnet == nil {
		p.Subtitle += "; only this host was checked"
		return p
	}
	size := r.subnet.Graph.Size()
	p.Facts = append(p.Facts, page.Fact{Value: size.Adapters, Label: "adapters"}, page.Fact{Value: size.Switches, Label: "switches"}, page.Fact{Value: size.Links, Label: "links"})
	return p
}
