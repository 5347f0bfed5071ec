package check

import (
	"bufio"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/check"
)

func (r *result) print(env *cli.Env) error {
	if env.JSON {
		findings := slices.Grow(r.findings, 1) // so that none is [], and not null
		for i := range findings {
			findings[i].Ports = slices.Grow(findings[i].Ports, 1)
		}
		return env.WriteJSON(struct {
			OK       bool            `json:"ok"`
			Findings []check.Finding `json:"findings"`
		}{check.OK(findings), findings})
	}
	out := bufio.NewWriter(env.Stdout)
	for _, f := range r.findings {
		fmt.Fprintln(out, cli.Safe(f.String()))
	}
	fmt.Fprintln(out, r.summary())
	return out.Flush()
}

func (r *result) summary() string {
	counts := map[check.Severity]int{}
	for _, f := range r.findings {
		counts[f.Severity]++
	}
	verdict := "healthy"
	if !check.OK(r.findings) {
		verdict = "NOT healthy"
	}
	scope := "this host alone"
	if r.subnet != nil {
		hosts := r.subnet.Routes().Hosts()
		scope = fmt.Sprintf("%v and the routes of %d pairs", r.subnet.Graph.Size(), hosts*(hosts-1))
	}
	return fmt.Sprintf("%s: %s, %s; checked %s", verdict, cli.Counted(counts[check.Error], "error"), cli.Counted(counts[check.Warning], "warning"), scope)
}
