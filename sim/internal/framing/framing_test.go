package framing

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func gid(s string) ib.GID { return ib.GIDFromAddr(netip.MustParseAddr(s)) }

// everyPacket returns each operation of each transport in each framing, with
// no two fields alike.
func everyPacket() (all []*wire.Packet) {
	routes := []wire.Packet{
		{},
		{Global: true, SGID: gid("fe80::1"), DGID: gid("fe80::2")},
		{Framing: wire.RoCEv1, SGID: gid("fe80::1"), DGID: gid("fe80::2")},
		{Framing: wire.RoCEv2, SGID: gid("10.0.0.1"), DGID: gid("10.0.0.2")},
		{Framing: wire.RoCEv2, SGID: gid("2001:db8::1"), DGID: gid("2001:db8::2"), VLAN: 7},
	}
	opcodes := []wire.Opcode{wire.UD | wire.SendOnly, wire.UD | wire.SendOnlyImmediate, wire.SendLastInvalidate, wire.SendOnlyInvalidate}
	for op := range wire.FetchAdd + 1 {
		if opcodes = append(opcodes, wire.RC|op); op < wire.ReadRequest {
			opcodes = append(opcodes, wire.UC|op)
		}
	}
	for _, route := range routes {
		for _, op := range opcodes {
			n := len(all)
			p := route
			p.Opcode, p.VL, p.SL, p.SLID, p.DLID, p.HopLimit = op, ib.VL(n%8), ib.SL(n%16), 0x102, 0x304, 64
			p.SrcMAC, p.DstMAC = wire.MAC{2, 5: 1}, wire.MAC{2, 5: 2}
			p.PKey, p.DestQP, p.PSN, p.QKey, p.SrcQP = 0x8005, ib.QPN(0x060700+n), ib.PSN(0xfff000+n), 0x08090a0b, 0x0c0d0e
			p.VA, p.RKey, p.DMALength, p.SwapAdd, p.Compare = 0x1112131415161718, 0x21222324, 0x31323334, 0x41424344, 0x51525354
			p.Syndrome, p.MSN, p.Original, p.Immediate, p.InvalidateKey = 0x1f, 0x616263, 0x71727374, 0x81828384, 0x91929394
			if operation := op.Operation(); operation != wire.ReadRequest && (operation < wire.Acknowledge || operation > wire.FetchAdd) {
				p.Payload = bytes.Repeat([]byte{0x7b}, 60+n%4)
			}
			all = append(all, &p)
		}
	}
	return all
}

func TestFramesHaveTheModelledSizeAndTrueCRCs(t *testing.T) {
	empty := &wire.Packet{Framing: wire.RoCEv2, SGID: gid("10.0.0.1"), DGID: gid("10.0.0.2"), Opcode: wire.SendOnly}
	for _, p := range append(everyPacket(), empty) {
		frame, want := Frame(p), p.Size()
		if p.Framing != wire.InfiniBand {
			want = max(want-ethernetFCS, 60)
		}
		decoded := frame.Decode()
		if err := packet.Verify(decoded); err != nil || len(frame.Data) != want || decoded.ErrorLayer() != nil {
			t.Errorf("%v: %d bytes, want %d: %v", frame, len(frame.Data), want, err)
		}
		if payload := decoded.ApplicationLayer(); p.Payload != nil && !bytes.Equal(payload.Payload(), p.Payload) {
			t.Errorf("%v carries %x", frame, payload.Payload())
		}
		if p.Corrupt = true; !errors.Is(packet.Verify(Frame(p).Decode()), packet.ErrCRC) {
			t.Errorf("%v has good CRCs when corrupt", frame)
		}
	}
}
