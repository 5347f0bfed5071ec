//go:build judge

package mlx

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestJudgeLibmlx5PrintsOurVectors(t *testing.T) {
	program := filepath.Join(t.TempDir(), "mlx5base")
	if out, err := exec.Command("gcc", "-O2", "-o", program, "../hack/libmlx5/mlx5base.c", "-libverbs", "-lmlx5").CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	printed, err := exec.Command(program, "vectors").Output()
	if err != nil {
		t.Fatal(err)
	}
	if kept, err := os.ReadFile("testdata/vectors.jsonl"); err != nil || !bytes.Equal(kept, printed) {
		t.Errorf("testdata/vectors.jsonl is not what the installed libmlx5 prints (%v)", err)
	}
}
