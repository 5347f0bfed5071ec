package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type hostChecker struct {
	*hoststate.Host
	ports    []hostPort
	fabric   []Finding // its errors and warnings
	findings []Finding
}

// hostPort is a port of the host, with what the fabric's rules know of it.
type hostPort struct {
	*hoststate.Port
	device *hoststate.Device

	inSubnet bool // those rules have judged its state
	measured bool // and its standard counters
	blamed   bool // one of their errors or warnings names it
}

func (p hostPort) String() string { return fmt.Sprintf("%q port %d", p.device.Name, p.Number) }

func (p hostPort) isActive() bool {
	return p.Latest.State == ib.PortActive || p.Latest.State == ib.PortActiveDefer
}

// Host returns what is wrong with the host of a snapshot, worst first. fabric is what
// [Fabric] has found with the same s and plan, so that no cause is reported twice.
// plan and fabric may be nil.
func Host(s, plan *snapshot.Snapshot, fabric []Finding) []Finding {
	if s.Host == nil {
		return nil
	}
	c := &hostChecker{Host: s.Host, fabric: slices.DeleteFunc(slices.Clone(fabric), func(f Finding) bool { return f.Severity == Info })}
	inSubnet, blamed := map[Port]*snapshot.Port{}, blamedPorts(c.fabric, plan)
	if s.Local != nil {
		for at, p := range s.All() {
			inSubnet[Port{GUID: at.Node.GUID, Port: at.Number}] = p
		}
	}
	for d, p := range s.Host.Ports() {
		key := Port{GUID: d.GUID, Port: p.Number}
		seen := inSubnet[key]
		measured := seen != nil && seen.Counters != nil && seen.Counters.Err == nil
		c.ports = append(c.ports, hostPort{p, d, seen != nil, measured, blamed[key] || blamed[Port{GUID: d.GUID}]})
	}
	for _, rule := range []func(){c.portStates, c.errorRates, c.closedDevices, c.pcie, c.memlock, c.gids, c.mtus} {
		rule()
	}
	Sort(c.findings)
	return c.findings
}

// blamedPorts returns the ports, and with port 0 the nodes, that findings account for. They have no Description.
func blamedPorts(findings []Finding, plan *snapshot.Snapshot) map[Port]bool {
	blamed, missing := map[Port]bool{}, map[ib.GUID]bool{}
	for _, f := range findings {
		for _, p := range f.Ports {
			missing[p.GUID] = missing[p.GUID] || f.Check == "missing-node"
			if p.Port != 0 || f.Severity == Error {
				blamed[Port{GUID: p.GUID, Port: p.Port}] = true
			}
		}
	}
	if plan != nil { // a port is cut off, and not named, if its switch is missing
		for l := range plan.Graph.Links() {
			for _, at := range ends(l.A) {
				if at.Node.Type == ib.CA && missing[at.Peer.Node.GUID] {
					blamed[Port{GUID: at.Node.GUID, Port: at.Number}] = true
				}
			}
		}
	}
	return blamed
}

// report adds a finding. format goes on from "On HOST, ".
func (c *hostChecker) report(severity Severity, check string, at []hostPort, format string, args ...any) {
	f := Finding{Check: check, Severity: severity, Message: fmt.Sprintf("On %q, ", c.Name) + fmt.Sprintf(format, args...)}
	for _, p := range at {
		f.Ports = append(f.Ports, Port{cmp.Or(p.device.Description, p.device.Name), p.device.GUID, p.Number})
	}
	c.findings = append(c.findings, f)
}

// those returns the ports that pass a test, or nil.
func those(ports []hostPort, test func(hostPort) bool) (passed []hostPort) {
	for _, p := range ports {
		if test(p) {
			passed = append(passed, p)
		}
	}
	return passed
}

// byDevice returns the ports of each device.
func (c *hostChecker) byDevice() [][]hostPort {
	return groupBy(c.ports, func(p hostPort) *hoststate.Device { return p.device })
}

// portStates must tell a port that is down from one that was never meant to be
// used, as the second port of many adapters is.
func (c *hostChecker) portStates() {
	const checkCable = "Check the cable and the switch's port, and on Ethernet that the interface is up."
	anyLink := slices.ContainsFunc(c.ports, func(p hostPort) bool { return p.Latest.State > ib.PortDown || p.inSubnet })
	var unused []hostPort
	for _, p := range c.ports {
		at, now := []hostPort{p}, &p.Latest
		switch {
		case p.isActive() || p.inSubnet || p.blamed:
		case now.State == 0:
			c.report(Error, "host-port", at, "%v does not tell its state, so its device has gone or failed. Read the kernel's log.", p)
		case now.State > ib.PortDown:
			c.report(Error, "host-port", at, "%v is up, but stuck in %v. Start a subnet manager on its subnet, or read the log of the one that runs.", p, now.State)
		case p.IsEthernet() && slices.ContainsFunc(p.GIDs, isRoutable):
			c.report(Error, "host-port", at, "%v has an IP address, but is down (%v). %s", p, now.Phys, checkCable)
		case hasLostLink(p.Port):
			c.report(Error, "host-port", at, "%v has lost its link, and is down (%v). %s", p, now.Phys, checkCable)
		default:
			unused = append(unused, p)
		}
	}
	switch {
	case unused == nil:
	case anyLink:
		c.report(Info, "host-port", unused, "there is no link on %s. If there should be, check the cable.", list(unused, hostPort.String))
	default:
		c.report(Error, "host-port", unused, "no port has a link: %s. %s", list(unused, hostPort.String), checkCable)
	}
}

// hasLostLink reports whether a port that is down was up before.
func hasLostLink(p *hoststate.Port) bool {
	return p.Latest.Standard["link_downed"] > 0 || p.Earlier.State > ib.PortDown
}

func (c *hostChecker) closedDevices() {
	closed := those(c.ports, func(p hostPort) bool { return p.device.Problem != "" && p.isActive() })
	if closed != nil {
		c.report(Warning, "host-device", closed, "this user's programs cannot use %s, whose GIDs and MTU are therefore not checked: %s.",
			list(closed, hostPort.String), closed[0].device.Problem)
	}
}

func (c *hostChecker) memlock() {
	const enough = 64 << 20
	severity := Info
	if c.Memlock < enough {
		severity = Warning
	}
	if c.Memlock != 0 && len(c.ports) > 0 {
		c.report(severity, "memlock", nil, "a process like this one may pin only %d KiB, and registering more memory fails. "+
			"Raise the limit with ulimit -l unlimited, LimitMEMLOCK=infinity in a systemd unit, or --ulimit memlock=-1 for a container.", c.Memlock>>10)
	}
}

func isRoutable(g hoststate.GID) bool {
	return g.Type == ib.GIDRoCEv2 && !g.GID.Addr().IsLinkLocalUnicast()
}

// activeRoCE returns the RoCE ports whose GIDs and MTU are known.
func (c *hostChecker) activeRoCE() []hostPort {
	return those(c.ports, func(p hostPort) bool { return p.isActive() && p.IsEthernet() && !p.device.IWARP && p.MTU != 0 })
}

func (c *hostChecker) gids() {
	bare := those(c.activeRoCE(), func(p hostPort) bool { return !slices.ContainsFunc(p.GIDs, isRoutable) })
	if bare != nil {
		c.report(Warning, "roce-gid", bare, "no RoCE v2 GID of %s has a routable address, so packets cannot cross a router. Give the network interface an IP address.",
			list(bare, hostPort.String))
	}
}

// mtus allows Ethernet's usual frames, which only cost some speed.
func (c *hostChecker) mtus() {
	const (
		usual = 1024 // what fits in 1500 bytes
		cure  = "Set the same MTU, of 4200 or more, on every interface and switch of the network."
	)
	withMTU := func(p hostPort) string { return fmt.Sprintf("%d on %v", p.MTU, p) }
	type role struct {
		board string
		gbps  float64
	}
	for _, alike := range groupBy(c.activeRoCE(), func(p hostPort) role { return role{p.device.Board, p.Latest.Gbps} }) {
		slices.SortStableFunc(alike, func(a, b hostPort) int { return a.MTU - b.MTU })
		least, most := alike[0], alike[len(alike)-1]
		small := those(alike, func(p hostPort) bool { return p.MTU == least.MTU })
		switch {
		case least.MTU < most.MTU:
			c.report(Warning, "roce-mtu", small, "the RDMA MTU is %s, but %s, which is of the same kind. %s", list(small, withMTU), withMTU(most), cure)
		case least.MTU < usual:
			c.report(Warning, "roce-mtu", small, "the RDMA MTU is only %s. %s", list(small, withMTU), cure)
		case least.MTU < least.MaxMTU:
			c.report(Info, "roce-mtu", small, "the RDMA MTU is %s, and %d would be faster. %s", list(small, withMTU), least.MaxMTU, cure)
		}
	}
}
