//go:build vm && linux

package limits_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// shell runs a script in which $0 is a link named ib_limits.
func shell(t *testing.T, script string) (r report) {
	t.Helper()
	link := filepath.Join(t.TempDir(), "ib_limits")
	if err := os.Symlink(os.Getenv("DOORBELL"), link); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("bash", "-ec", script, link)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return r
}

func TestVMAllFour(t *testing.T) {
	r := shell(t, `"$0" --json --budget 5M`)
	r.expect(t, outcome{"memory", 512, "budget"}, outcome{"cq", 4, "budget"}, outcome{"resize_cq", 32767, "device"}, outcome{"qp", 160, "budget"})
	if got := r.Tests[0].Advertised; got != 524287 {
		t.Errorf("max_mr = %d, want rxe's 524287", got)
	}
}

func TestVMMemlock(t *testing.T) {
	r := shell(t, `ulimit -l 64; setpriv --bounding-set -ipc_lock "$0" --json -m`)
	r.expect(t, outcome{"memory", 8, "memlock"})
}

func TestVMStopsShortOfMaxMapCount(t *testing.T) {
	const setting = "/proc/sys/vm/max_map_count"
	before, err := os.ReadFile(setting)
	if err != nil {
		t.Fatal(err)
	}
	defer os.WriteFile(setting, before, 0) //nolint:errcheck // the VM is about to go
	r := shell(t, `echo 1500 >`+setting+`; "$0" --json -q`)
	if got := r.Tests[0]; got.Cause != "max_map_count" || got.Count < 100 || !strings.Contains(got.Detail, "1500") {
		t.Errorf("got %+v, want some 200 QPs and vm.max_map_count as the cause", got)
	}
}
