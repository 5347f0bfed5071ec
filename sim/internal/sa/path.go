package sa

import (
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// bounds is what a request demands of an MTU, a rate and a packet lifetime.
// A demand that is not made is mad.Best.
type bounds struct {
	mtuIs, rateIs, lifeIs mad.Selector
	mtu                   ib.MTU
	rate                  ib.Rate
	life                  ib.Timeout
}

// selected cuts b down to the demands that the component mask makes.
func (q *query) selected(b bounds) bounds {
	for field, selector := range map[string]*mad.Selector{"MTU": &b.mtuIs, "Rate": &b.rateIs, "PacketLife": &b.lifeIs} {
		if hasSelector, hasValue := q.takes(field+"Selector"), q.takes(field); !hasSelector || !hasValue {
			*selector = mad.Best
		}
	}
	return b
}

// within returns the highest MTU and rate up to those given that satisfy b.
func (b bounds) within(mtu ib.MTU, rate ib.Rate) (_ ib.MTU, _ ib.Rate, ok bool) {
	for mtu != 0 && !b.mtuIs.Accepts(float64(mtu), float64(b.mtu)) {
		mtu--
	}
	for rate != 0 && !b.rateIs.Accepts(rate.Gbps(), b.rate.Gbps()) {
		rate = ib.RateFor(rate.Gbps() - 1)
	}
	return mtu, rate, mtu != 0 && rate != 0
}

// lifetime returns the lifetime nearest to the subnet's that satisfies b.
func (b bounds) lifetime(life ib.Timeout) (_ ib.Timeout, ok bool) {
	switch {
	case b.lifeIs.Accepts(float64(life), float64(b.life)):
		return life, true
	case b.lifeIs == mad.Exactly:
		return b.life, b.life < life
	}
	return b.life - 1, b.lifeIs == mad.LessThan && b.life > 0
}

// capacity is what a path can carry.
type capacity struct {
	mtu    ib.MTU
	gbps   float64
	levels uint16 // the SLs that no hop drops
}

func gbps(p *sm.Port) float64 {
	return float64(p.Info.LinkWidthActive.Lanes()) * p.Info.Speed().Gbps()
}

// walk follows the forwarding tables from one end port to a LID of another.
func walk(from, to *sm.Port, lid ib.LID) (c capacity, ok bool) {
	c = capacity{min(from.Info.MTUCap, to.Info.MTUCap), gbps(from), 0xffff}
	for at, hops := from, 0; at.End() != to; hops++ {
		out := at
		if at.Node.Switch != nil {
			out = at.Node.Toward(lid)
		} else if hops > 0 {
			return c, false
		}
		if out == nil || out.Peer == nil || hops > 2*mad.MaxHops {
			return c, false
		}
		if hops == 0 {
			c.gbps = gbps(out) // a switch's port 0 limits nothing
		}
		c.mtu, c.gbps = min(c.mtu, out.Info.MTUCap, out.Peer.Info.MTUCap), min(c.gbps, gbps(out))
		for sl := 0; out.QoS != nil && sl <= int(ib.MaxSL); sl++ {
			if out.QoS.SLToVL.VLs[sl] == ib.ManagementVL {
				c.levels &^= 1 << sl
			}
		}
		at = out.Peer
	}
	return c, true
}

// pathEnd is the ports that one end of a path query names, and the one LID
// that it names, if any.
type pathEnd struct {
	ports []*sm.Port
	lid   ib.LID
}

func (q *query) pathEnd(lidField, gidField string, lid ib.LID, gid ib.GID) pathEnd {
	end := pathEnd{ports: q.Ends}
	byLID, byGID := q.takes(lidField), q.takes(gidField)
	if byLID {
		end = pathEnd{present(q.ByLID(lid)), lid}
	}
	if byGID {
		end.ports = present(q.ByGID(gid))
		if byLID && q.ByGID(gid) != q.ByLID(lid) {
			return pathEnd{}
		}
	}
	end.ports = q.visible(end.ports)
	return end
}

func (e pathEnd) lids(p *sm.Port) (first ib.LID, count int) {
	if e.lid != 0 {
		return e.lid, 1
	}
	return p.LID(), p.LIDs()
}

// pathQuery is a request for PathRecords.
type pathQuery struct {
	*query
	asked        mad.PathRecord
	source, dest pathEnd
	bounds       bounds
	levels       uint16
	byPKey       bool
	most         int // paths for each pair of ports
	template     mad.PathRecord
}

func pathRecords(q *query) {
	p := pathQuery{query: q, levels: 0xffff, most: maxAnswer}
	asked := &p.asked
	q.asked(asked)
	p.template = mad.PathRecord{Reversible: true, MTUSelector: mad.Exactly, RateSelector: mad.Exactly, PacketLifeSelector: mad.Exactly}
	if q.takes("ServiceID") {
		p.template.ServiceID = asked.ServiceID
	}
	if q.takes("TrafficClass") {
		p.template.TrafficClass = asked.TrafficClass
	}
	if q.takes("FlowLabel") {
		p.template.FlowLabel = asked.FlowLabel
	}
	if q.takes("SL") {
		p.levels = 1 << asked.SL
	}
	if q.takes("NumPaths") && asked.NumPaths != 0 {
		p.most = int(asked.NumPaths)
	}
	if q.request.Method() == mad.Get {
		p.most = 1
	}
	p.byPKey = q.takes("PKey")
	p.bounds = q.selected(bounds{asked.MTUSelector, asked.RateSelector, asked.PacketLifeSelector, asked.MTU, asked.Rate, asked.PacketLife})
	p.source = q.pathEnd("SLID", "SGID", asked.SLID, asked.SGID)
	if q.mask&q.layout.Mask("DGID") != 0 && asked.DGID[0] == 0xff {
		p.toGroup()
		return
	}
	p.dest = q.pathEnd("DLID", "DGID", asked.DLID, asked.DGID)
	q.mask = 0
	for _, from := range p.source.ports {
		for _, to := range p.dest.ports {
			if q.full() {
				return
			}
			p.between(from, to)
		}
	}
}

// between offers the paths of one pair of ports: first those that pair the
// LIDs off in order, which share the fewest links, and then the rest.
func (p *pathQuery) between(from, to *sm.Port) {
	r := p.template
	r.SGID, r.DGID, r.PKey = from.GID(), to.GID(), sharedKey(from, to)
	if p.byPKey {
		r.PKey = from.PKeyFor(p.asked.PKey)
		if from != to && !r.PKey.Matches(to.PKeyFor(p.asked.PKey)) {
			return
		}
	}
	if r.PKey == 0 {
		return
	}
	slid, slids := p.source.lids(from)
	dlid, dlids := p.dest.lids(to)
	last := p.records + p.most
	for _, r.Preference = range []uint8{0, 2} {
		for pair := 0; pair < slids*dlids && p.records < last; pair++ {
			if i, j := pair/dlids, pair%dlids; i == j == (r.Preference == 0) {
				r.SLID, r.DLID = slid+ib.LID(i), dlid+ib.LID(j)
				p.offerPath(from, to, &r)
			}
		}
	}
}

func (p *pathQuery) offerPath(from, to *sm.Port, r *mad.PathRecord) {
	c, routed := walk(from, to, r.DLID)
	life := sm.PacketLife
	if from == to {
		life = 0
	}
	var fits, lives bool
	r.MTU, r.Rate, fits = p.bounds.within(c.mtu, ib.RateFor(c.gbps))
	r.PacketLife, lives = p.bounds.lifetime(life)
	if levels := c.levels & p.levels; routed && fits && lives && levels != 0 {
		r.SL = p.manager.PartitionSL(r.PKey)
		if levels>>r.SL&1 == 0 {
			r.SL = ib.SL(bits.TrailingZeros16(levels))
		}
		p.offer(r)
	}
}

func (p *pathQuery) toGroup() {
	g := p.group(p.asked.DGID)
	if g == nil {
		return
	}
	r, m := p.template, &g.Record
	r.DGID, r.DLID, r.PKey, r.SL, r.MTU, r.Rate, r.PacketLife = m.MGID, m.MLID, m.PKey, m.SL, m.MTU, m.Rate, m.PacketLife
	r.TrafficClass, r.FlowLabel, r.HopLimit = m.TrafficClass, m.FlowLabel, m.HopLimit
	from := p.requester
	if len(p.source.ports) == 1 {
		from = p.source.ports[0]
	}
	r.SGID, r.SLID, p.mask = from.GID(), from.LID(), 0
	if len(p.source.ports) > 0 && from.PKeyFor(m.PKey) != 0 {
		p.offer(&r)
	}
}
