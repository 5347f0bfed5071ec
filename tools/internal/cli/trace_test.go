package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
)

func TestTraceFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "trace")
	r := clitest.Run(t, askThenFail(), "--sim", "--trace", "mad", "--trace-format", "JSON", "--trace-file", name)
	r.Fails(1, "no luck")
	if text, err := os.ReadFile(name); err != nil || !strings.Contains(string(text), `"kind":"mad"`) || strings.Contains(r.Stderr, "MAD from") {
		t.Errorf("%v\nfile: %s\nstderr: %s", err, text, r.Stderr)
	}
	clitest.Run(t, askThenFail(), "--sim", "--trace", "mad", "--trace-file", filepath.Join(name, "below")).Fails(1, "--trace-file")
}

func TestTraceUsage(t *testing.T) {
	for flags, want := range map[string]string{
		"--trace-failures":                   "--trace-failures needs --trace",
		"--trace all --trace-format xml":     `"xml" is none of text, hex and json`,
		"--trace all --trace-file=":          "--trace-file is empty",
		"--trace all --trace-qp=":            "--trace-qp is empty",
		"--trace mad --trace-qp 256":         "add wqe or cqe",
		"--trace wqe --trace-qp 000100":      `"000100" is no QP number`,
		"--trace wqe --trace-qp 1,0x1000000": `"0x1000000" is no QP number`,
	} {
		clitest.Run(t, askThenFail(), strings.Fields("--sim "+flags)...).Fails(2, want)
	}
}
