package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// part is something that can be at fault: an adapter with its cable, a cable between switches, or a switch.
type part struct {
	name  string
	host  string        // of an adapter
	ends  [2]*topo.Port // of a cable, if known; an adapter's own is the first
	want  float64       // Gb/s when it is sound; zero if unknown
	down  bool          // of a cable between switches
	fault string        // what shows without any flow
	// noRoute says that a switch's table lacks a host of the test.
	noRoute bool
}

// lane is one way through a part. An adapter's forward way is out.
type lane struct {
	*part
	forward bool
}

// wiring is what is known of the fabric between the adapters.
type wiring struct {
	*leader
	parts   map[portID]*part
	between []*part // the parts that are not adapters
	planned map[portID]*topo.Port
	seen    map[portID]seenPort // of adapters
	islands map[ib.GUID]*island // by switch; empty while no cable between switches is down
	// whole says that the test has every adapter of the fabric.
	whole bool
}

// portID is the same for a port in the plan and in the fabric.
type portID struct {
	node   ib.GUID
	number ib.Port
}

func idOf(p *topo.Port) portID { return portID{p.Node.GUID, p.Number} }

func (a *adapter) id() portID {
	if a.planned != nil {
		return idOf(a.planned)
	}
	return portID{a.GUID, a.Number}
}

type seenPort struct {
	*topo.Port
	routes *snapshot.Routes
}

// reading is the state of a cable.
type reading struct {
	*part
	gbps float64
	kind string // cables of one kind should run at one rate
}

// loadPlan returns the fabric as it should be, or nil.
func (l *leader) loadPlan() (*topo.Graph, error) {
	if l.against == "" && l.env.Simulated() {
		return l.env.Fabric.Topology(), nil
	} else if l.against == "" {
		return nil, nil
	}
	plan, warnings, err := snapshot.Load(l.against)
	if err != nil {
		return nil, cli.FileError(fmt.Errorf("--against: %w", err))
	}
	for _, warning := range warnings {
		l.env.Warnf("%v", warning)
	}
	plan.Rename(l.env.Names)
	return plan.Graph, nil
}

// read finds the routes and the state of each cable, as far as that can be done from here.
func (w *wiring) read(ctx context.Context, plan *topo.Graph) {
	if plan != nil {
		for link := range plan.Links() {
			w.planned[idOf(link.A)], w.planned[idOf(link.B)] = link.A, link.B
		}
	}
	var readings []reading
	for _, a := range w.adapters {
		w.parts[a.id()] = a.part
		if p := w.planned[a.id()]; p != nil {
			w.attach(a.part, p)
		}
	}
	w.whole = w.env.Simulated() && w.env.Hosts == nil && w.ports == nil
	for _, a := range w.adapters {
		_, seen := w.seen[a.id()]
		if h := w.hostOf(a); h != nil && !seen && a.Layer == ib.InfiniBand && a.fault == "" {
			more, err := w.readSubnet(ctx, h, a.portName)
			if readings = append(readings, more...); err != nil {
				w.noteUnread(ctx, err)
				break
			}
		}
	}
	if w.env.Simulated() {
		readings = append(readings, w.readEthernet()...)
	}
	for _, a := range w.adapters {
		if _, seen := w.seen[a.id()]; !seen && a.Gbps > 0 {
			readings = append(readings, reading{a.part, a.Gbps, "rail " + a.rail.name})
		}
	}
	judgeRates(readings)
	w.findIslands()
}

func (w *wiring) noteUnread(ctx context.Context, err error) {
	if errors.Is(err, fs.ErrPermission) {
		w.env.Notef("cables are not named, since the leader may not read the routes: %v", err)
	} else if ctx.Err() == nil {
		w.env.Warnf("cables are not named, since the routes cannot be read: %v", err)
	}
}

// hostOf returns the host of an adapter that this process can use, or nil.
func (w *wiring) hostOf(a *adapter) host.Host {
	if w.job == nil {
		return w.near[a.member.number]
	} else if a.host == w.members[w.job.Rank].host {
		return w.near[0]
	}
	return nil
}

func (w *wiring) readSubnet(ctx context.Context, h host.Host, through portName) (readings []reading, _ error) {
	port, err := umad.Open(h, umad.Config{Device: through.Device, Port: through.Number})
	if err != nil {
		return nil, err
	}
	defer port.Close()
	progress, done := w.env.Phases("")
	defer done()
	s, err := snapshot.Read(ctx, port, snapshot.Config{TablesOnly: true, Progress: progress})
	if err != nil {
		return nil, err
	}
	s.Rename(w.env.Names)
	routes, inTest := s.Routes(), 0
	for p := range s.All() {
		if mine := w.parts[idOf(p)]; p.Node.Type != ib.Switch && mine != nil && mine.host != "" {
			w.seen[idOf(p)] = seenPort{p, routes}
			w.attach(mine, p)
			mine.fault = cmp.Or(mine.fault, lidTaken(routes, p))
			inTest++
		}
	}
	w.whole = w.whole || inTest >= routes.Hosts()
	for p, state := range s.All() {
		switch {
		case p.Number == 0 || p.Peer == nil && w.planned[idOf(p)] == nil:
		case state.Info.State != ib.PortActive:
			w.cable(p).setDown(fmt.Sprintf("its link is in state %v", state.Info.State))
		case s.Ports[p.Peer] != nil:
			kind := fmt.Sprint(state.Supported.Best(s.Ports[p.Peer].Supported), p.Node.Type == p.Peer.Node.Type)
			readings = append(readings, reading{w.cable(p), dataGbps(p.Width, p.Speed), kind})
		}
	}
	return readings, nil
}

// lidTaken says so if the packets for a port's LID go to another that has the same.
func lidTaken(routes *snapshot.Routes, p *topo.Port) string {
	if p.Peer == nil || p.LID == 0 {
		return ""
	}
	if exits := routes.Exits(p.Peer, p); len(exits) > 0 {
		if other := exits[len(exits)-1].Peer; other != nil && other != p && other.LID == p.LID {
			return fmt.Sprintf("its LID %d is also that of %s, which gets its packets", p.LID, portText(other))
		}
	}
	return ""
}

// readEthernet asks the simulator what an operator would ask the switches.
func (w *wiring) readEthernet() (readings []reading) {
	rates := w.env.Fabric.LinkRates()
	for link := range w.env.Fabric.Topology().Links() {
		if link.A.Layer != ib.Ethernet {
			continue
		}
		if rate, up := rates[link.A]; up {
			readings = append(readings, reading{w.cable(link.A), rate.DataGbps(), ""})
		} else {
			w.cable(link.A).setDown("its link is down")
		}
	}
	return readings
}

func (p *part) setDown(why string) { p.down, p.fault = p.host == "", cmp.Or(p.fault, why) }

func dataGbps(width ib.Width, speed ib.Speed) float64 {
	return inspect.Rate{Width: width, Speed: speed}.DataGbps()
}

// judgeRates finds the cables that run below their rate. Without a plan, that is the commonest of their kind.
func judgeRates(readings []reading) {
	votes, usual := map[reading]int{}, map[string]float64{}
	for _, r := range readings {
		ballot, leading := reading{nil, r.gbps, r.kind}, reading{nil, usual[r.kind], r.kind}
		if votes[ballot]++; cmp.Or(cmp.Compare(votes[ballot], votes[leading]), cmp.Compare(r.gbps, leading.gbps)) > 0 {
			usual[r.kind] = r.gbps
		}
	}
	for _, r := range readings {
		if r.want = max(cmp.Or(r.want, usual[r.kind]), r.gbps); r.gbps < r.want {
			r.fault = cmp.Or(r.fault, fmt.Sprintf("its link runs at %.4g Gb/s, and not at %.4g", r.gbps, r.want))
		}
	}
}

// cable returns the part that is plugged into a port. For port 0 that is the switch.
func (w *wiring) cable(p *topo.Port) *part {
	if known := w.parts[idOf(p)]; known != nil {
		return known
	}
	if planned := w.planned[idOf(p)]; p.Peer == nil && planned != nil {
		p = planned
	}
	c := &part{name: portText(p)}
	if p.Peer != nil {
		names := []string{portText(p), portText(p.Peer)}
		c.name = slices.Min(names) + " <-> " + slices.Max(names)
	}
	w.attach(c, p)
	w.between = append(w.between, c)
	return c
}

func (w *wiring) attach(c *part, p *topo.Port) {
	c.ends, w.parts[idOf(p)] = [2]*topo.Port{p, cmp.Or(p.Peer, c.ends[1])}, c
	if p.Peer != nil {
		w.parts[idOf(p.Peer)] = c
	}
	if planned := w.planned[idOf(p)]; planned != nil {
		c.want = dataGbps(cmp.Or(planned.BestWidth, planned.Width), cmp.Or(planned.BestSpeed, planned.Speed))
	}
}

func portText(p *topo.Port) string {
	name := cmp.Or(p.Node.Name(), p.Node.GUID.String())
	if p.Number == 0 {
		return name
	}
	return fmt.Sprintf("%s port %d", name, p.Number)
}

// path returns the lanes that a flow's data takes, or with back its acknowledgements.
// Where the routes are unknown, it has only the adapters, and any dead cables that part them.
func (w *wiring) path(f *flow, back bool) []lane {
	from, to := f.from, f.to
	if back {
		from, to = to, from
	}
	lanes := append(make([]lane, 0, 8), lane{from.part, true})
	exits := w.exits(from, to, w.label(f.from, f.to))
	if exits == nil {
		exits = w.gap(from, to)
	}
	for _, exit := range exits {
		if c := w.cable(exit); c != from.part && c != to.part {
			lanes = append(lanes, lane{c, idOf(exit) == idOf(c.ends[0])})
		}
	}
	return append(lanes, lane{to.part, false})
}

func (w *wiring) routed(f *flow) bool { return w.exits(f.from, f.to, w.label(f.from, f.to)) != nil }

// exits returns the ports that a flow leaves by. Port 0 stands for a switch that sends it astray.
func (w *wiring) exits(from, to *adapter, label uint32) []*topo.Port {
	if from.Layer == ib.Ethernet && from.simulated != nil && to.simulated != nil && from.Number == 1 && to.Number == 1 {
		return w.env.Fabric.Route(from.simulated, to.simulated, label)
	}
	a, b := w.seen[from.id()], w.seen[to.id()]
	if a.routes == nil || a.routes != b.routes {
		return nil
	}
	exits := a.routes.Exits(a.Port, b.Port)
	if len(exits) == 0 || exits[len(exits)-1].Peer == b.Port {
		return exits
	}
	last := exits[len(exits)-1]
	switch a.routes.Trace(a.Port, b.Port) {
	case snapshot.UnreadTable:
		return exits[:len(exits)-1]
	case snapshot.DeadPort:
		return exits
	case snapshot.NoRoute:
		w.cable(last.Node.Port(0)).noRoute = true
	}
	return append(exits[:len(exits)-1], last.Node.Port(0))
}
