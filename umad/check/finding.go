package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Severity is how bad a finding is.
type Severity string

// The severities, worst first.
const (
	Error   Severity = "error"   // traffic is lost, or can be
	Warning Severity = "warning" // the fabric works, but worse than it could
	Info    Severity = "info"    // nothing needs doing
)

var severities = []Severity{Error, Warning, Info}

// Finding is one cause of trouble.
type Finding struct {
	// Check names the rule, such as slow-link. docs/check.md lists them.
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Message says what is wrong and where, and then what to do. Names from the
	// fabric are quoted in it.
	Message string `json:"message"`
	// Ports lists the ports at fault, with the two ends of a link side by side.
	Ports []Port `json:"ports"`
}

func (f Finding) String() string { return fmt.Sprintf("%s: %s: %s", f.Severity, f.Check, f.Message) }

// Port names a port in a finding.
type Port struct {
	Description string  `json:"description"` // as the node gave it, so it may hold any bytes
	GUID        ib.GUID `json:"guid"`        // of the node
	Port        ib.Port `json:"port"`        // 0 is the node as a whole
}

func portOf(p *topo.Port) Port { return Port{p.Node.Name(), p.Node.GUID, p.Number} }

func (p Port) String() string {
	node := topo.Node{Description: p.Description, GUID: p.GUID}
	if p.Port == 0 {
		return node.String()
	}
	return fmt.Sprintf("%v port %d", &node, p.Port)
}

// Sort puts the worst findings first, and otherwise keeps their order.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity))
	})
}

// OK reports whether there is no error and no warning.
func OK(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity != Info })
}
