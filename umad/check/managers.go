package check

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (c *checker) managers() {
	var masters, standbys, hung []*topo.Port
	for at, p := range c.All() {
		switch {
		case p.Manager == nil:
			if at == at.Addressed() && p.Info.CapabilityMask&mad.IsSM != 0 && !c.explained[at] {
				hung = append(hung, at)
			}
		case p.Manager.State == mad.SMMaster:
			masters = append(masters, at)
		case p.Manager.State == mad.SMStandby:
			standbys = append(standbys, at)
		}
	}
	switch {
	case masters == nil:
		c.noMaster(slices.Concat(hung, standbys))
		return
	case len(masters) > 1:
		c.report(Error, "two-masters", masters, "%d subnet managers are master: on %s. They overwrite each other's LIDs and routes. Stop the stray one, or give all the same sm_key.",
			len(masters), list(masters, name))
	case standbys == nil:
		c.report(Info, "no-standby", masters, "The subnet manager on %s has no standby. A second one would take over if it failed.", name(masters[0]))
	default:
		c.priorities(masters[0], standbys)
	}
	if hung != nil {
		c.report(Warning, "hung-manager", hung, "The subnet manager on %s does not answer. Restart it, or stop it.", list(hung, name))
	}
}

// noMaster also accounts for the links that wait for one.
func (c *checker) noMaster(others []*topo.Port) {
	if c.masterIsHidden() {
		return
	}
	var waiting []*topo.Port
	for l := range c.Graph.Links() {
		if c.isInactive(l.A) || c.isInactive(l.B) {
			waiting = append(waiting, l.A)
		}
	}
	effect, cure := "nobody will route around a failure or activate a new link", "Start one, such as opensm."
	if waiting != nil {
		effect = "nobody activates " + count(len(waiting), "link")
	}
	if others != nil {
		cure = "Restart the one on " + list(others, name) + "."
	}
	c.report(Error, "no-manager", others, "No subnet manager is master, so %s. %s", effect, cure)
	c.explain(waiting...)
}

// masterIsHidden reports whether the master may be on a silent node, or behind one.
func (c *checker) masterIsHidden() bool {
	local := c.Ports[c.Local.Addressed()]
	if len(c.Flaws) == 0 || local != nil && local.Info.SMLID == 0 {
		return false
	}
	for at := range c.All() {
		if local != nil && at.LID == local.Info.SMLID {
			return c.explained[at]
		}
	}
	return true
}

// priorities applies OpenSM's order: the higher priority, and then the lower GUID.
func (c *checker) priorities(master *topo.Port, standbys []*topo.Port) {
	ruling := c.Ports[master].Manager
	for _, at := range standbys {
		if m := c.Ports[at].Manager; m.Priority > ruling.Priority || m.Priority == ruling.Priority && m.GUID < ruling.GUID {
			c.report(Warning, "manager-priority", []*topo.Port{master, at},
				"The master on %s has priority %d, and should have handed over to the standby on %s, which has %d. Give the one that should rule the highest sm_priority.",
				name(master), ruling.Priority, name(at), m.Priority)
			return
		}
	}
}

// administrator reports hosts that cannot ask the SA for a path, and so cannot connect.
// Almost any other error can cause that too, so it speaks only if there is none.
func (c *checker) administrator() {
	if c.hasError() {
		return
	}
	for master, p := range c.All() {
		if p.Manager == nil || p.Manager.State != mad.SMMaster {
			continue
		}
		var cutOff []*topo.Port
		for at := range c.All() {
			if at.Node.Type != ib.Switch && c.hasActiveLink(at) && c.routes.Trace(at, master) != snapshot.Reached {
				cutOff = append(cutOff, at)
			}
		}
		switch {
		case cutOff != nil:
			c.report(Error, "unreachable", append(cutOff, master), "No route leads to the subnet manager on %s from %s, so new connections fail there. %s", name(master), list(cutOff, name), sweepAgain)
		case p.SAError != "":
			c.report(Error, "silent-sa", []*topo.Port{master}, "The subnet manager on %s does not serve SA requests (%s), so new connections fail. Read its log, and restart it.", name(master), p.SAError)
		}
	}
}
