package check_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
)

func TestASavedHostGivesTheSameReport(t *testing.T) {
	for _, fabric := range []string{"star:2", "roce:2"} {
		dir := t.TempDir()
		in := func(name string) string { return filepath.Join(dir, name) }
		live := clitest.Run(t, check.Command(), "--topology", fabric, "--fault", "slow-slot=host0", "--save", in("s"), "--report", in("live"))
		saved := clitest.Run(t, check.Command(), "--from", in("s"), "--report", in("saved"))
		if saved.Fails(1); saved.Stdout != live.Stdout || !strings.Contains(saved.Stdout, "warning: pcie:") {
			t.Errorf("%s gives\n%s\nand from its file\n%s", fabric, live.Stdout, saved.Stdout)
		}
		a, _ := os.ReadFile(in("live"))
		b, _ := os.ReadFile(in("saved"))
		if string(a) != string(b) || !strings.Contains(string(a), "runs x1 at") {
			t.Errorf("%s: the pages differ, or lack the finding", fabric)
		}
		clitest.Run(t, check.Command(), "--from", in("s"), "--report", in("s")).Fails(2, "would overwrite")
		if r := clitest.Run(t, check.Command(), "--from", in("s"), "--report", in("no/page")); !strings.Contains(r.Stderr, "--report "+in("no/page")) {
			t.Errorf("a page that cannot be written gives %q", r.Stderr)
		}
	}
}

func TestAHostDoesNotRepeatItsDeadSwitch(t *testing.T) {
	r := clitest.Run(t, check.Command(), strings.Fields("--topology rail:4x2 --against rail:4x2 --fault kill=leaf-1-0")...)
	if r.Fails(1); !strings.Contains(r.Stdout, "1 error, 0 warnings") {
		t.Error(r.Stdout)
	}
}
