package check

import (
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/hoststate"
)

// pcieLink is one link on the way from adapters to the processor.
type pcieLink struct {
	lower, upper hoststate.Function // upper is zero if the host hides it
	adapter      hoststate.Link     // the best that the adapter can do
	ports        []hostPort
}

// pcieLinks returns each link once, though several adapters or functions may share it.
func (c *hostChecker) pcieLinks() (links []*pcieLink) {
	bySlot := map[string]*pcieLink{}
	for _, ports := range c.byDevice() {
		chain := ports[0].device.PCI
		// A PCIe switch is two bridges with no link between them, so every second step is a link.
		for i := 0; i < len(chain); i += 2 {
			if chain[i].Current.Gbps() <= 0 || chain[i].Max.Gbps() <= 0 {
				continue
			}
			slot, _, _ := strings.Cut(chain[i].Address, ".")
			l := bySlot[slot]
			if l == nil {
				l = &pcieLink{lower: chain[i], adapter: chain[0].Max}
				if i+1 < len(chain) {
					l.upper = chain[i+1]
				}
				bySlot[slot], links = l, append(links, l)
			}
			l.ports = append(l.ports, ports...)
		}
	}
	return links
}

// best returns the most that both ends support. A virtual machine invents its
// bridges, so an upper end that could not carry the link as it runs is ignored.
func (l *pcieLink) best() hoststate.Link {
	lower, upper := l.lower.Max, l.upper.Max
	if isNarrowerOrSlower(upper, l.lower.Current) {
		return lower
	}
	return hoststate.Link{Lanes: min(lower.Lanes, upper.Lanes), GTps: min(lower.GTps, upper.GTps)}
}

func isNarrowerOrSlower(a, b hoststate.Link) bool { return a.Lanes < b.Lanes || a.GTps < b.GTps }

func (c *hostChecker) pcie() {
	for _, l := range c.pcieLinks() {
		fastest := l.ports[0]
		for _, p := range l.ports {
			if p.Latest.Gbps > fastest.Latest.Gbps {
				fastest = p
			}
		}
		now, what := l.lower.Current, "the PCIe link of "+l.lower.Address
		isOwn := l.lower == l.ports[0].device.PCI[0]
		if !isOwn {
			what = "the PCIe link of the bridge " + l.lower.Address
		}
		what += ", which serves " + list(l.ports, hostPort.String) + ","
		switch {
		case isNarrowerOrSlower(now, l.best()):
			c.report(Warning, "pcie", l.ports, "%s runs %v, but supports %v. Reseat the card and its riser, and check the slot's settings in the BIOS.", what, now, l.best())
		case now.Gbps() >= fastest.Latest.Gbps:
		case now.Gbps() < l.adapter.Gbps():
			c.report(Warning, "pcie", l.ports, "%s can do only %v, which is less than the port's %g Gb/s. Move the card to a slot that can do %v.", what, now, fastest.Latest.Gbps, l.adapter)
		case isOwn: // by design, as with adapters that use two slots
			c.report(Info, "pcie", l.ports, "%s runs at its best, %v, which is less than the port's %g Gb/s.", what, now, fastest.Latest.Gbps)
		}
	}
}
