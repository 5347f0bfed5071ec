package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// site is a place at which routes break in one way. A destination is one too, so
// that a host which every table lacks is one cause, as is a switch that lacks every host.
type site struct {
	kind snapshot.BreakKind
	port *topo.Port
}

// breakage sums up the breaks at one site.
type breakage struct {
	first snapshot.Break
	paths int
}

func (c *checker) routing() {
	if c.confused {
		return
	}
	var sites []*breakage
	bySite, causes := map[site]*breakage{}, unions[site]{}
	waits := c.routes.Walk(func(b snapshot.Break) {
		if b.Kind == snapshot.UnreadTable || c.explained[b.To] || b.Kind == snapshot.DeadPort && c.explained[b.At[0]] {
			return
		}
		here := site{b.Kind, b.At[0]}
		if bySite[here] == nil {
			bySite[here] = &breakage{first: b}
			sites = append(sites, bySite[here])
		}
		bySite[here].paths += b.Sources
		causes.join(site{b.Kind, b.To}, here)
		for _, p := range b.At {
			causes.join(site{b.Kind, p}, here)
		}
		if b.Kind == snapshot.DeadPort { // whatever died, the cause is that nobody has routed around it
			causes.join(site{kind: b.Kind}, here)
		}
	})

	first := len(c.findings)
	for _, cause := range groupBy(sites, func(b *breakage) site { return causes.find(site{b.first.Kind, b.first.At[0]}) }) {
		c.brokenRoutes(cause)
	}
	c.creditLoop(waits)
	if sites == nil { // broken tables are uneven too
		c.balance()
	}
	for i := first; c.unsettled && i < len(c.findings); i++ {
		c.findings[i].Severity = Info
		c.findings[i].Message += " The tables may have been changing, so mend the flapping link first and check again."
	}
}

const sweepAgain = "Have the subnet manager sweep (kill -HUP for opensm), and read its log."

func (c *checker) brokenRoutes(cause []*breakage) {
	var at []*topo.Port
	paths, b := 0, cause[0].first
	for _, each := range cause {
		at, paths = append(at, each.first.At...), paths+each.paths
	}
	lost := fmt.Sprintf("That breaks %s between hosts.", count(paths, "path"))
	to := fmt.Sprintf("LID %d of %v", b.LID, b.To)
	switch b.Kind {
	case snapshot.NoRoute:
		c.report(Error, "unreachable", append(at, b.To), "The table of %s has no route to %s. %s %s", list(at, name), to, lost, sweepAgain)
	case snapshot.DeadPort:
		c.report(Error, "unreachable", ends(at...), "Routes lead to %s, with no active link; one is that to %s. %s %s", list(at, link), to, lost, sweepAgain)
		c.explain(at...)
	case snapshot.WrongHost:
		c.report(Error, "unreachable", append(ends(at...), b.To), "%v sends %s to the wrong host, %v. %s %s", b.At[0], to, b.At[0].Peer, lost, sweepAgain)
	default:
		c.report(Error, "routing-loop", append(at, b.To), "The route to %s runs in a loop: %s. %s %s", to, circle(b.At, name), lost, sweepAgain)
	}
}

// circle writes out all the steps of a cycle, and the first again.
func circle[T any](steps []T, describe func(T) string) string {
	var text strings.Builder
	for _, step := range steps {
		text.WriteString(describe(step) + " -> ")
	}
	return text.String() + describe(steps[0])
}

func (c *checker) creditLoop(waits snapshot.Waits) {
	loop := c.routes.CreditLoop(waits)
	if loop == nil {
		return
	}
	var at []*topo.Port
	for _, lane := range loop {
		at = append(at, lane.Out)
	}
	c.report(Error, "credit-loop", ends(at...), "The routes form a credit loop, which can deadlock under load: %s. Use a routing engine that avoids them, such as updn or ftree, and give it the root switches.",
		circle(loop, func(l snapshot.Lane) string { return fmt.Sprintf("%v VL %d", l.Out, l.VL) }))
}

// balance gives one finding for all switches, since one engine routed them.
func (c *checker) balance() {
	var worst [2]snapshot.Uplink
	var at []*topo.Port
	switches := map[*topo.Node]bool{}
	byLoad := func(a, b snapshot.Uplink) int { return a.LIDs - b.LIDs }
	for _, group := range c.routes.EqualUplinks() {
		most, least := slices.MaxFunc(group, byLoad), slices.MinFunc(group, byLoad)
		const slack = 3 // a manager keeps old routes when hosts come and go, and among few LIDs that shows
		if most.LIDs <= 2*least.LIDs+slack {
			continue
		}
		if most.LIDs-least.LIDs > worst[0].LIDs-worst[1].LIDs {
			worst = [2]snapshot.Uplink{most, least}
		}
		at, switches[most.Port.Node] = append(at, most.Port, least.Port), true
	}
	if at != nil {
		c.report(Warning, "unbalanced-routes", ends(at...), "Equal uplinks carry unequal shares on %d of the switches: %s carries %d LIDs of hosts, and %s carries %d. Have the subnet manager route afresh, or use ftree.",
			len(switches), link(worst[0].Port), worst[0].LIDs, link(worst[1].Port), worst[1].LIDs)
	}
}

// droppedSL looks only at SL 0, which programs use by default. An operator may drop any other on purpose.
func (c *checker) droppedSL() {
	var dropping []*topo.Port
	for at, p := range c.All() {
		for _, table := range p.SLtoVL {
			if table.VLs[0] == ib.ManagementVL && p.Info.State == ib.PortActive {
				dropping = append(dropping, at)
				break
			}
		}
	}
	if dropping != nil {
		c.report(Warning, "dropped-sl", ends(dropping...), "SL 0 maps to VL 15, which drops its packets, on %s. Check qos_sl2vl in opensm.conf.", list(dropping, link))
	}
}
