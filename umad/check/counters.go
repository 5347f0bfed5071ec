package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// allowedBitErrorRate is what the specification demands of a link.
const allowedBitErrorRate = 1e-12

const (
	badCable      = "Clean and reseat the cable, and replace it if that does not help."
	clearCounters = "clear the counters with doorbell counters --errors --reset" // --all would miss a port without a link
)

// symptoms says what it means if a counter grows, with causes before their effects.
var symptoms = []struct {
	counter  inspect.Counter
	severity Severity
	cure     string
}{
	{inspect.LinkErrorRecovery, Error, badCable},
	{inspect.LocalLinkIntegrityErrors, Error, badCable},
	{inspect.RcvErrors, Error, badCable},
	{inspect.ExcessiveBufferOverruns, Error, "Check that both ends agree on the number of VLs; if they do, replace the cable."},
	{inspect.SymbolErrors, Warning, badCable},
	{inspect.XmitDiscards, Warning, "The port drops packets that wait too long or exceed its MTU; look for a stalled receiver behind it."},
	{inspect.XmitConstraintErrors, Warning, "A program uses a P_Key that the port lacks; check partitions.conf."},
	{inspect.RcvConstraintErrors, Warning, "A program uses a P_Key that the port lacks; check partitions.conf."},
}

// cables returns one end of each link, and each counted port that has none.
func (c *checker) cables() (ports []*topo.Port) {
	seen := map[*topo.Port]bool{}
	for _, at := range c.Counted() {
		if !seen[at.Peer] {
			ports, seen[at] = append(ports, at), true
		}
	}
	return ports
}

// symbolErrorsAllowed returns how many errors a sound link may have in that time.
func symbolErrorsAllowed(gbps float64, d time.Duration) float64 {
	return allowedBitErrorRate * gbps * 1e9 * d.Seconds()
}

func (c *checker) damagesPackets(at *topo.Port) bool {
	return c.moved(at, inspect.RcvErrors)|c.moved(at.Peer, inspect.RcvErrors) != 0
}

// nodesPastBadCables marks each node to which a shortest way from the local port
// crosses a link that damages packets.
func (c *checker) nodesPastBadCables() map[*topo.Node]bool {
	past, hops := map[*topo.Node]bool{}, map[*topo.Node]int{c.Local.Node: 1}
	for queue := []*topo.Node{c.Local.Node}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		for p := range n.Linked() {
			next := p.Peer.Node
			if hops[next] == 0 {
				hops[next], queue = hops[n]+1, append(queue, next)
			}
			if hops[next] > hops[n] && (past[n] || c.damagesPackets(p)) {
				past[next] = true
			}
		}
	}
	return past
}

// linkErrors judges by rate. A total may be years old.
func (c *checker) linkErrors() {
	for _, at := range c.cables() {
		if (!c.explained[at] || c.damagesPackets(at) && !c.flapped(at) && !c.dead[at]) && !c.errorsGrow(at, c.recent, "during the check") && c.plan != nil {
			c.errorsGrow(at, c.sincePlan, "since the plan was saved")
		}
	}
	var harmless []*topo.Port
	for at, p := range c.All() {
		moved, _ := p.Moved()
		v := &moved.Values
		if v[inspect.RcvRemotePhysicalErrors].N|v[inspect.RcvSwitchRelayErrors].N|v[inspect.VL15Dropped].N|v[inspect.QP1Dropped].N != 0 {
			harmless = append(harmless, at)
		}
	}
	if harmless != nil {
		c.report(Info, "dropped-packets", harmless, "Packets that were damaged elsewhere, had no route or came in a burst of management were dropped at %s. doorbell counters --errors shows the counts.", list(harmless, name))
	}
}

func (c *checker) recent(at *topo.Port) (inspect.Reading, time.Duration) {
	if p := c.Ports[at]; p != nil {
		return p.Moved()
	}
	return inspect.Reading{}, 0
}

// sincePlan gives the symbol errors since an earlier snapshot. A second is too short
// to measure their rate, while the other counters also move when a host restarts.
func (c *checker) sincePlan(at *topo.Port) (symbols inspect.Reading, _ time.Duration) {
	now, then := c.Ports[at], c.plan.Ports[c.plan.planned(at)]
	if now == nil || then == nil {
		return symbols, 0
	}
	moved, d := (&snapshot.Port{Counters: now.Counters, Earlier: then.Counters}).Moved()
	if moved.Values[inspect.LinkDowned].N == 0 { // training makes errors of its own
		symbols.Values[inspect.SymbolErrors] = moved.Values[inspect.SymbolErrors]
	}
	return symbols, d
}

// errorsGrow reports the errors of both ends of a link as one finding.
func (c *checker) errorsGrow(at *topo.Port, measure func(*topo.Port) (inspect.Reading, time.Duration), when string) bool {
	// So many errors beyond the allowance are no accident of a short interval.
	const beyondChance = 10
	var counts []string
	severity, cure := Warning, ""
	for _, end := range ends(at) {
		moved, d := measure(end)
		for _, s := range symptoms {
			n := moved.Values[s.counter].N
			excess := float64(n)
			if s.counter == inspect.SymbolErrors {
				excess -= symbolErrorsAllowed(rateOf(end).Gbps(), d)
			}
			if d == 0 || excess <= 0 {
				continue
			}
			counts = append(counts, fmt.Sprintf("%v rose by %d in %v at %v", s.counter, n, d.Round(time.Millisecond), end))
			if cure == "" || s.cure == badCable {
				cure = s.cure
			}
			if s.severity == Error || s.counter == inspect.SymbolErrors && excess >= beyondChance {
				severity = Error
			}
		}
	}
	if counts != nil {
		c.report(severity, "link-errors", ends(at), "The link %s had errors %s: %s. %s", link(at), when, strings.Join(counts, "; "), cure)
	}
	return counts != nil
}

// saturatedCounters gives one finding, since one reset cures all.
func (c *checker) saturatedCounters() {
	var stuck []*topo.Port
	names := map[*topo.Port][]string{}
	for at, p := range c.All() {
		for counter := range inspect.Counters() {
			// One that reached its maximum during the check has shown its rate.
			if p.Counters != nil && p.Counters.Values[counter].Saturated && (counter.IsError() || counter == inspect.XmitWait) && c.moved(at, counter) == 0 {
				names[at] = append(names[at], counter.String())
			}
		}
		if names[at] != nil {
			stuck = append(stuck, at)
		}
	}
	if stuck != nil {
		c.report(Warning, "saturated-counter", ends(stuck...), "A counter at its maximum hides new errors: %s. To see them, "+clearCounters+", and check again.",
			list(stuck, func(p *topo.Port) string { return strings.Join(names[p], " and ") + " of " + name(p) }))
	}
}

// waiting returns the share of the time in which a port had data and could not send.
func (c *checker) waiting(at *topo.Port) float64 {
	moved, d := c.recent(at)
	if d == 0 {
		return 0
	}
	return min(float64(moved.Values[inspect.XmitWait].N)*c.Ports[at].Tick/float64(d.Nanoseconds()), 1)
}

// congestion follows the waiting downstream. A switch that waits makes those before
// it wait, so only the node at the end is reported.
func (c *checker) congestion() {
	const tooLong = 0.1
	var blocked []*topo.Port
	waits := map[*topo.Node]bool{}
	for at := range c.All() {
		if at.Peer != nil && !c.explained[at] && c.waiting(at) > tooLong {
			blocked, waits[at.Node] = append(blocked, at), at.Addressed() != at // an adapter passes nothing on
		}
	}
	last := slices.DeleteFunc(slices.Clone(blocked), func(at *topo.Port) bool { return waits[at.Peer.Node] })
	if len(last) == 0 && blocked != nil {
		c.report(Warning, "congestion", ends(blocked...), "Switches wait for each other in a circle, at %s. Look for a credit loop, or for a fabric that is too thin for its load.", list(blocked, link))
	}
	for _, group := range groupBy(last, func(at *topo.Port) *topo.Node { return at.Peer.Node }) {
		at, cure := ends(group...), "Check that host's PCIe link and load."
		if out := c.busiestExit(group[0].Peer.Node); out != nil {
			if c.slow[out] {
				continue
			}
			at, cure = append(at, out, out.Peer), fmt.Sprintf("Its busiest way out is %s; spread the traffic that goes there.", link(out))
		}
		c.report(Warning, "congestion", at, "%v receives more than it can take: %s. %s", group[0].Peer.Node, list(group, func(p *topo.Port) string {
			return fmt.Sprintf("%v waits %.0f%% of the time for %v", p, 100*c.waiting(p), p.Peer)
		}), cure)
	}
}

// busiestExit returns the port of a switch whose link is the fullest, or nil for an adapter.
func (c *checker) busiestExit(n *topo.Node) (busiest *topo.Port) {
	load := func(p *topo.Port) float64 { return float64(c.moved(p, inspect.XmitData)) / rateOf(p).Gbps() }
	for p := range n.Linked() {
		if p != p.Addressed() && (busiest == nil || load(p) > load(busiest)) {
			busiest = p
		}
	}
	return busiest
}

// unreadCounters keeps a node that could not be measured from passing as clean.
func (c *checker) unreadCounters() {
	var unread, cutOff []*topo.Port
	var reason error
	broken := c.hasError()
	seen := map[*topo.Node]bool{}
	for at, p := range c.All() {
		if p.Counters == nil || p.Earlier == nil || c.measured(at) || seen[at.Node] || c.explained[at.Addressed()] {
			continue
		}
		seen[at.Node] = true
		routed := c.routes.Trace(c.Local, at) == snapshot.Reached && c.routes.Trace(at, c.Local) == snapshot.Reached
		if c.unsettled || c.confused || c.explained[c.Local] || c.pastBadCable[at.Node] || broken && (!routed || len(c.dead) > 0) {
			cutOff = append(cutOff, &at.Node.Ports[0])
			continue
		}
		if unread == nil {
			reason = cmp.Or(p.Earlier.Err, p.Counters.Err)
		}
		unread = append(unread, &at.Node.Ports[0])
	}
	if unread != nil {
		c.report(Warning, "unread-counters", unread, "The counters of %s could not be read (%v). Check that this port is a full member of the default partition, and then restart the node.", list(unread, name), reason)
	}
	if cutOff != nil {
		c.report(Info, "unread-counters", cutOff, "Because of the errors above, the counters of %s could not be read. Check again when those are mended.", list(cutOff, name))
	}
}
