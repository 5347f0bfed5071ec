package conformance_test

import (
	"context"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// sizes lie either side of the lengths at which padding and packets change.
func (b *bench) sizes() []int {
	mtu := min(b.near.port.ActiveMTU, b.far.port.ActiveMTU).Bytes()
	return []int{0, 1, 3, 4, 32, 33, 65, mtu - 1, mtu, mtu + 1, 3*mtu + 5}
}

// eachConnected makes a case for RC and one for UC.
func eachConnected(name string, run func(b *bench, near, far *uverbs.QP)) (both []testCase) {
	for _, transport := range []uverbs.QPType{uverbs.RC, uverbs.UC} {
		both = append(both, testCase{name + " on " + transport.String(), func(b *bench) {
			near, far := b.connect(uverbs.QPConfig{Type: transport, SendBuffers: 3, RecvBuffers: 3, Inline: 200})
			run(b, near, far)
		}})
	}
	return both
}

var sendCases = slices.Concat(
	eachConnected("send/sizes", func(b *bench, near, far *uverbs.QP) {
		for _, size := range b.sizes() {
			want := slices.Clone(b.far.memory)
			copy(want[5:], b.near.memory[size:][:size])
			b.ok(far.Recv(1, b.far.slice(5, size+100)))
			b.ok(near.Send(2, 0, b.near.slice(size, size)))
			equal(b, "the sender's QPN", b.near.expect(sent(2)).QPN, near.Number())
			equal(b, "the receiver's QPN", b.far.expect(received(1, size)).QPN, far.Number())
			b.sameBytes(b.far.memory, want)
		}
	}),
	eachConnected("send/no buffers", func(b *bench, near, far *uverbs.QP) {
		b.ok(far.Recv(1))
		b.ok(near.Send(2, 0))
		b.near.expect(sent(2))
		b.far.expect(received(1, 0))
	}),
	eachConnected("send/gather and scatter", func(b *bench, near, far *uverbs.QP) {
		from, to := b.near.memory, b.far.memory
		b.ok(far.Recv(1, b.far.slice(20000, 7), b.far.slice(10000, 4500), b.far.slice(0, 1000)))
		b.ok(near.Send(2, 0, b.near.slice(9000, 5000), b.near.slice(1, 0), b.near.slice(3, 11)))
		b.far.expect(received(1, 5011))
		b.sameBytes(slices.Concat(to[20000:][:7], to[10000:][:4500], to[:504]), slices.Concat(from[9000:][:5000], from[3:][:11]))
	}),
	eachConnected("send/inline data is copied at once", func(b *bench, near, far *uverbs.QP) {
		for _, size := range []int{2, 45, near.Capacity().Inline} {
			data := random(size, 7)
			b.ok(far.Recv(1, b.far.slice(0, size)))
			b.ok(near.SendInline(2, uverbs.More, data[:1], data[1:]))
			clear(data)
			b.ok(near.Ring())
			b.far.expect(received(1, size))
			b.sameBytes(b.far.memory[:size], random(size, 7))
		}
	}),
	eachConnected("send/immediate", func(b *bench, near, far *uverbs.QP) {
		b.ok(far.Recv(1, b.far.slice(0, 8)))
		b.ok(near.Post(&uverbs.Work{ID: 2, Op: uverbs.OpSendImm, Imm: 0x01020304, Buffers: []uverbs.Buffer{b.near.slice(0, 8)}}))
		b.near.expect(outcome{ID: 2, Op: uverbs.OpSendImm})
		b.far.expect(outcome{ID: 1, Op: uverbs.OpRecv, Len: 8, Flags: uverbs.HasImm, Imm: 0x01020304})
	}),
	[]testCase{
		{"send/order holds as the rings wrap", sendAroundTheRings},
		{"send/unsignalled sends free their slots", sendUnsignalled},
		{"send/only a solicited message wakes a receiver that asks", sendSolicited},
		{"send/waits for a late receive", sendBeforeReceive},
		{"send/UC drops a message that has no receive", sendUnreliablyToNobody},
		{"send/the smallest path MTU", sendSmallPackets},
		{"send/the longest message", sendLongest},
	},
)

func sendAroundTheRings(b *bench) {
	const batch, rounds = 5, 24
	nearCQ, farCQ := b.near.createCQ(uverbs.CQConfig{Depth: batch}), b.far.createCQ(uverbs.CQConfig{Depth: batch})
	near, far := b.join(
		b.near.createQP(uverbs.QPConfig{SendCQ: nearCQ, Sends: batch, Inline: 150}),
		b.far.createQP(uverbs.QPConfig{SendCQ: farCQ, Recvs: batch}), uverbs.ConnectConfig{})
	for round := range rounds {
		var sends, receives []outcome
		offset := round * batch * 150
		for i := range batch {
			id, size := uint64(round*batch+i), 1+(round*batch+i)*37%150 // WQEs of one to three blocks
			b.ok(far.Recv(id, b.far.slice(offset, size)))
			b.ok(near.SendInline(id, uverbs.More, b.near.memory[offset:][:size]))
			sends, receives, offset = append(sends, sent(id)), append(receives, received(id, size)), offset+size
		}
		b.ok(near.Ring())
		b.expectOn(nearCQ, sends...)
		b.expectOn(farCQ, receives...)
		b.sameBytes(b.far.memory[round*batch*150:offset], b.near.memory[round*batch*150:offset])
	}
}

func sendUnsignalled(b *bench) {
	near, far := b.connect(uverbs.QPConfig{Sends: 4})
	depth := near.Capacity().Sends
	for round := range uint64(3) {
		for i := range depth {
			flags := uverbs.Unsignaled
			if i == depth-1 {
				flags = 0
			}
			b.ok(far.Recv(0, b.far.slice(0, 8)))
			b.ok(near.Send(round, flags, b.near.slice(0, 8)))
		}
		b.near.expect(sent(round))
		b.far.expect(slices.Repeat([]outcome{received(0, 8)}, depth)...)
	}
	b.near.expectNothing()
}

func sendSolicited(b *bench) {
	channel := try(b.far.dev.CreateChannel()).on(b)
	b.far.cq = b.far.createCQ(uverbs.CQConfig{Channel: channel})
	near, far := b.rc()
	b.ok(b.far.cq.Arm(true))

	b.ok(far.Recv(1))
	b.ok(near.Send(1, 0))
	b.near.expect(sent(1))
	_, err := channel.Wait(b.briefly())
	b.refused(err, context.DeadlineExceeded)

	b.ok(far.Recv(2))
	b.ok(near.Send(2, uverbs.Solicited))
	equal(b, "the CQ that fired", try(channel.Wait(b.ctx)).on(b), b.far.cq)
	b.far.expect(received(1, 0), received(2, 0))
}

func sendBeforeReceive(b *bench) {
	near, far := b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{}), uverbs.ConnectConfig{RNRDelay: time.Millisecond})
	b.ok(near.Send(1, 0, b.near.slice(0, 8)))
	b.near.expectNothing()
	b.ok(far.Recv(2, b.far.slice(0, 8)))
	b.near.expect(sent(1))
	b.far.expect(received(2, 8))
}

func sendUnreliablyToNobody(b *bench) {
	near, far := b.connect(uverbs.QPConfig{Type: uverbs.UC})
	b.ok(near.Send(1, 0, b.near.slice(0, 8)))
	b.near.expect(sent(1))
	// Packets keep their order, so once this write shows the send has been dropped.
	clear(b.far.memory[:8])
	b.ok(near.Write(2, 0, b.far.mr.Remote(), b.near.slice(0, 8)))
	b.near.expect(written(2))
	reader, _ := b.rc()
	b.eventually("the write arrives", func() bool {
		b.ok(reader.Read(3, 0, b.far.mr.Remote(), b.near.slice(8, 8)))
		b.take(b.near.cq, 1)
		return slices.Equal(b.near.memory[8:16], b.near.memory[:8])
	})
	b.transfer(near, far, 16)
}

func sendSmallPackets(b *bench) {
	near, far := b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{}), uverbs.ConnectConfig{MTU: ib.MTU256})
	b.transfer(near, far, 20001)
}

// Every buffer of the message is the same memory, so that little is pinned.
func sendLongest(b *bench) {
	const parts = 16
	size := int(min(b.near.port.MaxMessage, b.far.port.MaxMessage, b.longest))
	part := size / parts
	from, to := b.near.register(random(part, 3), 0), b.far.register(make([]byte, part), uverbs.LocalWrite)
	near, far := b.connect(uverbs.QPConfig{Sends: 2, Recvs: 2, SendBuffers: parts + 1, RecvBuffers: parts})
	message := slices.Repeat([]uverbs.Buffer{from.Slice(0, part)}, parts)
	b.ok(far.Recv(1, slices.Repeat([]uverbs.Buffer{to.Slice(0, part)}, parts)...))
	b.ok(near.Send(2, 0, message...))
	b.near.expect(sent(2))
	b.far.expect(received(1, size))
	b.sameBytes(to.Bytes(), from.Bytes())

	if int64(size) == b.near.port.MaxMessage && !b.onRXE("does not hold a user's send to the port's maximum") {
		b.ok(near.Send(3, 0, append(message, from.Slice(0, 1))...))
		b.near.expect(failed(3, uverbs.LocalLengthError))
	}
}
