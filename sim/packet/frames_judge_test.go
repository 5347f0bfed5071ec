//go:build judge

package packet_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// TestJudgeMirrorsAndPauses has tshark find the same packet in each wrapping that it knows.
func TestJudgeMirrorsAndPauses(t *testing.T) {
	frames := []packet.Frame{
		ethernet(unhex("0180c2000001 020000000001 8808 0101 0008 000000000000 ffff"), make([]byte, 34)),
		ethernet(unhex("0180c2000001 020000000001 8808 0001 0200"), make([]byte, 42)),
	}
	want := "\t65535\t\n\t\t512\n"
	for _, m := range mirrors(sendOnly().Data) {
		hasEthernet := bytes.Contains(m.frame.Data[14:], unhex(macs))
		unknown := strings.Contains(m.suffix, "Spectrum") || strings.Contains(m.suffix, "III") && !hasEthernet
		if !unknown {
			frames, want = append(frames, m.frame), want+"0x000077\t\t\n"
		}
	}
	cmd := exec.CommandContext(t.Context(), "tshark", "-r", "-", "-T", "fields", "-e", "infiniband.bth.destqp", "-e", "macc.cbfc.pause_time.c3", "-e", "macc.pause_time")
	cmd.Stdin = bytes.NewReader(write(t, ib.Ethernet, frames))
	if got, err := cmd.Output(); err != nil || string(got) != want {
		t.Errorf("%v\n got %q\nwant %q", err, got, want)
	}
}
