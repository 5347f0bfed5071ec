package check

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type membership struct {
	port *topo.Port
	key  ib.PKey
}

func (c *checker) partitions() {
	var members []membership
	for at, p := range c.All() {
		if at.Node.Type == ib.Switch || p.PKeys == nil || p.Info.State != ib.PortActive || c.explained[at] || !c.keysAgree(at) {
			continue
		}
		for _, key := range p.PKeys {
			// The default partition's full member may be a manager on a switch.
			if key.Partition() != ib.DefaultPKey.Partition() {
				members = append(members, membership{at, key})
			}
		}
	}
	for _, partition := range groupBy(members, func(m membership) ib.PKey { return m.key.Partition() }) {
		if slices.ContainsFunc(partition, func(m membership) bool { return m.key.IsFull() }) {
			continue
		}
		var ports []*topo.Port
		for _, m := range partition {
			ports = append(ports, m.port)
		}
		c.report(Warning, "pkey", ports, "Partition %v has only limited members, which cannot talk to each other: %s. Make one a full member in partitions.conf.",
			partition[0].key, list(ports, name))
	}
}

func partitionsIn(keys []ib.PKey) map[ib.PKey]bool {
	set := make(map[ib.PKey]bool, len(keys))
	for _, key := range keys {
		set[key.Partition()] = true
	}
	return set
}

// keysAgree compares an adapter's keys with the manager's and its switch's, and reports it if they do not.
func (c *checker) keysAgree(at *topo.Port) bool {
	const cure = "Check partitions.conf, and have the subnet manager sweep."
	keys := c.Ports[at].PKeys
	if !partitionsIn(keys)[ib.DefaultPKey.Partition()] {
		c.report(Error, "pkey", ends(at), "%v is not in the default partition, so it cannot reach the SA; its keys are %v. %s", at, keys[:min(len(keys), 8)], cure)
		c.explain(at)
		return false
	}
	gate := c.Ports[at.Peer]
	if gate == nil || gate.PKeys == nil || at.Peer.Node.Type != ib.Switch {
		return true
	}
	allowed := partitionsIn(gate.PKeys)
	blocked := slices.DeleteFunc(slices.Clone(keys), func(key ib.PKey) bool { return allowed[key.Partition()] })
	if len(blocked) > 0 {
		c.report(Error, "pkey", ends(at), "%v has the P_Key %s, which %v enforces and lacks, so the switch drops those packets. %s", at, list(blocked, ib.PKey.String), at.Peer, cure)
		c.explain(at)
	}
	return len(blocked) == 0
}
