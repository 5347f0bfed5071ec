package sa

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (q *query) group(mgid ib.GID) *sm.Group {
	for _, g := range q.manager.Groups {
		if g != nil && g.Record.MGID == mgid {
			return g
		}
	}
	return nil
}

func (q *query) has(fields ...string) bool {
	mask := q.layout.Mask(fields...)
	return q.request.SAHeader().ComponentMask&mask == mask
}

// membership decodes a request about a group.
func (q *query) membership() (asked mad.MCMemberRecord, b bounds) {
	q.asked(&asked)
	return asked, q.selected(bounds{asked.MTUSelector, asked.RateSelector, asked.PacketLifeSelector, asked.MTU, asked.Rate, asked.PacketLife})
}

func (b bounds) accept(r *mad.MCMemberRecord) bool {
	return b.mtuIs.Accepts(float64(r.MTU), float64(b.mtu)) && b.rateIs.Accepts(r.Rate.Gbps(), b.rate.Gbps()) &&
		b.lifeIs.Accepts(float64(r.PacketLife), float64(b.life))
}

// memberRecords lists groups. Only a trusted requester, or one that names a
// port, learns who belongs to them.
func memberRecords(q *query) {
	_, b := q.membership()
	for _, g := range q.manager.Groups {
		if g == nil || !b.accept(&g.Record) || q.requester.PKeyFor(g.Record.PKey) == 0 {
			continue
		}
		r := g.Record
		if len(g.Members) == 0 || !q.trusted && !q.has("PortGID") {
			q.offer(&r)
			continue
		}
		for _, guid := range slices.Sorted(maps.Keys(g.Members)) {
			r.PortGID, r.JoinState, r.ProxyJoin = ib.MakeGID(q.Prefix, guid), g.Members[guid].State, g.Members[guid].ByProxy
			q.offer(&r)
		}
	}
}

func (q *query) join() {
	asked, b := q.membership()
	port := q.ByGID(asked.PortGID)
	g, status := q.group(asked.MGID), mad.StatusOK
	switch {
	case !q.has("PortGID", "JoinState"):
		status = mad.StatusInsufficientComponents
	case asked.PortGID.Prefix() != q.Prefix:
		status = mad.StatusInvalidGID
	case port == nil || !q.sees(port) || asked.JoinState == 0:
		status = mad.StatusInvalidRequest
	case g == nil || !q.has("MGID"):
		g, status = q.create(&asked, b, port)
	case !q.agrees(g, b) || !q.mayChange(g, port) || port.PKeyFor(g.Record.PKey) == 0 || port.Info.MTUCap < g.Record.MTU || gbps(port) < g.Record.Rate.Gbps():
		status = mad.StatusInvalidRequest
	}
	if status != mad.StatusOK {
		q.reply(status)
		return
	}
	g.Members[port.GUID] = sm.Member{State: g.Members[port.GUID].State | asked.JoinState, ByProxy: port != q.requester}
	q.confirm(g, port)
}

// agrees reports whether a join asks for nothing but what the group is.
func (q *query) agrees(g *sm.Group, b bounds) bool {
	b.lifeIs = mad.Best // OpenSM lets any lifetime pass
	var record [mad.Size]byte
	g.Record.Encode(record[:])
	compared := q.layout.Mask("QKey", "MLID", "TrafficClass", "SL", "FlowLabel", "HopLimit")
	var asked mad.MCMemberRecord
	q.asked(&asked)
	return b.accept(&g.Record) && q.layout.Match(record[:], q.request.Data(), q.mask&compared) &&
		(!q.has("PKey") || asked.PKey.Partition() == g.Record.PKey.Partition())
}

func (q *query) create(asked *mad.MCMemberRecord, b bounds, port *sm.Port) (*sm.Group, mad.Status) {
	r := *asked
	r.PortGID, r.JoinState, r.ProxyJoin = ib.GID{}, 0, false
	r.MTUSelector, r.RateSelector, r.PacketLifeSelector = mad.Exactly, mad.Exactly, mad.Exactly
	if !q.has("MGID") {
		r.MGID = ib.GID{}
	}
	var fits bool
	r.MTU, r.Rate, fits = b.within(port.Info.MTUCap, ib.RateFor(gbps(port)))
	switch {
	case !q.has("QKey", "TrafficClass", "PKey", "SL", "FlowLabel"):
		return nil, mad.StatusInsufficientComponents
	case !fits || port.PKeyFor(r.PKey) == 0 || asked.JoinState&(mad.FullMember|mad.SendOnlyFullMember) == 0,
		!r.MGID.IsZero() && !mayBeChosen(r.MGID):
		return nil, mad.StatusInvalidRequest
	}
	g := &sm.Group{Record: r, Members: map[ib.GUID]sm.Member{}}
	if !q.manager.AddGroup(g) {
		return nil, mad.StatusNoResources
	}
	if r.MGID.IsZero() { // the SA names it (IBA vol. 1, 15.2.5.17.2)
		g.Record.MGID, g.Record.Scope = ib.GID{0xff, 0x12, 0xa0, 0x1b, 0xfe, 0x80}, 2
		binary.BigEndian.PutUint16(g.Record.MGID[14:], uint16(g.Record.MLID))
	}
	return g, mad.StatusOK
}

// mayBeChosen reports whether a requester may give a new group this MGID.
func mayBeChosen(mgid ib.GID) bool {
	const ipv4, ipv6, sa, linkLocal = 0x401b, 0x601b, 0xa01b, 2
	signature, flags, scope := binary.BigEndian.Uint16(mgid[2:]), mgid[1]>>4, mgid[1]&0xf
	return mgid[0] == 0xff && (signature == ipv4 || signature == ipv6 || flags <= 1 && (signature != sa || scope != linkLocal))
}

// mayChange reports whether the requester may change a port's membership. A
// port that joined by itself answers to nobody else.
func (q *query) mayChange(g *sm.Group, port *sm.Port) bool {
	if port == q.requester {
		return true
	}
	member, joined := g.Members[port.GUID]
	return q.requester.PKeyFor(g.Record.PKey) != 0 && (!joined || member.ByProxy)
}

func (q *query) leave() {
	asked, _ := q.membership()
	g, port := q.group(asked.MGID), q.ByGID(asked.PortGID)
	switch {
	case !q.has("MGID", "PortGID", "JoinState"):
		q.reply(mad.StatusInsufficientComponents)
	case g == nil || port == nil || !q.mayChange(g, port) || asked.JoinState == 0 || asked.JoinState&^g.Members[port.GUID].State != 0:
		q.reply(mad.StatusInvalidRequest)
	default:
		member := g.Members[port.GUID]
		member.State &^= asked.JoinState
		g.Members[port.GUID] = member
		if member.State == 0 {
			delete(g.Members, port.GUID)
		}
		q.confirm(g, port)
	}
}

// confirm answers a join or a leave once the switches know of it, so that the
// first packet after it arrives.
func (q *query) confirm(g *sm.Group, port *sm.Port) {
	r := g.Record
	r.PortGID, r.JoinState, q.mask = port.GID(), g.Members[port.GUID].State, 0
	q.offer(&r)
	q.manager.Regroup(g, func() { q.reply(mad.StatusOK) })
}
