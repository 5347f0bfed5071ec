package conformance_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

var srdCases = []testCase{
	{"SRD/sizes", srdSizes},
	{"SRD/inline data of each length, and immediates", srdInline},
	{"SRD/gather and scatter", srdGather},
	{"SRD/every message of many laps arrives once, in any order", srdStream},
	{"SRD/one QP reaches several", srdFanOut},
	{"SRD/reply to a stranger, and to a known peer", srdReply},
	{"SRD/a send waits for a receive", srdWaitsForReceive},
	{"SRD/what the peer refuses fails alone", srdRemoteErrors},
	{"SRD/a buffer outside its region", srdLocalError},
	{"SRD/full queues", srdFull},
	{"SRD/what it cannot do is refused, with what to do", srdRefusals},
	{"SRD/reset", srdReset},
	{"SRD/one channel serves many CQs", srdChannel},
	{"SRD/a closed QP leaves nothing to the next", srdClosed},
}

var srdReadCases = []testCase{
	{"SRD/read", func(b *bench) { srdRDMA(b, uverbs.OpRead) }},
	{"SRD/a read needs the right key, and a peer that knows this end", srdReadErrors},
}

var srdWriteCases = []testCase{
	{"SRD/write", func(b *bench) { srdRDMA(b, uverbs.OpWrite) }},
	{"SRD/write with an immediate", srdWriteImm},
}

// pair is two SRD QPs, each with a destination for the other.
type pair struct {
	near, far *uverbs.QP
	to, back  uverbs.Destination
}

func (b *bench) srd(config uverbs.QPConfig) (p pair) {
	b.Helper()
	p.near, p.far = b.near.createQP(config), b.far.createQP(config)
	p.to, p.back = b.destination(p.near, p.far), b.destination(p.far, p.near)
	return p
}

func (b *bench) destination(from, to *uverbs.QP) uverbs.Destination {
	b.Helper()
	return try(from.Destination(to.Endpoint(), uverbs.ConnectConfig{})).on(b)
}

// carry sends one message, to show that a pair works.
func (b *bench) carry(p pair, size int) uverbs.Completion {
	b.Helper()
	clear(b.far.memory[:size])
	b.ok(p.far.Recv(1, b.far.slice(0, memorySize))) // which is more than a descriptor's length can say
	b.ok(p.near.SendTo(2, 0, p.to, b.near.slice(0, size)))
	b.near.expect(sent(2))
	c := b.far.expect(received(1, size))
	b.sameBytes(b.far.memory[:size], b.near.memory[:size])
	return c
}

func srdSizes(b *bench) {
	p := b.srd(uverbs.QPConfig{})
	for _, size := range []int{1, 32, 33, 4096, 4097, int(p.near.Service().MaxSend)} {
		equal(b, "the source QPN", b.carry(p, size).SourceQPN, p.near.Number())
	}
	b.ok(errors.Join(p.far.Recv(1), p.near.SendTo(2, 0, p.to)))
	b.near.expect(sent(2))
	b.far.expect(received(1, 0))
}

func srdInline(b *bench) {
	p := b.srd(uverbs.QPConfig{})
	for size := range p.near.Capacity().Inline + 1 {
		data := slices.Clone(b.near.memory[size:][:size])
		b.ok(p.far.Recv(1, b.far.slice(0, 100)))
		b.ok(p.near.SendInlineTo(2, uverbs.More, p.to, data))
		clear(data)
		b.ok(p.near.Ring())
		b.near.expect(sent(2))
		b.far.expect(received(1, size))
		b.sameBytes(b.far.memory[:size], b.near.memory[size:][:size])
	}
	b.ok(p.far.Recv(1, b.far.slice(0, 100)))
	b.ok(p.near.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSendImm, Imm: 0x01020304, To: p.to, Inline: [][]byte{[]byte("hel"), []byte("lo")}}))
	b.near.expect(outcome{ID: 2, Op: uverbs.OpSendImm})
	b.far.expect(outcome{ID: 1, Op: uverbs.OpRecv, Len: 5, Flags: uverbs.HasImm, Imm: 0x01020304})
	b.sameBytes(b.far.memory[:5], []byte("hello"))
}

func srdGather(b *bench) {
	p := b.srd(uverbs.QPConfig{SendBuffers: 2, RecvBuffers: 3, Recvs: 2})
	for round := range 5 { // so that a receive's descriptors wrap
		b.ok(p.far.Recv(1, b.far.slice(2000, 10), b.far.slice(1000, 100), b.far.slice(0, 500)))
		b.ok(p.near.SendTo(2, 0, p.to, b.near.slice(900+round, 50), b.near.slice(round, 250)))
		b.near.expect(sent(2))
		b.far.expect(received(1, 300))
		b.sameBytes(slices.Concat(b.far.memory[2000:][:10], b.far.memory[1000:][:100], b.far.memory[:190]),
			slices.Concat(b.near.memory[900+round:][:50], b.near.memory[round:][:250]))
	}
}

// srdStream keeps the send queue full, and leaves it to the driver to ring before the adapter's limit.
func srdStream(b *bench) {
	const messages, size = 1000, 64
	p := b.srd(uverbs.QPConfig{Sends: 64, Recvs: messages})
	for id := range messages {
		b.ok(p.far.Recv(uint64(id), b.far.slice(id*size, size)))
	}
	var ended []uverbs.Completion
	for id := 0; id < messages; {
		w := uverbs.Work{ID: uint64(id), Op: uverbs.OpSendImm, Imm: uint32(id), Flags: uverbs.More, To: p.to, Buffers: []uverbs.Buffer{b.near.slice(id*size, size)}}
		if err := p.near.Post(&w); err != nil {
			b.refused(err, uverbs.ErrQueueFull)
			ended = append(ended, b.take(b.near.cq, 1+id%20)...)
		} else {
			id++
		}
	}
	b.ok(p.near.Ring())
	sends, imms := map[uint64]bool{}, map[uint32]bool{}
	for _, c := range append(ended, b.take(b.near.cq, messages-len(ended))...) {
		b.ok(c.Err())
		sends[c.ID] = true
	}
	for _, c := range b.take(b.far.cq, messages) {
		b.ok(c.Err())
		imms[c.Imm] = true
		b.sameBytes(b.far.memory[c.ID*size:][:size], b.near.memory[c.Imm*size:][:size])
	}
	equal(b, "the number of different sends", len(sends), messages)
	equal(b, "the number of different messages", len(imms), messages)
}

func srdFanOut(b *bench) {
	const peers = 5
	near := b.near.createQP(uverbs.QPConfig{})
	var numbers []uint32
	for i := range peers {
		far := b.far.createQP(uverbs.QPConfig{QKey: uverbs.DefaultQKey + 1})
		b.ok(far.Recv(uint64(i), b.far.slice(100*i, 100)))
		b.ok(near.SendTo(uint64(i), 0, b.destination(near, far), b.near.slice(100*i, 100)))
		numbers = append(numbers, uint32(far.Number()))
	}
	b.expectEachOnce(b.near.cq, peers)
	for _, c := range b.take(b.far.cq, peers) {
		equal(b, "the receiving QP", uint32(c.QPN), numbers[c.ID])
	}
	b.sameBytes(b.far.memory[:100*peers], b.near.memory[:100*peers])
}

func srdReply(b *bench) {
	p := pair{near: b.near.createQP(uverbs.QPConfig{}), far: b.far.createQP(uverbs.QPConfig{})}
	p.to = b.destination(p.near, p.far)
	for range 2 {
		c := b.carry(p, 8)
		address, err := p.far.ReplyAddress(c, nil)
		if errors.Is(err, errors.ErrUnsupported) && p.back.AH == nil {
			b.Log(err)
			p.back = b.destination(p.far, p.near)
			continue
		}
		equal(b, "the sender's GID", try(address, err).on(b).GID, p.near.Endpoint().GID)
		p.back = uverbs.Destination{AH: try(b.far.pd.CreateAH(address)).on(b), QPN: c.SourceQPN, QKey: uverbs.DefaultQKey}
		b.ok(errors.Join(p.near.Recv(4, b.near.slice(100, 8)), p.far.SendTo(3, 0, p.back, b.far.slice(0, 8))))
		b.far.expect(sent(3))
		b.near.expect(received(4, 8))
	}
}

func srdWaitsForReceive(b *bench) {
	p := b.srd(uverbs.QPConfig{})
	b.ok(p.near.SendTo(2, 0, p.to, b.near.slice(0, 8)))
	b.near.expectNothing()
	b.ok(p.far.Recv(1, b.far.slice(0, 8)))
	b.near.expect(sent(2))
	b.far.expect(received(1, 8))
}

// failsAlone expects one request to fail, and its explanation to hold a phrase.
func (b *bench) failsAlone(qp *uverbs.QP, posted error, status uverbs.Status, phrase string) {
	b.Helper()
	b.ok(posted)
	b.refused(qp.Explain(b.near.expect(failed(9, status))), status, phrase)
}

func srdRemoteErrors(b *bench) {
	p := b.srd(uverbs.QPConfig{RNRRetries: new(0)})
	b.carry(p, 8)
	b.failsAlone(p.near, p.near.SendTo(9, 0, p.to, b.near.slice(0, 77)), uverbs.RNRRetryExceeded, "no receive posted")
	if record := p.near.FlightRecord(5); len(record) != 2 || record[0].ID != 2 || record[1].ID != 9 || !strings.Contains(record[1].Text, "+77 ") {
		b.Errorf("the flight record is\n%v", record)
	}
	gone := b.far.createQP(uverbs.QPConfig{})
	nowhere := b.destination(p.near, gone)
	b.ok(gone.Close())
	b.failsAlone(p.near, p.near.SendTo(9, 0, nowhere, b.near.slice(0, 8)), uverbs.RemoteInvalidRDRequest, "no such QP")
	b.carry(p, 8)
	b.ok(p.far.Recv(1, b.far.slice(0, 7)))
	b.failsAlone(p.near, p.near.SendTo(9, 0, p.to, b.near.slice(0, 8)), uverbs.RemoteInvalidRequest, "too short")
	equal(b, "the state", try(p.near.Query()).on(b).State, uverbs.QPReadyToSend)
}

func srdLocalError(b *bench) {
	p := b.srd(uverbs.QPConfig{})
	outside := b.near.slice(memorySize-8, 8)
	outside.Len++
	b.failsAlone(p.near, p.near.SendTo(9, 0, p.to, outside), uverbs.LocalProtectionError, "outside its region")
}

func srdFull(b *bench) {
	p := b.srd(uverbs.QPConfig{Sends: 5, Recvs: 5})
	most := p.near.Capacity()
	for range most.Sends {
		b.ok(p.near.SendTo(1, uverbs.More, p.to, b.near.slice(0, 8))) // far has no receive
	}
	b.exceeds(p.near.SendTo(1, 0, p.to, b.near.slice(0, 8)), uverbs.ErrQueueFull, most.Sends)
	posted, err := p.near.RecvBatch(slices.Repeat([]uverbs.Receive{{Buffer: b.near.slice(100, 8)}}, most.Recvs+2))
	equal(b, "the number posted", posted, most.Recvs)
	b.exceeds(err, uverbs.ErrQueueFull, most.Recvs)
	equal(b, "the allocations of a refusal", testing.AllocsPerRun(100, func() { _ = p.near.Recv(1, b.near.slice(100, 8)) }), 0)
}

func srdRefusals(b *bench) {
	p, s := b.srd(uverbs.QPConfig{SendBuffers: 2}), b.near
	one, service, remote := s.slice(0, 8), p.near.Service(), b.far.mr.Remote()
	_, err := s.pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Type: uverbs.RC})
	b.refused(err, errors.ErrUnsupported, "use SRD")
	_, err = s.pd.CreateSRQ(uverbs.SRQConfig{})
	b.refused(err, errors.ErrUnsupported, "one SRD QP")
	_, err = s.pd.Register(s.memory, uverbs.RemoteAtomic)
	b.refused(err, syscall.EOPNOTSUPP, "access rights are LocalWrite")
	_, err = s.pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Type: uverbs.SRD, Sends: service.Limits.Sends + 1})
	b.exceeds(err, syscall.EINVAL, service.Limits.Sends)
	_, err = s.pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Type: uverbs.SRD, Recvs: service.Limits.Recvs, RecvBuffers: 2})
	b.refused(err, syscall.EINVAL, "lower Recvs")
	b.refused(s.cq.Resize(10), errors.ErrUnsupported, "depth")
	b.refused(s.cq.Arm(true), errors.ErrUnsupported)
	b.refused(p.near.Connect(p.far.Endpoint(), uverbs.ConnectConfig{}), syscall.EINVAL, "SRD", "Destination")

	b.refused(p.near.Post(&uverbs.Work{Op: uverbs.OpFetchAdd, To: p.to, Remote: remote, Buffers: []uverbs.Buffer{one}}), errors.ErrUnsupported, "send the operation")
	b.refused(p.near.Send(1, 0, one), uverbs.ErrInvalidWork, "destination")
	b.refused(p.near.SendTo(1, uverbs.Unsignaled, p.to, one), uverbs.ErrInvalidWork, "Unsignaled")
	b.refused(p.near.SendInlineTo(1, uverbs.Fence, p.to, nil), uverbs.ErrInvalidWork, "Fence")
	b.refused(p.near.SendTo(1, 0, uverbs.Destination{AH: p.to.AH, QPN: 1 << 16}, one), uverbs.ErrInvalidWork, "16 bits")
	b.refused(p.near.SendTo(1, 0, p.back, one), uverbs.ErrInvalidWork, "another PD")
	b.exceeds(p.near.SendTo(1, 0, p.to, s.slice(0, int(service.MaxSend)+1)), uverbs.ErrInvalidWork, int(service.MaxSend))
	b.exceeds(p.near.SendInlineTo(1, 0, p.to, make([]byte, service.Limits.Inline+1)), uverbs.ErrInlineTooLong, service.Limits.Inline)
	if service.Has(uverbs.OpWrite) {
		b.refused(p.near.Post(&uverbs.Work{Op: uverbs.OpWrite, To: p.to, Remote: remote, Inline: [][]byte{{1}}}), uverbs.ErrInvalidWork, "registered buffer")
		b.exceeds(p.near.Post(&uverbs.Work{Op: uverbs.OpWrite, To: p.to, Remote: remote, Buffers: []uverbs.Buffer{one, one}}), uverbs.ErrTooManyBuffers, 1)
		b.exceeds(p.near.WriteTo(1, 0, p.to, uverbs.Remote{}, uverbs.Buffer{Len: uint32(service.MaxRDMA) + 1}), uverbs.ErrInvalidWork, int(service.MaxRDMA))
	} else {
		b.refused(p.near.WriteTo(1, 0, p.to, remote, one), errors.ErrUnsupported, "this generation", "use a send")
	}
	b.carry(p, 8)
}

func srdReset(b *bench) {
	p := b.srd(uverbs.QPConfig{Sends: 32})
	for range p.near.Capacity().Sends + 3 { // into the lap whose phase is 1
		b.carry(p, 8)
	}
	b.ok(errors.Join(p.near.Recv(7, b.near.slice(100, 8)), p.near.Flush()))
	b.refused(p.near.SendTo(1, 0, p.to), uverbs.ErrNotReady, "Reset")
	b.refused(p.near.Recv(1), uverbs.ErrNotReady, "Reset")
	b.ok(errors.Join(p.near.Reset(), p.far.Reset()))
	b.carry(p, 100)
}

func srdChannel(b *bench) {
	channel := try(b.far.dev.CreateChannel()).on(b)
	var cqs []*uverbs.CQ
	var pairs []pair
	for range 3 {
		b.far.cq = b.far.createCQ(uverbs.CQConfig{Channel: channel, Depth: 8})
		cqs, pairs = append(cqs, b.far.cq), append(pairs, b.srd(uverbs.QPConfig{}))
		if err := b.far.cq.Arm(false); errors.Is(err, errors.ErrUnsupported) {
			b.Log(err)
			return
		}
	}
	for _, i := range []int{2, 0, 2, 2, 1, 2, 2} { // the count of events has two bits
		b.ok(errors.Join(pairs[i].far.Recv(uint64(i), b.far.slice(0, 8)), pairs[i].near.SendTo(0, 0, pairs[i].to, b.near.slice(0, 8))))
		equal(b, "the CQ that fired", try(channel.Wait(b.ctx)).on(b), cqs[i])
		b.expectOn(cqs[i], received(uint64(i), 8))
		b.ok(cqs[i].Arm(false))
	}
}

func srdClosed(b *bench) {
	b.misuses(sim.CheckBuffers)
	var out [4]uverbs.Completion
	for range 3 {
		p := b.srd(uverbs.QPConfig{})
		b.carry(p, 8)
		try(b.far.cq.Poll(out[:])).on(b) // from now on, nobody else may tidy the CQ
		b.ok(errors.Join(p.far.Recv(7, b.far.slice(0, 8)), p.near.SendTo(8, 0, p.to, b.near.slice(0, 8))))
		b.near.expect(sent(8))
		b.ok(p.far.Close())
	}
}

func srdRDMA(b *bench, op uverbs.Op) {
	p := b.srd(uverbs.QPConfig{})
	for _, size := range []int{1, 100, 8929, memorySize - 5} {
		want := outcome{ID: 1, Op: op}
		copy(b.near.memory, random(memorySize, byte(size)+3))
		if local, remote := b.near.slice(3, size), b.far.mr.Remote().At(5); op == uverbs.OpRead {
			want.Len = size
			b.ok(p.near.ReadFrom(1, 0, p.to, remote, local))
		} else {
			b.ok(p.near.WriteTo(1, 0, p.to, remote, local))
		}
		b.near.expect(want)
		b.sameBytes(b.near.memory[3:][:size], b.far.memory[5:][:size])
	}
	b.far.expectNothing()
}

func srdWriteImm(b *bench) {
	const size = 200_000 // whose length takes both halves in a completion
	p := b.srd(uverbs.QPConfig{})
	from, into := b.near.register(random(size, 3), 0), b.far.register(make([]byte, size), uverbs.RemoteWrite)
	b.ok(p.far.Recv(1, b.far.slice(0, 8)))
	b.ok(p.near.Post(&uverbs.Work{ID: 2, Op: uverbs.OpWriteImm, Imm: 77, To: p.to, Remote: into.Remote(), Buffers: []uverbs.Buffer{from.Slice(0, size)}}))
	b.far.expect(outcome{ID: 1, Op: uverbs.OpRecvWrite, Len: size, Flags: uverbs.HasImm, Imm: 77})
	b.sameBytes(into.Bytes(), from.Bytes())
	b.near.expect(outcome{ID: 2, Op: uverbs.OpWriteImm})
}

func srdReadErrors(b *bench) {
	p := pair{near: b.near.createQP(uverbs.QPConfig{}), far: b.far.createQP(uverbs.QPConfig{})}
	p.to = b.destination(p.near, p.far)
	if p.near.Endpoint().GID != p.far.Endpoint().GID { // an adapter that talks to itself has just made that handle
		b.failsAlone(p.near, p.near.ReadFrom(9, 0, p.to, b.far.mr.Remote(), b.near.slice(0, 8)), uverbs.RemoteOperationError, "address handle")
	}
	p.back = b.destination(p.far, p.near)
	private := b.far.register(make([]byte, 8), uverbs.LocalWrite)
	b.failsAlone(p.near, p.near.ReadFrom(9, 0, p.to, private.Remote(), b.near.slice(0, 8)), uverbs.RemoteAccessError, "key")
	b.carry(p, 8)
}
