package check

import (
	"bufio"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// maxShown is how many differences the text lists. JSON has them all.
const maxShown = 100

type report struct {
	OK            bool         `json:"ok"`
	Ports         int          `json:"ports"`
	VLArbRecords  int          `json:"vlarb_records"`
	SLtoVLRecords int          `json:"sl2vl_records"`
	Tests         []test       `json:"tests"`
	Differences   []difference `json:"differences"`
	Errors        []string     `json:"errors"`
	Warnings      []string     `json:"warnings"`

	expectName string
	qosOff     bool // so the SA has nothing to compare
}

func newReport() report {
	return report{Tests: []test{}, Differences: []difference{}, Errors: []string{}, Warnings: []string{}}
}

type test struct {
	Name     string `json:"name"`
	Requests int    `json:"requests"`
	Failed   int    `json:"failed"`
	Error    string `json:"error,omitempty"` // the first
}

type difference struct {
	Node    string  `json:"description"`
	GUID    ib.GUID `json:"guid"`
	LID     ib.LID  `json:"lid"`
	Port    ib.Port `json:"port"`
	InPorts []int   `json:"in_ports,omitempty"`
	Table   string  `json:"table"`
	Entry   string  `json:"entry"`
	Actual  string  `json:"actual"` // what the port holds
	Source  string  `json:"source"`
	Wanted  string  `json:"wanted"` // what the source holds
}

func (r *report) errorf(format string, args ...any) {
	r.Errors = append(r.Errors, fmt.Sprintf(format, args...))
}

func (r *report) tested(name string, err error) {
	i := slices.IndexFunc(r.Tests, func(t test) bool { return t.Name == name })
	if i < 0 {
		i, r.Tests = len(r.Tests), append(r.Tests, test{Name: name})
	}
	t := &r.Tests[i]
	t.Requests++
	if err == nil {
		return
	}
	t.Failed++
	if t.Error == "" {
		t.Error = err.Error()
	}
}

func (r *report) failure() error {
	failed := 0
	for _, t := range r.Tests {
		failed += min(t.Failed, 1)
	}
	if len(r.Differences)+len(r.Errors)+failed == 0 {
		return nil
	}
	return fmt.Errorf("the check failed (differences: %d, errors: %d, failed tests of the SA: %d)", len(r.Differences), len(r.Errors), failed)
}

func (r *report) write(env *cli.Env) error {
	for _, w := range r.Warnings {
		env.Warnf("%s", w)
	}
	if env.JSON {
		return env.WriteJSON(r)
	}
	out := bufio.NewWriter(env.Stdout)
	line := func(verdict, format string, args ...any) {
		fmt.Fprintf(out, "%-4s  %s\n", verdict, cli.Safe(fmt.Sprintf(format, args...)))
	}
	fmt.Fprintf(out, "%d ports are up; the SA has %d VLArb and %d SLtoVL records\n", r.Ports, r.VLArbRecords, r.SLtoVLRecords)
	for _, t := range r.Tests {
		if t.Failed == 0 {
			line("ok", "%s", t.Name)
		} else {
			line("FAIL", "%s (%d of %d requests): %s", t.Name, t.Failed, t.Requests, t.Error)
		}
	}
	for _, text := range r.Errors {
		line("FAIL", "%s", text)
	}
	for _, source := range []struct{ key, name string }{{sourceSA, "the SA"}, {sourceExpect, r.expectName}} {
		count := 0
		for _, d := range r.Differences {
			if d.Source != source.key {
				continue
			}
			count++
			if count <= maxShown {
				line("FAIL", "%s: the port has %s, %s has %s", d.place(), d.Actual, source.name, d.Wanted)
			}
		}
		if count > maxShown {
			line("FAIL", "and %d more differences from %s, which --json lists", count-maxShown, source.name)
		} else if count+len(r.Errors) == 0 && source.name != "" && (source.key != sourceSA || !r.qosOff) {
			line("ok", "the ports agree with %s", source.name)
		}
	}
	return out.Flush()
}

func (d difference) place() string {
	text := fmt.Sprintf("%q (LID %d) port %d, %s %s", d.Node, d.LID, d.Port, d.Table, d.Entry)
	if d.InPorts == nil {
		return text
	}
	var runs []string
	for rest := d.InPorts; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n {
			n++
		}
		runs = append(runs, fmt.Sprint(rest[0]))
		if n > 1 {
			runs[len(runs)-1] += fmt.Sprint("-", rest[n-1])
		}
		rest = rest[n:]
	}
	return text + " from in-port " + strings.Join(runs, ",")
}
