//go:build judge

package framing

import (
	"bytes"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// TestJudgeTsharkReadsEveryField sets tshark's reading of each header against
// the packet that the simulator holds.
func TestJudgeTsharkReadsEveryField(t *testing.T) {
	onInfiniBand := func(p *wire.Packet) bool { return p.Framing == wire.InfiniBand }
	always := func(*wire.Packet) bool { return true }
	with := func(header wire.Trait) func(*wire.Packet) bool {
		return func(p *wire.Packet) bool { return p.Opcode.Has(header) }
	}
	fields := []struct {
		name    string
		present func(*wire.Packet) bool
		value   func(*wire.Packet) uint64
	}{
		{"lrh.vl", onInfiniBand, func(p *wire.Packet) uint64 { return uint64(p.VL) }},
		{"lrh.sl", onInfiniBand, func(p *wire.Packet) uint64 { return uint64(p.SL) }},
		{"lrh.slid", onInfiniBand, func(p *wire.Packet) uint64 { return uint64(p.SLID) }},
		{"lrh.dlid", onInfiniBand, func(p *wire.Packet) uint64 { return uint64(p.DLID) }},
		{"bth.opcode", always, func(p *wire.Packet) uint64 { return uint64(p.Opcode) }},
		{"bth.padcnt", always, func(p *wire.Packet) uint64 { return uint64(p.Pad()) }},
		{"bth.p_key", always, func(p *wire.Packet) uint64 { return uint64(p.PKey) }},
		{"bth.destqp", always, func(p *wire.Packet) uint64 { return uint64(p.DestQP) }},
		{"bth.psn", always, func(p *wire.Packet) uint64 { return uint64(p.PSN) }},
		{"deth.q_key", with(wire.DETH), func(p *wire.Packet) uint64 { return uint64(p.QKey) }},
		{"deth.srcqp", with(wire.DETH), func(p *wire.Packet) uint64 { return uint64(p.SrcQP) }},
		{"reth.va", with(wire.RETH | wire.AtomicETH), func(p *wire.Packet) uint64 { return p.VA }},
		{"reth.r_key", with(wire.RETH | wire.AtomicETH), func(p *wire.Packet) uint64 { return uint64(p.RKey) }},
		{"reth.dmalen", with(wire.RETH), func(p *wire.Packet) uint64 { return uint64(p.DMALength) }},
		{"atomiceth.swapdt", with(wire.AtomicETH), func(p *wire.Packet) uint64 { return p.SwapAdd }},
		{"atomiceth.cmpdt", with(wire.AtomicETH), func(p *wire.Packet) uint64 { return p.Compare }},
		{"aeth.syndrome", with(wire.AETH), func(p *wire.Packet) uint64 { return uint64(p.Syndrome) }},
		{"aeth.msn", with(wire.AETH), func(p *wire.Packet) uint64 { return uint64(p.MSN) }},
		{"atomicacketh.origremdt", with(wire.AtomicAckETH), func(p *wire.Packet) uint64 { return p.Original }},
		{"immdt", with(wire.ImmDt), func(p *wire.Packet) uint64 { return uint64(p.Immediate) }},
		{"ieth", with(wire.IETH), func(p *wire.Packet) uint64 { return uint64(p.InvalidateKey) }},
	}
	args := []string{"-r", "-", "-T", "fields", "-E", "occurrence=l", "-e", "_ws.malformed"}
	for _, field := range fields {
		args = append(args, "-e", "infiniband."+field.name)
	}

	for _, link := range []ib.LinkLayer{ib.InfiniBand, ib.Ethernet} {
		var capture bytes.Buffer
		var sent []*wire.Packet
		w := packet.NewWriter(&capture, link)
		for _, p := range everyPacket() {
			if onInfiniBand(p) == (link == ib.InfiniBand) {
				w.Write(Frame(p))
				sent = append(sent, p)
			}
		}
		tshark := exec.CommandContext(t.Context(), "tshark", args...)
		tshark.Stdin = &capture
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		out, err := tshark.Output()
		rows := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
		if err != nil || len(rows) != len(sent) {
			t.Fatalf("tshark read %d of %d frames: %v", len(rows), len(sent), err)
		}
		for i, p := range sent {
			columns := strings.Split(rows[i], "\t")
			if columns[0] != "" {
				t.Errorf("%v: %s", Frame(p), columns[0])
			}
			for j, field := range fields {
				text := columns[j+1]
				if !strings.Contains(field.name, ".") && text != "" { // shown as bytes
					text = "0x" + text
				}
				if got, err := strconv.ParseUint(text, 0, 64); field.present(p) != (err == nil) || err == nil && got != field.value(p) {
					t.Errorf("%v: tshark's %s is %q", Frame(p), field.name, text)
				}
			}
		}
	}
}
