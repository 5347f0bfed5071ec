//go:build vm && linux

package simrun_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"time"
)

func command(t *testing.T, argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, argv[0], argv[1:]...)
}

func TestVMRealDevicesAreHidden(t *testing.T) {
	devices := func(argv ...string) []string {
		output, err := command(t, argv...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		names := regexp.MustCompile(`(rxe|mlx5_)\d`).FindAllString(string(output), -1)
		return slices.Sorted(slices.Values(names))
	}
	if got := devices(os.Getenv("DOORBELL"), "sim", "run", "ibv_devinfo"); !slices.Equal(got, []string{"mlx5_0", "mlx5_1"}) {
		t.Errorf("the program sees %v", got)
	}
	if got := devices("ibv_devinfo"); !slices.Equal(got, []string{"rxe0", "rxe1"}) {
		t.Errorf("afterwards the machine has %v", got)
	}
}

// As a container's first process, doorbell inherits the orphan and never waits for it.
func TestVMRunEndsThoughAnOrphanIsNotReaped(t *testing.T) {
	const script = "(while [ -e /proc/$$ ]; do sleep 0.1; done; sleep 3; ibv_devices | grep -c mlx5) & exit 3"
	cmd := command(t, "unshare", "--pid", "--kill-child", "--mount-proc", os.Getenv("DOORBELL"), "sim", "run", "-q", "sh", "-c", script)
	if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 3 || string(output) != "2\n" {
		t.Errorf("%v, want exit status 3 after the orphan's output\n%s", err, output)
	}
}
