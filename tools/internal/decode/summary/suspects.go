package summary

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Suspect is a host, a switch or a cable that may be the cause.
type Suspect struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// mostSuspects keeps the list short enough to act on.
const mostSuspects = 5

// connection is the evidence against a suspect. It counts once however often it
// failed, so that a talkative host weighs no more than a quiet one.
type connection struct {
	*Group
	explained bool
}

// candidate is a host or a part of the fabric, with the failed connections that it takes part in.
type candidate struct {
	name        string
	part        fabric.Part // zero for a host
	isAddress   bool
	connections []*connection
	reported    int // how many of them the host itself logged
	portDown    bool
}

func (c *candidate) unexplained() (n int) {
	for _, conn := range c.connections {
		if !conn.explained {
			n++
		}
	}
	return n
}

func (c *candidate) explain() {
	for _, conn := range c.connections {
		conn.explained = true
	}
}

// isLocal reports whether a failure arose in the host that logged it.
func (g *Group) isLocal() bool {
	local := []mlx.Status{mlx.LocalLengthError, mlx.LocalQPError, mlx.LocalProtectionError, mlx.BindError, mlx.FatalError}
	return g.portDown || slices.Contains(local, mlx.Status(g.Status))
}

// inquiry holds the candidates, each list in the order of their first failures.
type inquiry struct {
	fabric       *fabric.Fabric
	connections  []*connection
	hosts, parts []*candidate
}

func newInquiry(failures []*Group, f *fabric.Fabric) *inquiry {
	q := &inquiry{fabric: f}
	hosts, parts := map[string]*candidate{}, map[fabric.Part]*candidate{}
	host := func(name string, conn *connection) *candidate {
		if hosts[name] == nil {
			hosts[name] = &candidate{name: name}
			q.hosts = append(q.hosts, hosts[name])
		}
		hosts[name].connections = append(hosts[name].connections, conn)
		return hosts[name]
	}
	type ends struct {
		host, peer string
		from, to   *topo.Port
		portDown   bool
	}
	// A program and its driver may both report a failure, and only one of them name the peer.
	withPeer := map[key]bool{}
	for _, g := range failures {
		if g.Peer != "" {
			withPeer[key{kind: g.Kind, host: g.Host}] = true
		}
	}
	seen := map[ends]bool{}
	for _, g := range failures {
		e := ends{g.Host, g.Peer, g.from, g.to, g.portDown}
		if seen[e] || g.Peer == "" && withPeer[key{kind: g.Kind, host: g.Host}] || g.Host == "" && (g.Peer == "" || g.isLocal()) {
			continue
		}
		seen[e] = true
		conn := &connection{Group: g}
		q.connections = append(q.connections, conn)
		// The peer comes first, so that of two ends the one that failed to answer wins a tie.
		if g.Peer != "" && g.Peer != g.Host && !g.isLocal() {
			host(g.Peer, conn).isAddress = !g.named
		}
		if g.Host != "" {
			c := host(g.Host, conn)
			c.reported++
			c.portDown = c.portDown || g.portDown
		}
		if g.from == nil || g.to == nil || !g.silence {
			continue
		}
		for _, part := range f.Path(g.from, g.to) {
			if parts[part] == nil {
				parts[part] = &candidate{name: part.String(), part: part}
				q.parts = append(q.parts, parts[part])
			}
			parts[part].connections = append(parts[part].connections, conn)
		}
	}
	return q
}

// findSuspects takes the candidate that explains the most failed connections,
// then the one that explains the most of the rest, and so on.
func findSuspects(failures []*Group, f *fabric.Fabric) (suspects []Suspect) {
	q := newInquiry(failures, f)
	total := len(q.connections)
	for len(suspects) < mostSuspects {
		best, n := q.likeliest()
		// Where all hosts fail alike, each has a small share, and none stands out.
		standsOut := n > 0 && (best.portDown || n >= 2 && n*(mostSuspects+1) >= total || n == total)
		if !standsOut {
			break
		}
		suspects = append(suspects, Suspect{best.name, q.reason(best)})
		suspects = append(suspects, q.alternatives(best, n)...)
		best.explain()
	}
	if len(suspects) == 0 && total > 0 {
		first := q.hosts[0]
		suspects = []Suspect{{first.name, "It takes part in the earliest failure that names a host. The failures have no host in common, so this is weak evidence."}}
	}
	return suspects[:min(len(suspects), mostSuspects)]
}

// most returns the candidate with the most unexplained connections. Of equals it
// takes the one that wins a tie, or else the first.
func most(candidates []*candidate, winsTie func(c *candidate, n int) bool) (best *candidate, count int) {
	for _, c := range candidates {
		if n := c.unexplained(); n > count || n == count && n > 0 && winsTie(c, n) && !winsTie(best, n) {
			best, count = c, n
		}
	}
	return best, count
}

// likeliest prefers a host, since every host's failures also cross its switch. A part
// of the fabric wins where it explains half as much again, and a few hosts do not.
func (q *inquiry) likeliest() (*candidate, int) {
	host, hostCount := most(q.hosts, func(c *candidate, n int) bool { return n > 1 && !c.isAddress })
	down := slices.DeleteFunc(slices.Clone(q.hosts), func(c *candidate) bool { return !c.portDown })
	// A port that went down is evidence in itself, unless far more points elsewhere.
	if c, n := most(down, func(*candidate, int) bool { return false }); n > 0 && (2*n >= hostCount || !host.knowsPeers()) {
		host, hostCount = c, n
	}
	part, partCount := most(q.parts, func(c *candidate, _ int) bool { return c.part.Cable != nil })
	if 2*partCount > 3*hostCount && !fewHostsExplain(part) {
		return part, partCount
	}
	return host, hostCount
}

func (c *candidate) knowsPeers() bool {
	return slices.ContainsFunc(c.connections, func(conn *connection) bool { return conn.Peer != "" })
}

// fewHostsExplain reports whether at most a quarter as many hosts as a switch has take part in nearly all its failures.
func fewHostsExplain(c *candidate) bool {
	rest := slices.DeleteFunc(slices.Clone(c.connections), func(conn *connection) bool { return conn.explained })
	total := len(rest)
	for range min(c.part.Hosts()/4, mostSuspects) {
		counts, top := map[string]int{}, ""
		for _, conn := range rest {
			for _, name := range []string{conn.Host, conn.Peer} {
				counts[name]++
				if counts[name] > counts[top] {
					top = name
				}
			}
		}
		rest = slices.DeleteFunc(rest, func(conn *connection) bool { return conn.Host == top || conn.Peer == top })
	}
	return 10*len(rest) <= total
}

// alternatives returns what the evidence against a suspect fits as well.
func (q *inquiry) alternatives(best *candidate, n int) (others []Suspect) {
	if cable, ok := best.onlyCable(); ok {
		others = append(others, Suspect{cable.String(), fmt.Sprintf("This is the cable of %s that all its failed connections use.", best.name)})
	}
	rivals := q.hosts
	if best.part != (fabric.Part{}) {
		rivals = q.parts
	}
	accused := map[*connection]bool{}
	for _, conn := range best.connections {
		accused[conn] = true
	}
	for _, c := range rivals {
		elsewhere := func(conn *connection) bool { return !conn.explained && !accused[conn] }
		if c != best && c.unexplained() == n && !slices.ContainsFunc(c.connections, elsewhere) {
			others = append(others, Suspect{c.name, fmt.Sprintf("It takes part in the same failed connections as %s.", best.name)})
		}
	}
	return others
}

// onlyCable returns the cable that a host's connections all went silent on, if there is one.
func (c *candidate) onlyCable() (cable fabric.Part, ok bool) {
	var port *topo.Port
	for _, conn := range c.connections {
		at := conn.from
		if conn.Host != c.name {
			at = conn.to
		}
		if c.part != (fabric.Part{}) || !conn.silence && !conn.portDown || at != nil && port != nil && at != port {
			return cable, false
		}
		port = cmp.Or(at, port)
	}
	if port == nil || port.Peer == nil {
		return cable, false
	}
	return fabric.CableAt(port), true
}

func (q *inquiry) reason(c *candidate) string {
	n := len(c.connections)
	share := fmt.Sprintf("%d of the %d failed connections", n, len(q.connections))
	if len(q.connections) == 1 {
		share = "the only failed connection"
	} else if n == len(q.connections) {
		share = fmt.Sprintf("all %d failed connections", n)
	}
	switch {
	case c.part.Cable != nil:
		return fmt.Sprintf("This cable carries %s, and no host has nearly as many.", share)
	case c.part.Switch != nil && !q.fabric.HasRoutes():
		return fmt.Sprintf("This switch carries %s, and no host has nearly as many. One of its cables may be at fault: a snapshot has the routes that tell which.", share)
	case c.part.Switch != nil:
		return fmt.Sprintf("This switch carries %s, and no host or cable has nearly as many.", share)
	case c.portDown:
		return fmt.Sprintf("It logged that its port went down, and it takes part in %s.", share)
	case c.reported == 0:
		return fmt.Sprintf("It is the peer of %s, and logged no failure under this name.", share)
	case c.reported == n:
		return fmt.Sprintf("It logged %s.", share)
	}
	return fmt.Sprintf("It is one end of %s: it logged %d, and is the peer of %d.", share, c.reported, n-c.reported)
}
