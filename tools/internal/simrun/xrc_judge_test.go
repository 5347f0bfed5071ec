//go:build judge && linux

package simrun_test

import (
	"fmt"
	"testing"
)

func TestJudgeXRCPingpong(t *testing.T) {
	const size, count = 4096, 20
	for topology, flags := range map[string]string{"pair": "", "roce:2": "-g 3"} {
		p := newPlace(t)
		program := fmt.Sprintf("ibv_xsrq_pingpong -e -s %d -n %d %s", size, count, flags)
		c := p.runCounted("--capture xrc.pcap --topology "+topology, fmt.Sprintf("between '%s' '%[1]s host0'", program))
		p.has(c.output, 2, `^success$`)
		c.exchanged(size * count)

		// tshark 4.0 names XRC's opcodes, and gives all that follows the BTH as bytes.
		// Each request starts with the number of the SRQ at its destination.
		decoded := p.exits(0, p.command("tshark", "-r", "xrc.pcap", "-V"))
		p.has(decoded, 0, `Malformed`)
		for _, kind := range []string{"First", "Last"} {
			for target, srq := range map[string]string{"0x000100": "00000040", "0x800100": "00800040"} {
				header := `\(XRC\) - SEND ` + kind + ` .*\n(.*\n){6} +Destination Queue Pair: ` + target + `\n`
				seen := max(count, len(matches(decoded, header))) // once on each cable
				p.has(decoded, seen, header+`(.*\n){4} +Unknown/Vendor Specific Data: `+srq)
			}
		}
	}
}

func TestJudgeXRCPerftest(t *testing.T) {
	const size, count = 8192, 20
	for _, verb := range []string{"send", "write", "read"} {
		p := newPlace(t)
		program := fmt.Sprintf("ib_%s_bw -c XRC -s %d -n %d", verb, size, count)
		c := p.runCounted("", fmt.Sprintf("between '%s' '%[1]s host0'", program))
		p.has(c.output, 2, fmt.Sprintf(`^ %d +%d `, size, count))
		if verb == "read" {
			c.carried("host0", "host1", size*count)
		} else {
			c.carried("host1", "host0", size*count)
		}
	}
}

// libfabric connects XRC queue pairs through rdma_cm.
func TestJudgeXRCLibfabric(t *testing.T) {
	const size, count = 1024, 20
	p := newPlace(t)
	program := fmt.Sprintf("FI_VERBS_PREFER_XRC=1 FI_OFI_RXM_USE_SRX=1 fi_pingpong -p verbs -e rdm -c -S %d -I %d", size, count)
	c := p.runCounted("--trace wqe", fmt.Sprintf("between '%s' '%[1]s 10.0.0.1'", program))
	p.has(c.output, 2, fmt.Sprintf(`^1k +%d +=%[1]d `, count))
	c.exchanged(size * count)
	if sends := len(matches(c.output, `send WQE: SEND.* SRQ 0x`)); sends < 2*count {
		t.Errorf("only %d sends were of XRC:\n%.3000s", sends, c.output)
	}
}
