//go:build judge

package sim_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
)

func TestJudgeTsharkReadsRoutedRoCE(t *testing.T) {
	args := []string{"-r", "-", "-o", "ip.check_checksum:TRUE", "-Y", "infiniband", "-T", "fields"}
	for field := range strings.FieldsSeq(`_ws.malformed eth.src eth.dst ip.dst ip.ttl ip.dsfield.dscp ip.checksum.status
		ipv6.dst ipv6.hlim ipv6.tclass.dscp udp.srcport udp.dstport infiniband.bth.opcode`) {
		args = append(args, "-e", field)
	}
	tshark := exec.CommandContext(t.Context(), "tshark", args...)
	tshark.Stdin = bytes.NewReader(routedCapture(t))
	out, err := tshark.Output()
	check(t, err)

	// Each packet crosses two links on each side of the router. The source port
	// is Linux's for flow label 0x12345. Opcode 4 is a send and 17 its ACK.
	const host0, host1, near, far = "02:00:00:00:00:01 ", "02:00:00:00:00:02 ", "02:00:00:00:00:05 ", "02:00:01:00:00:05 "
	want := []string{
		host0 + near + "10.0.1.2 64 26 1 58177 4791 4",
		far + host1 + "10.0.1.2 63 26 1 58177 4791 4",
		host1 + far + "10.0.0.1 64 26 1 58177 4791 17",
		near + host0 + "10.0.0.1 63 26 1 58177 4791 17",
		host0 + near + "2001:db8:a00:100::2 64 26 58177 4791 4",
		far + host1 + "2001:db8:a00:100::2 63 26 58177 4791 4",
		host1 + far + "2001:db8:a00::1 64 26 58177 4791 17",
		near + host0 + "2001:db8:a00::1 63 26 58177 4791 17",
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if len(lines) != 2*len(want) {
		t.Fatalf("tshark read %d RoCE frames, want %d:\n%s", len(lines), 2*len(want), out)
	}
	for i, line := range lines {
		if read := strings.Join(strings.Fields(line), " "); read != want[i/2] {
			t.Errorf("frame %d is %q, want %q", i+1, read, want[i/2])
		}
	}
}
