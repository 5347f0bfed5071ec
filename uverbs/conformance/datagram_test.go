package conformance_test

import (
	"context"
	"encoding/binary"
	"net"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const header = uverbs.GRHSize

var datagramCases = []testCase{
	{"UD/sizes", datagramSizes},
	{"UD/inline with an immediate", datagramInline},
	{"UD/reply to a completion", func(b *bench) { datagramReply(b, false) }},
	{"UD/reply to a global header", func(b *bench) { datagramReply(b, true) }},
	{"UD/a wrong Q_Key is dropped", datagramWrongKey},
	{"UD/longer than the MTU", datagramTooLong},
	{"UD/no room for the header", datagramNoRoom},
}

var multicastCases = []testCase{{"UD/multicast", datagramMulticast}}

// ud returns two UD QPs, and the way from near to far.
func (b *bench) ud() (near, far *uverbs.QP, to uverbs.Destination) {
	b.Helper()
	config := uverbs.QPConfig{Type: uverbs.UD}
	near, far = b.near.createQP(config), b.far.createQP(config)
	return near, far, try(near.Destination(far.Endpoint(), uverbs.ConnectConfig{})).on(b)
}

// datagram is the completion of a datagram that has a global header only if either port needs one.
func (s *side) datagram(id uint64, size int) outcome {
	want := received(id, header+size)
	if s.showsHeaders() && (s.near.port.NeedsGRH || s.far.port.NeedsGRH) {
		want.Flags = uverbs.HasGRH
	}
	return want
}

// showsHeaders is false of a link layer whose packets are not public, and which leaves the room for a header unused.
func (s *side) showsHeaders() bool { return s.port.LinkLayer != ib.LinkUnspecified }

func datagramSizes(b *bench) {
	near, far, to := b.ud()
	for _, size := range []int{0, 1, 100, min(b.near.port.ActiveMTU, b.far.port.ActiveMTU).Bytes()} {
		b.ok(far.Recv(1, b.far.slice(0, header+size)))
		b.ok(near.SendTo(2, 0, to, b.near.slice(size, size)))
		b.near.expect(sent(2))
		c := b.far.expect(b.far.datagram(1, size))
		equal(b, "the source QPN", c.SourceQPN, near.Number())
		if b.far.port.LinkLayer == ib.InfiniBand {
			equal(b, "the source LID", c.SourceLID, b.near.port.LID)
		}
		b.sameBytes(b.far.memory[header:][:size], b.near.memory[size:][:size])
	}
}

func datagramInline(b *bench) {
	near, far, to := b.ud()
	b.ok(far.Recv(1, b.far.slice(0, 100)))
	b.ok(near.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSendImm, Imm: 77, To: to, Inline: [][]byte{[]byte("hello")}}))
	want := b.far.datagram(1, 5)
	want.Flags, want.Imm = want.Flags|uverbs.HasImm, 77
	b.far.expect(want)
	b.sameBytes(b.far.memory[header:][:5], []byte("hello"))
}

func datagramReply(b *bench, global bool) {
	near, far, to := b.ud()
	request, reply := b.far.datagram(1, 8), b.near.datagram(4, 8)
	if global && b.far.showsHeaders() {
		address := to.AH.Address()
		address.GID, address.GIDIndex = far.Endpoint().GID, near.Source().Index
		to.AH = try(b.near.pd.CreateAH(address)).on(b)
		request.Flags, reply.Flags = uverbs.HasGRH, uverbs.HasGRH
	}
	b.ok(far.Recv(1, b.far.slice(0, 100)))
	b.ok(near.Recv(4, b.near.slice(100, 100)))
	b.ok(near.SendTo(2, 0, to, b.near.slice(0, 8)))
	b.near.expect(sent(2))
	c := b.far.expect(request)

	back := try(far.ReplyAddress(c, b.far.memory)).on(b)
	if c.Flags&uverbs.HasGRH != 0 || !b.far.showsHeaders() {
		equal(b, "the sender's GID", back.GID, near.Endpoint().GID)
	}
	ah := try(b.far.pd.CreateAH(back)).on(b)
	b.ok(far.SendTo(3, 0, uverbs.Destination{AH: ah, QPN: c.SourceQPN, QKey: uverbs.DefaultQKey}, b.far.slice(header, 8)))
	b.near.expect(reply)
	b.sameBytes(b.near.memory[100+header:][:8], b.near.memory[:8])
}

func datagramWrongKey(b *bench) {
	near, far, to := b.ud()
	wrong := to
	wrong.QKey++
	b.ok(far.Recv(1, b.far.slice(0, 100)))
	b.ok(near.SendTo(2, 0, wrong, b.near.slice(0, 7)))
	b.ok(near.SendTo(3, 0, to, b.near.slice(0, 8)))
	b.expectBoth(near, sent(2), sent(3))
	b.far.expect(b.far.datagram(1, 8))
}

// expectBoth expects two sends to end in order, if the QP promises one.
func (b *bench) expectBoth(qp *uverbs.QP, first, second outcome) {
	b.Helper()
	if qp.Service().Ordered {
		b.near.expect(first, second)
		return
	}
	b.near.expectOneOf(first, second)
	b.near.expectOneOf(first, second)
}

func datagramTooLong(b *bench) {
	near, far, to := b.ud()
	b.ok(far.Recv(1, b.far.slice(0, memorySize)))
	err := near.SendTo(2, 0, to, b.near.slice(0, b.near.port.MaxMTU.Bytes()+1))
	if !near.Service().Ordered || b.onRXE("would drop it and report success, as the specification allows") {
		b.refused(err, uverbs.ErrInvalidWork, "bytes in one datagram")
	} else {
		b.ok(err)
		b.near.expect(failed(2, uverbs.LocalLengthError))
		b.expectState(near, uverbs.QPSendError)
		b.ok(near.Modify(uverbs.QPAttrs{State: uverbs.QPReadyToSend}, uverbs.SetState))
	}
	b.ok(near.SendTo(3, 0, to, b.near.slice(0, 8)))
	b.near.expect(sent(3))
	b.far.expect(b.far.datagram(1, 8))
}

func datagramNoRoom(b *bench) {
	near, far, to := b.ud()
	b.ok(far.Recv(1, b.far.slice(0, header+99)))
	b.ok(near.SendTo(2, 0, to, b.near.slice(0, 100)))
	b.near.expect(sent(2))
	if b.onRXE("in Linux 6.12 drops the datagram and keeps the receive, and in 6.1 calls the receive malformed") {
		b.ok(near.SendTo(3, 0, to, b.near.slice(0, 8)))
		b.far.expectOneOf(b.far.datagram(1, 8), failed(1, uverbs.LocalQPError))
	} else {
		b.far.expect(failed(1, uverbs.LocalLengthError))
	}
}

// joinGroup returns the address of a multicast group that the side's port belongs to.
func (s *side) joinGroup(qp *uverbs.QP) uverbs.Address {
	s.Helper()
	address := uverbs.Address{Port: s.port.Port, GID: try(ib.ParseGID("ff12::d00b")).on(s.bench)}
	binary.BigEndian.PutUint16(address.GID[12:], uint16(s.near.port.LID)) // the suite may be running elsewhere on the subnet too
	if s.port.LinkLayer == ib.Ethernet {                                  // which has no SA, and sends to an IPv6 group from an IPv6 GID
		gids := try(s.dev.GIDs(s.port.Port)).on(s.bench)
		i := slices.IndexFunc(gids, func(g uverbs.GIDEntry) bool { return g.Type == ib.GIDRoCEv2 && !g.GID.Addr().Is4() })
		if i < 0 {
			s.Fatalf("no IPv6 GID among %v", gids)
		}
		address.GIDIndex = gids[i].Index
		// Linux and snooping switches want to hear of it by MLD. Under sim run the interface is no real one.
		if link, err := net.InterfaceByName(gids[i].Interface); err == nil && s.dev.Host() == host.Local() {
			member := try(net.ListenMulticastUDP("udp6", link, &net.UDPAddr{IP: address.GID[:]})).on(s.bench)
			s.Cleanup(func() { s.ok(member.Close()) })
		}
		return address
	}
	port := try(umad.Open(s.dev.Host(), umad.Config{Device: s.dev.Name(), Port: s.port.Port})).on(s.bench)
	client := sa.Client{Port: port}
	s.Cleanup(func() { s.ok(port.Close()) })
	group := try(client.Join(s.ctx, mad.MCMemberRecord{MGID: address.GID, QKey: uverbs.DefaultQKey, PKey: qp.Endpoint().PKey})).on(s.bench)
	s.Cleanup(func() { _ = client.Leave(context.Background(), group) }) // both sides may be one port
	address.LID, address.SL = group.MLID, group.SL
	return address
}

func datagramMulticast(b *bench) {
	near, stays, _ := b.ud()
	staysCQ := b.far.cq
	b.far.cq = b.far.createCQ(uverbs.CQConfig{})
	leaves := b.far.createQP(uverbs.QPConfig{Type: uverbs.UD})

	group := b.far.joinGroup(stays)
	to := uverbs.Destination{AH: try(b.near.pd.CreateAH(b.near.joinGroup(near))).on(b), QPN: ib.MulticastQPN, QKey: uverbs.DefaultQKey}
	for i, qp := range []*uverbs.QP{stays, leaves} {
		b.ok(qp.Attach(group.GID, group.LID))
		b.ok(qp.Recv(1, b.far.slice(1000*i, 100)))
		b.ok(qp.Recv(1, b.far.slice(1000*i, 100)))
	}
	if b.far.port.LinkLayer == ib.InfiniBand {
		b.far.expectNothing() // the SM programs the switches after it answers
	}
	want := outcome{ID: 1, Op: uverbs.OpRecv, Len: header + 8, Flags: uverbs.HasGRH}
	b.ok(near.SendTo(2, 0, to, b.near.slice(0, 8)))
	b.expectOn(staysCQ, want)
	b.far.expect(want)
	b.sameBytes(b.far.memory[header:][:8], b.near.memory[:8])
	b.sameBytes(b.far.memory[1000+header:][:8], b.near.memory[:8])

	b.ok(leaves.Detach(group.GID, group.LID))
	b.ok(near.SendTo(2, 0, to, b.near.slice(0, 8)))
	b.expectOn(staysCQ, want)
	b.far.expectNothing()
	b.ok(stays.Close()) // while attached
}
