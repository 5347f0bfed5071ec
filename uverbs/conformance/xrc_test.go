package conformance_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

var xrcCases = []testCase{
	{"XRC/one connection reaches several SRQs", xrcSeveralSRQs},
	{"XRC/keys count in the PD of the SRQ", xrcRDMA},
	{"XRC/an SRQ of another domain is refused", xrcForeignSRQ},
	{"XRC/waits for a receive", xrcWaitsForReceive},
	{"XRC/processes share a domain and a target", xrcSharing},
	{"XRC/refusals", xrcRefusals},
}

func (s *side) xrcDomain(file *os.File) *uverbs.XRCDomain {
	s.Helper()
	return try(s.dev.OpenXRCDomain(file)).on(s.bench)
}

func (s *side) xrcSRQ(domain *uverbs.XRCDomain) *uverbs.SRQ {
	s.Helper()
	return try(s.pd.CreateSRQ(uverbs.SRQConfig{Recvs: 4, Domain: domain, CQ: s.cq})).on(s.bench)
}

// xrc connects a near sender to a far target.
func (b *bench) xrc(domain *uverbs.XRCDomain) (sender, target *uverbs.QP) {
	b.Helper()
	target = try(domain.CreateTarget(uverbs.QPConfig{Port: b.far.port.Port})).on(b)
	return b.join(b.near.createQP(uverbs.QPConfig{Type: uverbs.XRCSend}), target, uverbs.ConnectConfig{})
}

// neighbour opens the side's device again, as another process would.
func (s *side) neighbour() *side {
	return s.open(place{host: s.dev.Host(), device: s.dev.Info().Name, port: s.port.Port}, 3)
}

// transferTo sends one message to an SRQ of the side.
func (s *side) transferTo(srq *uverbs.SRQ, sender *uverbs.QP, size int) uverbs.Completion {
	s.Helper()
	clear(s.memory[:size])
	s.ok(srq.Recv(1, s.slice(0, size)))
	s.ok(sender.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSend, SRQ: srq.Number(), Buffers: []uverbs.Buffer{s.near.slice(0, size)}}))
	s.near.expect(sent(2))
	c := s.expect(received(1, size))
	s.sameBytes(s.memory[:size], s.near.memory[:size])
	return c
}

func xrcSeveralSRQs(b *bench) {
	domain, other := b.far.xrcDomain(nil), *b.far
	other.cq = other.createCQ(uverbs.CQConfig{})
	sender, target := b.xrc(domain)
	first, second := b.far.xrcSRQ(domain), other.xrcSRQ(domain)
	for i := range 3 * first.Capacity().Recvs {
		equal(b, "the receiving QPN", b.far.transferTo(first, sender, 1+1000*i).QPN, target.Number())
		other.transferTo(second, sender, 10)
	}
	b.ok(first.Recv(3, b.far.slice(0, 10)))
	b.ok(sender.Post(&uverbs.Work{Op: uverbs.OpSendImm, Imm: 7, SRQ: first.Number(), Inline: [][]byte{[]byte("inline")}}))
	b.far.expect(outcome{ID: 3, Op: uverbs.OpRecv, Len: 6, Flags: uverbs.HasImm, Imm: 7})
	b.sameBytes(b.far.memory[:6], []byte("inline"))
}

func xrcRDMA(b *bench) {
	const size = 20000
	domain, other := b.far.xrcDomain(nil), *b.far
	other.pd = try(other.dev.AllocPD()).on(b)
	other.memory = random(memorySize, 4)
	other.mr = other.register(other.memory, allAccess)
	sender, _ := b.xrc(domain)
	first, second := b.far.xrcSRQ(domain), other.xrcSRQ(domain)
	post := func(op uverbs.Op, srq *uverbs.SRQ, remote uverbs.Remote, flags uverbs.Flags, local uverbs.Buffer) {
		b.ok(sender.Post(&uverbs.Work{Op: op, Flags: flags, SRQ: srq.Number(), Remote: remote, Operand: 5, Buffers: []uverbs.Buffer{local}}))
	}

	// The write for one SRQ arrives while the read for the other is being answered.
	post(uverbs.OpRead, first, b.far.mr.Remote(), uverbs.More, b.near.slice(0, size))
	post(uverbs.OpWrite, second, other.mr.Remote(), 0, b.near.slice(size, size))
	b.near.expect(outcome{Op: uverbs.OpRead, Len: size}, written(0))
	b.sameBytes(b.near.memory[:size], b.far.memory[:size])
	b.sameBytes(other.memory[:size], b.near.memory[size:][:size])

	if b.near.hasAtomics() && b.far.hasAtomics() {
		clear(other.memory[:8])
		post(uverbs.OpFetchAdd, second, other.mr.Remote(), 0, b.near.slice(0, 8))
		b.near.expect(outcome{Op: uverbs.OpFetchAdd, Len: 8})
		equal(b, "the sum", binary.NativeEndian.Uint64(other.memory), 5)
	}
	post(uverbs.OpWrite, first, other.mr.Remote(), 0, b.near.slice(0, 8))
	b.near.expect(failed(0, uverbs.RemoteAccessError))
}

func xrcForeignSRQ(b *bench) {
	sender, target := b.xrc(b.far.xrcDomain(nil))
	foreign := b.far.xrcSRQ(b.far.xrcDomain(nil))
	b.ok(foreign.Recv(1, b.far.slice(0, 10)))
	b.ok(sender.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSend, SRQ: foreign.Number()}))
	b.near.expect(failed(2, uverbs.RemoteInvalidRequest))
	b.expectState(target, uverbs.QPError)
	b.far.expectNothing()
}

func xrcWaitsForReceive(b *bench) {
	domain := b.far.xrcDomain(nil)
	sender, _ := b.xrc(domain)
	srq := b.far.xrcSRQ(domain)
	b.ok(sender.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSend, SRQ: srq.Number()}))
	b.near.expectNothing()
	b.ok(srq.Recv(1))
	b.near.expect(sent(2))
	b.far.expect(received(1, 0))
}

func xrcSharing(b *bench) {
	name := filepath.Join(b.TempDir(), "domain")
	open := func(s *side) *uverbs.XRCDomain {
		file := try(os.Create(name)).on(b)
		defer file.Close()
		return s.xrcDomain(file)
	}
	second := b.far.neighbour()
	ours, theirs := open(b.far), open(second)
	sender, target := b.xrc(ours)
	srq := second.xrcSRQ(theirs)
	second.transferTo(srq, sender, 100)

	_, err := second.xrcDomain(nil).OpenTarget(target.Number())
	b.refused(err, syscall.EINVAL, "no target")
	opened := try(theirs.OpenTarget(target.Number())).on(b)

	// When a target fails, only its maker hears of it.
	intruder, victim := b.xrc(ours)
	shared := try(theirs.OpenTarget(victim.Number())).on(b)
	b.ok(intruder.Post(&uverbs.Work{ID: 3, Op: uverbs.OpWrite, SRQ: srq.Number(), Remote: uverbs.Remote{Key: 0xbad00}, Inline: [][]byte{{1}}}))
	b.near.expect(failed(3, uverbs.RemoteAccessError))
	b.far.expectEvent(uverbs.Event{Type: uverbs.EventQPAccessError, QP: victim})
	if event, err := second.dev.NextEvent(b.briefly()); err == nil {
		b.Errorf("the process that opened the target got %v", event)
	}
	b.ok(shared.Close())

	b.ok(ours.Close())
	second.transferTo(srq, sender, 200)
	b.ok(opened.Close())
	_, err = theirs.OpenTarget(target.Number())
	b.refused(err, syscall.EINVAL, "no target")
}

func xrcRefusals(b *bench) {
	domain := b.far.xrcDomain(nil)
	sender, target := b.xrc(domain)
	rc, _ := b.rc()
	b.refused(sender.Send(0, 0, b.near.slice(0, 1)), uverbs.ErrInvalidWork, "SRQ")
	b.refused(sender.Recv(0), uverbs.ErrInvalidWork, "only sends")
	b.refused(rc.Post(&uverbs.Work{Op: uverbs.OpSend, SRQ: 1}), uverbs.ErrInvalidWork, "SRQ")
	b.refused(target.Send(0, 0), uverbs.ErrInvalidWork, "no queues")
	b.refused(target.Recv(0), uverbs.ErrInvalidWork, "no queues")

	_, err := b.far.pd.CreateSRQ(uverbs.SRQConfig{Domain: domain})
	b.refused(err, syscall.EINVAL, "CQ")
	_, err = b.far.pd.CreateQP(uverbs.QPConfig{SendCQ: b.far.cq, SRQ: b.far.xrcSRQ(domain)})
	b.refused(err, syscall.EINVAL, "XRC")
	_, err = b.far.pd.CreateQP(uverbs.QPConfig{SendCQ: b.far.cq, Type: uverbs.XRCRecv})
	b.refused(err, syscall.EINVAL, "CreateTarget")
	_, err = domain.CreateTarget(uverbs.QPConfig{SendCQ: b.far.cq})
	b.refused(err, syscall.EINVAL, "no CQ")

	b.ok(target.Drain(b.ctx, nil))
	b.ok(target.Reset())
	b.ok(sender.Reset())
	b.join(sender, target, uverbs.ConnectConfig{})
	b.far.transferTo(b.far.xrcSRQ(domain), sender, 10)
}
