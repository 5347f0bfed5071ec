//go:build judge

package commands_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Each run is its own process, since the Go runtime lays out each one differently.
func TestJudgeCapturesRepeatAndOpenInTshark(t *testing.T) {
	var all []string
	for _, line := range []string{
		"pingpong rc --sim -n 20", "pingpong uc --sim -n 20 -e", "pingpong ud --topology roce:2 -n 20", "pingpong srq --topology fattree:4 -n 40 --seed 5",
		"discover --topology fattree:4", "counters --sim host1", "route --topology fattree:4 host-0-0-0 host-2-0-1",
	} {
		var captures [3][]byte
		name := filepath.Join(t.TempDir(), "run.pcap")
		for i := range captures {
			out, err := exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), append(strings.Fields(line), "--capture", name)...).CombinedOutput()
			if err != nil {
				t.Fatalf("%s: %v: %s", line, err, out)
			}
			if captures[i], err = os.ReadFile(name); err != nil || len(captures[i]) < 500 || !bytes.Equal(captures[i], captures[0]) {
				t.Errorf("%s: run %d captured %d bytes, which are too few or not those of the first: %v", line, i+1, len(captures[i]), err)
			}
		}
		all = append(all, name)
	}

	merged := filepath.Join(t.TempDir(), "all.pcapng")
	if out, err := exec.CommandContext(t.Context(), "mergecap", append([]string{"-a", "-w", merged}, all...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	theirs, err := exec.CommandContext(t.Context(), "tshark", "-r", merged, "-Y", "infiniband.bth && !_ws.malformed").Output()
	if err != nil {
		t.Fatal(err)
	}
	ours, err := exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), "decode", merged).Output()
	if sound, total := bytes.Count(theirs, []byte("\n")), bytes.Count(ours, []byte("\n")); err != nil || sound != total || bytes.Contains(ours, []byte("bad CRC")) {
		t.Errorf("tshark finds %d sound frames, and decode lists %d: %v", sound, total, err)
	}
}
