package wire

import (
	"net/netip"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestSize(t *testing.T) {
	v4 := ib.GIDFromAddr(netip.MustParseAddr("10.0.0.1"))
	for want, p := range map[int]Packet{
		290:  {Opcode: UD | SendOnly, Payload: make([]byte, 256)},
		30:   {Opcode: RC | Acknowledge},
		54:   {Opcode: RC | CompareSwap},
		90:   {Opcode: UC | WriteOnlyImmediate, Global: true, Payload: make([]byte, 1)},
		66:   {Framing: RoCEv2, DGID: v4, Opcode: RC | Acknowledge},
		4202: {Framing: RoCEv2, VLAN: 1, Opcode: RC | WriteOnlyImmediate, Payload: make([]byte, MaxPayload)},
	} {
		if got := p.Size(); got != want || got > MaxSize {
			t.Errorf("opcode %#x takes %d bytes, want %d", p.Opcode, got, want)
		}
	}
}

func TestPoolSharesNothing(t *testing.T) {
	var pool Pool
	p := pool.Get()
	p.PSN, p.Resize(1)[0] = 7, 1
	clone := pool.Clone(p)
	p.Payload[0] = 2
	pool.Put(p)
	if again := pool.Get(); clone.PSN != 7 || clone.Payload[0] != 1 || again.PSN != 0 || len(again.Payload) != 0 {
		t.Errorf("clone %+v, recycled %+v", clone, again)
	}
}
