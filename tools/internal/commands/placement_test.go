package commands_test

import (
	"strings"
	"testing"
)

// twoSided are short runs of every tool that has a client and a server.
var twoSided = []string{
	"pingpong rc -n 2", "pingpong ud -n 2", "qos measure --duration 20us",
	"fabtest msg", "fabtest dgram", "fabtest mcast -I 2", "fabtest msg -b",
}

func TestEndsTakePortsThatReachEachOther(t *testing.T) {
	for flags, note := range map[string]string{
		"testdata/mixed-ports.topo":                     "",
		"testdata/mixed-ports.topo --host beta":         "",
		"testdata/aggregation-node.topo":                "",
		"testdata/two-adapters-one-host.topo":           "from gpu1 mlx5_0 port 1 to gpu1 mlx5_1 port 1",
		"testdata/ring.topo":                            "from a mlx5_0 port 2 to c mlx5_0 port 1",
		"testdata/ring.topo --peer b":                   "from a mlx5_0 port 1 to b mlx5_0 port 2",
		"testdata/ring.topo --host b --peer c":          "from b mlx5_0 port 1 to c mlx5_0 port 2",
		"testdata/islands.topo":                         "from a mlx5_0 port 1 to b mlx5_1 port 1",
		"testdata/islands.topo --peer d":                "",
		"rail:2x3":                                      "from gpu0 mlx5_0 port 1 to gpu1 mlx5_0 port 1",
		"rail:2x3 -d mlx5_2":                            "from gpu0 mlx5_2 port 1 to gpu1 mlx5_2 port 1",
		"rail:2x3 --peer 3":                             "from gpu0 mlx5_1 port 1 to gpu1 mlx5_1 port 1",
		"rail:2x3 -d mlx5_2 --peer 3":                   "from gpu0 mlx5_2 port 1 to gpu1 mlx5_1 port 1",
		"rail:2x3 --fault cut=1":                        "from gpu0 mlx5_1 port 1 to gpu1 mlx5_1 port 1",
		"testdata/two-adapters-one-host.topo -d mlx5_1": "from gpu1 mlx5_1 port 1 to gpu1 mlx5_1 port 1",
	} {
		for _, tool := range twoSided {
			if out, errs, code := run(t, "doorbell "+tool+" --topology "+flags); code != 0 || !strings.Contains(errs, note) || strings.Contains(errs, "warning") {
				t.Errorf("%s --topology %s: exit code %d, want 0 and %q\n%s%s", tool, flags, code, note, out, errs)
			}
		}
	}
}

func TestHostsWithManyAdapters(t *testing.T) {
	for line, phrases := range map[string][]string{
		"stat --topology rail:4x8":                              {"8 HCA found", "hca_id=mlx5_0", "hca_id=mlx5_7"},
		"stat --topology testdata/two-adapters-one-host.topo":   {"2 HCA found", "hca_id=mlx5_1"},
		"pingpong rc --topology rail:4x8 -d mlx5_5 -n 5":        {"5 iters", "from gpu0 mlx5_5 port 1 to gpu3 mlx5_5 port 1"},
		"pingpong rc --topology testdata/ring.topo -i 1 -n 5":   {"5 iters", "from a mlx5_0 port 1 to b mlx5_0 port 2"},
		"qos measure --topology testdata/aggregation-node.topo": {"gpu2 to gpu1"},
		"discover --topology testdata/aggregation-node.topo":    {"Aggregation Node"},
	} {
		out, errs, code := run(t, "doorbell "+line)
		for _, phrase := range phrases {
			if code != 0 || !strings.Contains(out+errs, phrase) {
				t.Errorf("%s: exit code %d, want 0 and %q\n%s%s", line, code, phrase, out, errs)
			}
		}
	}
}

func TestOnlyTheServersFailureIsShown(t *testing.T) {
	const want = "doorbell pingpong rc: server: mlx5_0 port 1 is down"
	for range 50 {
		_, errs, code := run(t, "doorbell pingpong rc --sim --fault cut=host1")
		if code != 1 || !strings.HasPrefix(errs, want) || strings.Count(errs, "doorbell pingpong rc:") != 1 {
			t.Fatalf("exit code %d\n%s", code, errs)
		}
	}
}
