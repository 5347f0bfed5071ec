package simrun_test

import (
	"os"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/simrun"
)

func TestProgramThatCannotBeRun(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	t.Chdir(t.TempDir())
	for name, mode := range map[string]os.FileMode{bin + "/ibv_devinfo": 0o700, bin + "/ibv_devices": 0o700, "mine": 0o700, "old.pcap": 0o600} {
		if err := os.WriteFile(name, []byte("kept"), mode); err != nil {
			t.Fatal(err)
		}
	}
	for _, tc := range []struct {
		name string
		code int
		want string
	}{
		{"ibv_devnifo", 127, "not found in $PATH; did you mean ibv_devinfo?"},
		{"IBV_DEV", 127, "did you mean ibv_devices or ibv_devinfo?"},
		{"mine", 127, "did you mean ./mine?"},
		{"ibv_devinfo -v", 127, "sh -c"},
		{"DEBUG=1", 127, "put env before it"},
		{"nothing-like-it", 127, `cannot run "nothing-like-it": executable file not found in $PATH` + "\n"},
		{"./missing", 127, `cannot run "./missing": no such file`},
		{"./old.pcap", 126, "permission denied"},
		{bin, 126, "is a directory"},
	} {
		clitest.Run(t, simrun.Command(), "run", "--capture", "old.pcap", tc.name).Fails(tc.code, tc.want)
	}
	if text, _ := os.ReadFile("old.pcap"); string(text) != "kept" {
		t.Error("the capture file was overwritten")
	}
}
