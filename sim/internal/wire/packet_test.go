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

func TestPacketsOutliveTheirLoan(t *testing.T) {
	var (
		pool    Pool
		loan    Loan
		flying  []*Packet
		message = make([]byte, 200)
	)
	for i := range message {
		p := pool.Get()
		message[i] = byte(i)
		if loan.Lend(p, message[i:i+1]); i%3 == 0 {
			flying = append(flying, p)
		} else {
			pool.Put(p)
		}
	}
	other := pool.Get()
	if other.Resize(1)[0] = 77; message[len(message)-1] != 199 {
		t.Error("a recycled packet wrote to the memory that it had borrowed")
	}
	loan.End()
	clear(message)
	for i, p := range append(flying, other) {
		if want := byte(3 * i); len(p.Payload) != 1 || p != other && p.Payload[0] != want || p == other && p.Payload[0] != 77 {
			t.Errorf("packet %d holds %v", i, p.Payload)
		}
	}
}
