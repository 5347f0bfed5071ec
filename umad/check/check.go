// Package check judges the health of an InfiniBand subnet. [Fabric] is a pure
// function of a snapshot and, if there is one, a plan.
//
// One cause gives one [Finding]. The rules run from causes to symptoms, and each
// marks the ports that it has explained, so that later rules pass over them.
package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type checker struct {
	*snapshot.Snapshot
	routes   *snapshot.Routes
	plan     *comparison // nil without a plan
	findings []Finding

	explained    map[*topo.Port]bool // a finding says why the port carries no traffic, or the wrong one
	slow, dead   map[*topo.Port]bool // it is on a link of that kind
	pastBadCable map[*topo.Node]bool // requests to the node may have been damaged on the way
	unsettled    bool                // a link between switches flapped, so the tables may have been read in mid-change
	confused     bool                // two switches share a GUID, so the graph itself is in doubt
}

// Fabric returns what is wrong with a subnet, worst first. plan may be nil, an
// earlier snapshot, or a topology as [snapshot.Load] gives it. s must be a true
// snapshot, and so have a Local port.
func Fabric(s, plan *snapshot.Snapshot) []Finding {
	c := &checker{Snapshot: s, routes: s.Routes(), explained: map[*topo.Port]bool{}, slow: map[*topo.Port]bool{}, dead: map[*topo.Port]bool{}}
	if s.State(s.Local) == ib.PortDown {
		c.report(Error, "link-down", []*topo.Port{s.Local},
			"The local port, %v, is %v, so nothing else can be checked. Check its cable and the switch's power.", s.Local, s.Ports[s.Local].Info.PhysState)
		return c.findings
	}
	c.pastBadCable = c.nodesPastBadCables()
	if plan != nil {
		c.plan = compare(s, plan)
	}
	for _, rule := range []func(){
		c.duplicateGUIDs, c.deadCables, c.silentNodes, c.flappingLinks, c.managers, c.inactiveLinks, c.lids, c.slowLinks, c.cabling,
		c.partitions, c.routing, c.droppedSL, c.linkErrors, c.saturatedCounters, c.congestion, c.unreadCounters,
		c.firmware, c.rails, c.lostLinks, c.descriptions, c.omissions, c.administrator,
	} {
		rule()
	}
	Sort(c.findings)
	return c.findings
}

// omissions keeps a snapshot from passing on what it does not hold, as one that was
// read with LinksOnly or edited by hand would.
func (c *checker) omissions() {
	failed := map[*topo.Node]bool{}
	for _, flaw := range c.flawsOf(topo.Unread) {
		failed[flaw.Port.Node] = true
	}
	uncounted := map[*topo.Node]bool{}
	for _, at := range c.Counted() {
		if p := c.Ports[at]; p.Counters == nil || p.Earlier == nil {
			uncounted[at.Node] = true
		}
	}
	lacking := c.wholeNodes(func(n *topo.Node) bool {
		return uncounted[n] || n.Type == ib.Switch && c.Nodes[n].Forwarding == nil && !failed[n]
	})
	if lacking != nil {
		c.report(Error, "unread", lacking, "The snapshot lacks the counters or the forwarding table of %s. Take a whole one.", list(lacking, name))
	}
}

func (c *checker) hasError() bool {
	return slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Severity == Error })
}

// report adds a finding, and returns it until the next is added.
func (c *checker) report(severity Severity, check string, at []*topo.Port, format string, args ...any) *Finding {
	f := Finding{Check: check, Severity: severity, Message: fmt.Sprintf(format, args...), Ports: make([]Port, 0, len(at))}
	listed := make(map[*topo.Port]bool, len(at))
	for _, p := range at {
		if !listed[p] {
			listed[p], f.Ports = true, append(f.Ports, portOf(p))
		}
	}
	c.findings = append(c.findings, f)
	return &c.findings[len(c.findings)-1]
}

func (c *checker) explain(ports ...*topo.Port) {
	for _, p := range ends(ports...) {
		c.explained[p] = true
	}
}

// ends returns each port, followed by its peer if it has one.
func ends(ports ...*topo.Port) (both []*topo.Port) {
	for _, p := range ports {
		both = append(both, p)
		if p.Peer != nil {
			both = append(both, p.Peer)
		}
	}
	return both
}

// link names a cable by both its ends, as far as they are known.
func link(p *topo.Port) string {
	if p.Peer == nil {
		return p.String()
	}
	return fmt.Sprintf("%v <-> %v", p, p.Peer)
}

func name(p *topo.Port) string     { return portOf(p).String() }
func nodeName(p *topo.Port) string { return p.Node.String() }

// list names the first few of some things. A finding's Ports has them all.
func list[T any](things []T, describe func(T) string) string {
	const most = 4
	var names []string
	for _, thing := range things[:min(len(things), most)] {
		names = append(names, describe(thing))
	}
	if len(things) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(things)-most)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// groupBy splits things by a key, and keeps their order.
func groupBy[T any, K comparable](things []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, thing := range things {
		k := key(thing)
		if _, known := index[k]; !known {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], thing)
	}
	return groups
}

// largest returns the first of the longest groups.
func largest[T any](groups [][]T) []T {
	return slices.MaxFunc(groups, func(a, b []T) int { return len(a) - len(b) })
}

// unions joins things that share a cause into sets.
type unions[T comparable] map[T]T

// find returns the one that stands for x's set.
func (u unions[T]) find(x T) T {
	for {
		parent, joined := u[x]
		if !joined {
			return x
		}
		if grandparent, joined := u[parent]; joined {
			u[x] = grandparent
		}
		x = parent
	}
}

func (u unions[T]) join(a, b T) {
	if a, b := u.find(a), u.find(b); a != b {
		u[a] = b
	}
}
