package commands_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/discover"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/tools/internal/route"
)

// pingpongAcross runs between two hosts that are at least that many links apart.
func pingpongAcross(t *testing.T, topology, from, to string, links int) {
	t.Helper()
	var path struct{ Hops []struct{} }
	clitest.Run(t, route.Command(), "--topology", topology, from, to, "--json").JSON(&path)
	if len(path.Hops) < links {
		t.Fatalf("%s and %s are only %d links apart", from, to, len(path.Hops))
	}
	clitest.Run(t, pingpong.Command(), "rc", "--topology", topology, "--host", from, "--peer", to, "-n", "20").Prints("20 iters")
}

func TestWhatIsDiscoveredCarriesTraffic(t *testing.T) {
	for _, format := range []string{"ibnetdiscover", "ports", "json"} {
		file := filepath.Join(t.TempDir(), "cluster")
		text := clitest.Run(t, discover.Command(), "--topology", "fattree:4", "--format", format).OK()
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		pingpongAcross(t, file, "host-0-0-0", "host-3-1-1", 6)
	}
}

func TestPingpongMissesTheSubnetManager(t *testing.T) {
	clitest.Run(t, pingpong.Command(), "rc", "--sim", "--no-sm").Fails(1, "no subnet manager")
}

func TestAFileWithFlawsWarnsByLine(t *testing.T) {
	r := clitest.Run(t, discover.Command(), "--topology", "../../../umad/topo/testdata/untidy.topo")
	for _, want := range []string{"untidy.topo:1: skipped", "untidy.topo:15: ", "untidy.topo:20: the ends disagree on width"} {
		r.OK()
		if !strings.Contains(r.Stderr, want) {
			t.Errorf("%q is missing from\n%s", want, r.Stderr)
		}
	}
}
