//go:build judge

package sim_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func TestJudgeTsharkReadsPausesMarksAndCNPs(t *testing.T) {
	var capture bytes.Buffer
	var counted sim.Congestion
	underLoad(t, oneSwitch(4, sim.RoCE{Buffer: 256 << 10, MarkAll: 20e3}), func(l *loaded) {
		stop := l.Capture(&capture)
		got(l.Inject(sim.PauseStorm(l.Host(0)).After(50 * time.Microsecond).For(time.Millisecond))) // long enough to be renewed
		for host := 1; host < 4; host++ {
			l.start(host, 0, uverbs.ConnectConfig{TrafficClass: 26 << 2})
		}
		l.Advance(1100 * time.Microsecond)
		for _, f := range l.flows {
			check(t, f.from.qp.Flush())
		}
		l.Advance(time.Millisecond)
		check(t, stop())
		counted = l.Congestion()
	})

	args := []string{"-r", "-", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-Y", "macc || ip.dsfield.ecn != 2 || ip.checksum.status != 1 || _ws.malformed"}
	for field := range strings.FieldsSeq(`_ws.malformed eth.dst macc.opcode macc.cbfc.enbv macc.cbfc.pause_time.c3
		ip.dsfield.dscp ip.dsfield.ecn ip.checksum.status`) {
		args = append(args, "-e", field)
	}
	read := func(args ...string) map[string]uint64 {
		tshark := exec.CommandContext(t.Context(), "tshark", args...)
		tshark.Stdin = bytes.NewReader(capture.Bytes())
		kinds := map[string]uint64{}
		for line := range strings.Lines(string(got(tshark.Output()))) {
			kinds[strings.Join(strings.Fields(line), " ")]++
		}
		return kinds
	}
	const (
		pause, resume      = "01:80:c2:00:00:01 0x0101 0x0008 65535", "01:80:c2:00:00:01 0x0101 0x0008 0"
		storm, calm        = "01:80:c2:00:00:01 0x0101 0x00ff 65535", "01:80:c2:00:00:01 0x0101 0x00ff 0"
		marked, cnpToHost1 = "02:00:00:00:00:01 26 3 1", "02:00:00:00:00:02 48 0 1"
	)
	kinds := read(args...)
	if len(kinds) != 8 || kinds[pause]+kinds[storm] != counted.Pauses || kinds[storm] != 3 || kinds[calm] != 1 || kinds[resume] == 0 ||
		kinds[marked] != counted.Marks || kinds[cnpToHost1] == 0 {
		t.Errorf("tshark read %v\nand the fabric counts %d pauses and %d marks", kinds, counted.Pauses, counted.Marks)
	}
	// A CNP crosses two links. It has 74 bytes, and BECN in what tshark calls reserved.
	cnps := read("-r", "-", "-T", "fields", "-Y", "infiniband.bth.opcode == 129", "-e", "frame.len", "-e", "udp.dstport", "-e", "infiniband.bth.psn", "-e", "infiniband.reserved")
	if len(cnps) != 1 || cnps["74 4791 0 40"] != 2*counted.CNPs {
		t.Errorf("tshark read the CNPs %v, and the fabric counts %d", cnps, counted.CNPs)
	}
}
