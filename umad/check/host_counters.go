package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
)

// verdict is how bad a symptom is, and what to do about it.
type verdict struct {
	severity Severity
	cure     string
}

var troubleVerdicts = map[hoststate.Trouble]verdict{
	hoststate.LinkLost:    {Error, "The link went down. " + badCable},
	hoststate.Damage:      {Error, "Packets arrive damaged. " + badCable},
	hoststate.GaveUp:      {Error, "Connections fail because a peer does not answer; check the peer, the route and the MTU of each switch."},
	hoststate.Loss:        {Warning, "Packets are lost and sent again; look for a bad link on the way, and on RoCE check that hosts and switches agree on flow control."},
	hoststate.NoBuffer:    {Warning, "A program posts its receives too late; have it post more, or earlier."},
	hoststate.BadRequests: {Warning, "A program uses a wrong key, address or length; read its log."},
}

// errorRates gives one finding for each port, with the cure of the first cause.
func (c *hostChecker) errorRates() {
	var stuck []hostPort
	for _, p := range c.ports {
		moved, d := p.Moved()
		if p.blamed || p.Latest.State < p.Earlier.State && !p.isActive() { // which has its own finding
			continue
		}
		var (
			counts   []string
			verdicts []verdict
		)
		note := func(name string, n uint64, v verdict) {
			counts, verdicts = append(counts, fmt.Sprintf("%s rose by %d", name, n)), append(verdicts, v)
		}
		if !p.measured {
			standardErrors(&moved, d, note)
		}
		// Packets that a broken fabric loses are that fault's symptom.
		if counts != nil || !slices.ContainsFunc(c.fabric, func(f Finding) bool { return f.Severity == Error }) {
			driverErrors(&moved, note)
		}
		if counts != nil {
			severity := Warning
			if slices.ContainsFunc(verdicts, func(v verdict) bool { return v.severity == Error }) {
				severity = Error
			}
			c.report(severity, "host-errors", []hostPort{p}, "%v had errors in the %v of the check: %s. %s", p, d.Round(time.Millisecond), strings.Join(counts, ", "), verdicts[0].cure)
		} else if !p.measured && p.isActive() && stuckCounters(p) != "" {
			stuck = append(stuck, p)
		}
	}
	if stuck != nil {
		c.report(Warning, "saturated-counter", stuck, "a counter at its maximum hides new errors: %s. Clear it with doorbell counters --reset, or on RoCE by reloading the driver.",
			list(stuck, func(p hostPort) string { return stuckCounters(p) + " of " + p.String() }))
	}
}

func standardErrors(moved *hoststate.Sample, d time.Duration, note func(string, uint64, verdict)) {
	values := moved.Reading().Values
	if n := values[inspect.LinkDowned].N; n > 0 {
		note(inspect.LinkDowned.String(), n, troubleVerdicts[hoststate.LinkLost])
	}
	for _, s := range symptoms {
		allowed := 0.0
		if s.counter == inspect.SymbolErrors {
			allowed = symbolErrorsAllowed(moved.Gbps, d)
		}
		if n := values[s.counter].N; n > 0 && float64(n) > allowed {
			note(s.counter.String(), n, verdict{s.severity, s.cure})
		}
	}
}

func driverErrors(moved *hoststate.Sample, note func(string, uint64, verdict)) {
	names := slices.Sorted(maps.Keys(moved.Driver))
	slices.SortStableFunc(names, func(a, b string) int { return int(hoststate.TroubleOf(a)) - int(hoststate.TroubleOf(b)) })
	for _, name := range names {
		if v, known := troubleVerdicts[hoststate.TroubleOf(name)]; known && moved.Driver[name] > 0 {
			note(name, moved.Driver[name], v)
		}
	}
}

func stuckCounters(p hostPort) string {
	var names []string
	for counter, value := range p.Latest.Reading().Values {
		if value.Saturated && inspect.Counter(counter).IsError() {
			names = append(names, inspect.Counter(counter).String())
		}
	}
	return strings.Join(names, " and ")
}
