package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// adapter is a port that takes part in the test.
type adapter struct {
	portFacts
	*part
	member *member
	index  int // in its member's survey
	number int // in the roster
	rail   *rail
	// network is the same for adapters that may reach each other.
	network string

	// These are set on the simulator.
	simulated *sim.Host
	planned   *topo.Port
}

// rail is adapters that send to each other, one on each host.
type rail struct {
	name     string
	adapters []*adapter
}

// enrol asks each rank for its ports, and sorts those into rails.
func (l *leader) enrol(ctx context.Context) error {
	surveys := make([]answer, len(l.members))
	err := l.ask(ctx, l.members, func(*member) *order { return &order{Survey: true} }, func(m *member, a answer) { surveys[m.number] = a })
	if err != nil {
		return err
	}
	for i, m := range l.members {
		if m.host = surveys[i].Host; surveys[i].Refusal != "" {
			return fmt.Errorf("%s: %s", m.host, surveys[i].Refusal)
		}
	}
	l.deal(surveys)
	l.nameAbsent()
	l.dropSpares()
	l.nameAdapters()
	l.layRails()
	return nil
}

// deal gives each port to one of the ranks on its host, and a like number to each.
func (l *leader) deal(surveys []answer) {
	type place struct {
		host string
		portName
	}
	var subnets map[*topo.Port]int
	if l.env.Simulated() {
		subnets = l.env.Fabric.Topology().Subnets()
	}
	dealt, held := map[place]*adapter{}, map[*member]int{}
	for _, m := range l.members {
		for i, facts := range surveys[m.number].Ports {
			a := dealt[place{m.host, facts.portName}]
			switch {
			case a == nil:
				a = &adapter{network: facts.Layer.String()}
				dealt[place{m.host, facts.portName}], l.adapters = a, append(l.adapters, a)
			case held[a.member] > held[m]+1:
				held[a.member]--
			default:
				continue
			}
			a.portFacts, a.member, a.index = facts, m, i
			if held[m]++; subnets != nil {
				a.findSimulated(l.simulated[m.number])
				a.network = fmt.Sprint(subnets[a.planned])
			}
		}
	}
}

func (a *adapter) findSimulated(h *sim.Host) {
	for _, candidate := range h.Adapters() {
		if candidate.Device() == a.Device {
			a.simulated, a.planned = candidate, candidate.Node().Port(a.Number)
		}
	}
}

// nameAbsent finds the hosts of the ranks that did not answer.
func (l *leader) nameAbsent() {
	if l.job == nil {
		return
	}
	known := map[int]string{}
	for _, m := range l.members {
		if m.host != "" {
			known[m.number] = m.host
		}
	}
	hosts := l.job.HostsOfRanks(known)
	for _, m := range l.members {
		if m.host == "" && hosts != nil {
			m.host = hosts[m.number]
		}
		m.host = cmp.Or(m.host, fmt.Sprint("rank ", m.number))
	}
}

// dropSpares leaves out the ports that are down by design: their host has one that
// works, and on most hosts the port of that name is down too.
func (l *leader) dropSpares() {
	lead, served := map[portName]int{}, map[string]bool{}
	for _, a := range l.adapters {
		if a.Trouble == "" {
			lead[a.portName]++
			served[a.member.host] = true
		} else {
			lead[a.portName]--
		}
	}
	l.adapters = slices.DeleteFunc(l.adapters, func(a *adapter) bool {
		return a.Spare && a.Trouble != "" && served[a.member.host] && lead[a.portName] < 0
	})
}

func (l *leader) nameAdapters() {
	l.hosts = map[string][]*adapter{}
	for i, a := range l.adapters {
		a.number, l.hosts[a.member.host] = i, append(l.hosts[a.member.host], a)
	}
	for _, a := range l.adapters {
		a.part = &part{name: a.member.host, host: a.member.host, fault: a.Trouble}
		if siblings := l.hosts[a.host]; len(siblings) > 1 || a.Several {
			a.name += " " + a.label(siblings)
		}
	}
}

// label is the adapter's device, with the port's number if the others need that.
func (a *adapter) label(others []*adapter) string {
	if slices.ContainsFunc(others, func(b *adapter) bool { return b.Device == a.Device && b.Number != a.Number }) {
		return a.String()
	}
	return a.Device
}

// layRails puts the ports of one name on one rail. Hosts may name their adapters
// differently, so names that no host has both of share a rail. A host that is alone
// sends between its own adapters.
func (l *leader) layRails() {
	type kind struct {
		network string
		portName
	}
	var groups [][]*adapter
	numbers := map[kind]int{}
	for _, a := range l.adapters {
		if _, known := numbers[kind{a.network, a.portName}]; !known {
			numbers[kind{a.network, a.portName}], groups = len(groups), append(groups, nil)
		}
		n := numbers[kind{a.network, a.portName}]
		groups[n] = append(groups[n], a)
	}
	visits := map[*rail]map[string]bool{}
	for _, group := range groups {
		at := slices.IndexFunc(l.rails, func(r *rail) bool {
			return r.adapters[0].network == group[0].network &&
				(len(l.hosts) == 1 || !slices.ContainsFunc(group, func(a *adapter) bool { return visits[r][a.host] }))
		})
		if at < 0 {
			at, l.rails = len(l.rails), append(l.rails, &rail{})
			visits[l.rails[at]] = map[string]bool{}
		}
		r := l.rails[at]
		r.name = strings.TrimPrefix(r.name+", "+group[0].label(l.hosts[group[0].host]), ", ")
		for _, a := range group {
			a.rail, r.adapters, visits[r][a.host] = r, append(r.adapters, a), true
		}
	}
	l.rails = slices.DeleteFunc(l.rails, func(r *rail) bool {
		slices.SortFunc(r.adapters, func(a, b *adapter) int { return a.number - b.number })
		if lone := r.adapters[0]; len(r.adapters) == 1 && lone.Trouble == "" && len(l.hosts) > 1 {
			l.env.Warnf("%s is not tested, since no other host has an adapter on its rail", lone.name)
		}
		return len(r.adapters) == 1
	})
	for _, r := range l.rails {
		if lacking := len(l.hosts) - len(visits[r]); lacking > 0 && lacking < len(visits[r]) && !l.env.Simulated() {
			l.env.Warnf("%d of %d hosts have no %s; to make that a fault, name the devices with -d", lacking, len(l.hosts), r.name)
		}
	}
}
