//go:build judge && linux

package subnet

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// osmtest's multicast flow is OpenSM's own test of the rules for joining,
// creating and leaving groups.
func TestJudgeOsmtestMulticast(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dir := t.TempDir()
	log := filepath.Join(dir, "osmtest.log")
	cmd := exec.CommandContext(ctx, os.Getenv("DOORBELL"), "sim", "run", "--topology", "fattree:4", "--", "osmtest", "-f", "m", "-l", log)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "OSM_TMP_DIR="+dir)
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte(`TEST "Multicast" PASS`)) {
		logged, _ := os.ReadFile(log)
		t.Errorf("%v\n%s\n%s", err, out, logged[max(len(logged)-2000, 0):])
	}
}
