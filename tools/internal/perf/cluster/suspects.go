package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// suspect is a host, an adapter, a cable or a switch that explains slow or failed flows.
type suspect struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`

	parts []*part
	flows []int // the places in the pattern of the slow or failed flows that meet it
}

// mostPaths is how many flows are listed that no one part explains.
const mostPaths = 5

// suspects returns the verdict. What explains most comes first.
func (q *inquiry) suspects() []suspect {
	for _, a := range q.adapters {
		a.fault = cmp.Or(a.member.lost, a.fault)
	}
	crossings, spoilt := q.tally()
	inferred, unexplained := q.infer()
	switches, cables := q.brokenSwitches(q.brokenCables(crossings))
	var all []suspect
	for _, a := range q.adapters {
		if a.fault != "" {
			all = append(all, suspect{Name: a.name, Reason: a.fault, parts: []*part{a.part}})
		}
	}
	all = slices.Concat(all, cables, inferred)
	for _, f := range q.flows {
		if f.stalled && len(all)+len(switches) == 0 { // any other fault may have held it up
			unexplained = append(unexplained, f)
		}
	}
	fitful, unexplained := q.fitful(unexplained)
	all = q.byHost(append(all, fitful...))
	for i := range all {
		all[i].addFlows(crossings, spoilt)
	}
	slices.SortStableFunc(all, func(a, b suspect) int { return len(b.flows) - len(a.flows) })
	return slices.Concat(q.absentees(), switches, all, q.paths(unexplained))
}

// tally counts the flows of the pattern that meet each part, and lists those that were slow or failed.
func (q *inquiry) tally() (crossings map[*part]int, spoilt map[*part][]int) {
	crossings, spoilt = map[*part]int{}, map[*part][]int{}
	for i, f := range q.flows {
		bad := f.failure != "" || q.slow(f)
		for _, p := range partsOf(q.touched(f)) {
			if crossings[p]++; bad {
				spoilt[p] = append(spoilt[p], i)
			}
		}
	}
	return crossings, spoilt
}

func partsOf(lanes []lane) (parts []*part) {
	for _, l := range lanes {
		if !slices.Contains(parts, l.part) {
			parts = append(parts, l.part)
		}
	}
	return parts
}

func (s *suspect) addFlows(crossings map[*part]int, spoilt map[*part][]int) {
	total := 0
	for _, p := range s.parts {
		s.flows, total = append(s.flows, spoilt[p]...), total+crossings[p]
	}
	if p := s.parts[0]; len(s.parts) == 1 && p.host != "" && p.ends[1] != nil {
		s.Reason += "; its cable goes to " + portText(p.ends[1])
	}
	if s.flows != nil {
		s.Reason += fmt.Sprintf("; slow or failed flows: %d of %d", len(s.flows), total)
	}
}

// absentees returns the hosts that no adapter speaks for.
func (q *inquiry) absentees() (hosts []suspect) {
	equipped, named := map[*member]bool{}, map[string]bool{}
	for _, a := range q.adapters {
		equipped[a.member] = true
	}
	for _, m := range q.members {
		reason := m.lost
		if q.hosts[m.host] == nil && q.job != nil {
			reason = cmp.Or(reason, "it has no RDMA device")
		}
		if reason != "" && !equipped[m] && !named[m.host] {
			named[m.host], hosts = true, append(hosts, suspect{Name: m.host, Reason: reason})
		}
	}
	return hosts
}

// brokenCables returns the cables that are down or run slow. In a part of a
// cluster, only those count that its flows took or could have taken.
func (q *inquiry) brokenCables(crossings map[*part]int) (cables []*part) {
	visited := map[ib.GUID]bool{}
	for _, c := range q.between {
		if crossings[c] > 0 && c.ends[1] != nil {
			visited[c.ends[0].Node.GUID], visited[c.ends[1].Node.GUID] = true, true
		}
	}
	for _, c := range q.between {
		if c.fault == "" {
			continue
		}
		a, b := c.ends[0].Node, cmp.Or(c.ends[1], c.ends[0]).Node
		inner := a.Type != ib.CA && b.Type != ib.CA
		if crossings[c] > 0 || inner && (q.whole || c.down && (visited[a.GUID] || visited[b.GUID])) {
			cables = append(cables, c)
		}
	}
	return cables
}

// brokenSwitches names a switch in place of its cables, if all that lead to other switches are down.
func (q *inquiry) brokenSwitches(cables []*part) (switches, rest []suspect) {
	named := map[*part]bool{}
	for _, c := range cables {
		for _, end := range c.ends {
			if end == nil || named[c] || q.planned[idOf(end)] == nil {
				continue
			}
			node := q.planned[idOf(end)].Node
			var trunks []*part
			for p := range node.Linked() {
				if p.Peer.Node.Type != ib.CA {
					trunks = append(trunks, q.cable(p))
				}
			}
			if len(trunks) > 1 && !slices.ContainsFunc(trunks, func(c *part) bool { return !c.down }) {
				switches = append(switches, suspect{Name: node.Name(), Reason: fmt.Sprintf("none of its %d links to other switches is up", len(trunks))})
				for _, trunk := range trunks {
					named[trunk] = true
				}
			}
		}
	}
	for _, c := range cables {
		if !named[c] {
			rest = append(rest, suspect{Name: c.name, Reason: c.fault, parts: []*part{c}})
		}
	}
	return switches, rest
}

// infer takes the part that can explain most of the bad flows, and so on until none is left.
func (q *inquiry) infer() (found []suspect, unexplained []*flow) {
	var candidates []*part
	explains := map[*part][]*flow{}
	bad := slices.DeleteFunc(slices.Clone(q.bad), q.accountedFor)
	for _, f := range bad {
		open := partsOf(q.open(f))
		if open == nil {
			unexplained = append(unexplained, f)
		}
		for _, p := range open {
			if explains[p] == nil {
				candidates = append(candidates, p)
			}
			explains[p] = append(explains[p], f)
		}
	}
	// One part that fails now and then is likelier than several that always do.
	if !slices.ContainsFunc(candidates, func(p *part) bool { return len(explains[p]) == len(bad) }) && len(q.common(bad)) > 0 {
		return nil, bad
	}
	for len(candidates) > 0 {
		best := slices.MaxFunc(candidates, func(a, b *part) int {
			return cmp.Or(len(explains[a])-len(explains[b]), q.waysCleared(b)-q.waysCleared(a))
		})
		flows, explained := explains[best], map[*flow]bool{}
		for _, f := range flows {
			explained[f] = true
		}
		alike := slices.DeleteFunc(slices.Clone(candidates), func(p *part) bool {
			return !slices.Equal(explains[p], flows) || q.waysCleared(p) != q.waysCleared(best)
		})
		if at := slices.IndexFunc(alike, func(p *part) bool { return p.noRoute }); at >= 0 { // its table tells it from the rest
			best, alike = alike[at], alike[at:at+1]
		}
		if q.unfinished && len(flows) < 3 { // too few to blame a part that was never tried again
			unexplained = append(unexplained, flows...)
		} else {
			found = append(found, q.accuse(alike, "through it", flows)...)
			unexplained = slices.DeleteFunc(unexplained, func(f *flow) bool { return slices.Contains(partsOf(q.touched(f)), best) })
		}
		candidates = slices.DeleteFunc(candidates, func(p *part) bool {
			explains[p] = slices.DeleteFunc(slices.Clone(explains[p]), func(f *flow) bool { return explained[f] })
			return len(explains[p]) == 0
		})
	}
	return found, unexplained
}

// fitful looks for a part that fails now and then, and so is cleared by the flows that it lets through.
func (q *inquiry) fitful(flows []*flow) (found []suspect, unexplained []*flow) {
	const mostAlike = 3
	if common := q.common(flows); len(common) > 0 && len(common) <= mostAlike {
		return q.accuse(common, "through it sometimes", flows), nil
	}
	return nil, flows
}

func (q *inquiry) waysCleared(p *part) int {
	return min(q.cleared[lane{p, true}], 1) + min(q.cleared[lane{p, false}], 1)
}

// common returns the parts that all these flows meet.
func (q *inquiry) common(flows []*flow) (parts []*part) {
	for i, f := range flows {
		met := partsOf(q.touched(f))
		if i == 0 {
			parts = met
		}
		parts = slices.DeleteFunc(parts, func(p *part) bool { return !slices.Contains(met, p) })
	}
	return parts
}

// accuse names parts that the flows cannot tell apart.
func (q *inquiry) accuse(alike []*part, where string, flows []*flow) (found []suspect) {
	symptom := q.symptom(slices.MinFunc(flows, func(a, b *flow) int { return cmp.Compare(a.gbps, b.gbps) }), where)
	for _, p := range alike {
		s := suspect{Name: p.name, Reason: symptom, parts: []*part{p}}
		if p.noRoute {
			s.Reason = "its forwarding table lacks a route, and " + symptom
		}
		var others []string
		for _, other := range alike {
			if other != p {
				others = append(others, other.name)
			}
		}
		if others != nil {
			s.Reason += "; no flow tells it from " + strings.Join(others, " or ")
		}
		found = append(found, s)
	}
	return found
}

func (q *inquiry) symptom(f *flow, where string) string {
	if f.failure != "" {
		return fmt.Sprintf("a flow %s fails (%s)", where, f.failure)
	}
	if f.stalled {
		return fmt.Sprintf("a flow %s takes %v, as when packets are lost", where, f.elapsed.Round(time.Millisecond))
	}
	return fmt.Sprintf("a flow %s reaches %.3g Gb/s even alone, where %.3g is usual", where, f.gbps, q.usual(f))
}

// paths names the flows that went wrong although every known part of their paths has carried another well.
func (q *inquiry) paths(flows []*flow) (found []suspect) {
	for _, f := range flows {
		name := fmt.Sprintf("path from %s to %s", f.from.name, f.to.name)
		if len(found) < mostPaths && !slices.ContainsFunc(found, func(s suspect) bool { return s.Name == name }) {
			reason := fmt.Sprintf("%s; no known part explains %s", q.symptom(f, "on it"), cli.Counted(len(flows), "such flow"))
			found = append(found, suspect{Name: name, Reason: reason})
		}
	}
	return found
}

// byHost names a host in place of its adapters, if it has several and all are suspects.
func (q *inquiry) byHost(all []suspect) (merged []suspect) {
	accused := map[string][]*part{}
	for _, s := range all {
		accused[s.parts[0].host] = append(accused[s.parts[0].host], s.parts[0])
	}
	for _, s := range all {
		host := s.parts[0].host
		switch n := len(q.hosts[host]); {
		case n < 2 || len(accused[host]) < n:
			merged = append(merged, s)
		case s.parts[0] == accused[host][0]:
			reason := fmt.Sprintf("all its %d adapters are at fault; for %s, %s", n, strings.TrimPrefix(s.Name, host+" "), s.Reason)
			merged = append(merged, suspect{Name: host, Reason: reason, parts: accused[host]})
		}
	}
	return merged
}
