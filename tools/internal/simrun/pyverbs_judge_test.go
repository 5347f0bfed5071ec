//go:build judge && linux

package simrun_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// excuse lets tests of rdma-core's suite skip. A reason that would also cover
// a fault, such as a QP that cannot be made, holds for the named tests alone.
type excuse struct{ cause, tests, reason string }

// excuses has the causes that docs/sim-run.md lists. The first match counts.
var excuses = []excuse{
	{"on-demand paging", "", "ODP is not supported"},
	{"on-demand paging", "test_odp_dc_traffic", "access flags 64 is not supported"},
	{"device memory", "", "Device memory is not supported"},
	{"device memory", "test_mlx5_dm_ops", "MEMIC operations|atomic operations"},
	{"DC", "", "Create DC QP is not supported|DCI caps is not supported"},
	{"DC", "test_rdmacm_async_traffic_dc_external_qp", "SkipTest occurred on"},
	{"tag matching", "", "Tag matching is not supported"},
	{"raw Ethernet", "", "Create QP type 8 is not supported|Create Raw Packet QP .*is not supported|does not support reformat"},
	{"signature keys", "test_mkey_sig", "Create (Mkey|Mlx5DV QP) is not supported"},
	{"DMA copies", "test_mlx5_dma_memcpy", "Create Mlx5DV QP is not supported"},
	{"offloads", "", "Packet pacing entry|VAR allocation|schedule elements|reserved QP number|LAG affinity|UDP sport"},
	{"CQE compression and padding", "", "CQE 128B (compression|padding)"},
	{"e-switch", "", `mlx5dv_query_port\(\) isn't supported`},
	{"e-switch", "test_dest_(ib_port|vport)", "must be in switchdev mode"},
	{"e-switch", "", "with Eswitch on"},
	{"the clock register", "", "Query device real time is not supported"},
	{"other hardware", "test_qp_ex_rc_atomic_write", "Extended QP is not supported"}, // libmlx5 has none
	{"other hardware", "", "non EFA device|dmabuf|cuda-python|Crypto login details|PCI device must be passed"},
	{"privileges", "", "no huge pages"},
	{"another link layer", "", "on Ethernet link layer|skip RoCE test"},
	{"another link layer", "test_mlx5_udp_sport", "No supported port is up"},
	// On InfiniBand, Linux has no empty slot in a GID table. The probes of hack/test-mlx5 show it.
	{"another link layer", "test_query_gid_ex_bad_flow", "All gid indices populated"},
}

func (e excuse) covers(test, reason string) bool {
	return regexp.MustCompile(e.tests).MatchString(test) && regexp.MustCompile(e.reason).MatchString(reason)
}

func TestJudgePyverbs(t *testing.T) {
	const total = 273
	for topology, leastPassed := range map[string]int{"pair": 128, "roce:2": 130} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel() // one test waits 15 s for a peer that has skipped
			p := newPlace(t)
			// On a host, because a test of DEVX reads its port's MAC from the interface.
			output := p.run("--topology "+topology,
				"cp -r /usr/share/doc/rdma-core/tests .; gunzip tests/*.gz; on host0 '/usr/bin/python3 tests/run_tests.py -v --dev mlx5_0'")
			skips := matches(output, `\(tests\.(\S+)\)\n?.* \.\.\. skipped (.*)$`)
			p.has(output, 1, fmt.Sprintf("^Ran %d tests", total), fmt.Sprintf(`^OK \(skipped=%d\)$`, len(skips)))

			causes := map[string]int{}
			for _, skip := range skips {
				test, reason, _ := strings.Cut(skip, " ")
				if i := slices.IndexFunc(excuses, func(e excuse) bool { return e.covers(test, reason) }); i >= 0 {
					causes[excuses[i].cause]++
				} else {
					t.Errorf("%s may not skip with %s", test, reason)
				}
			}
			passed := total - len(skips)
			t.Logf("%d pass; skipped for %v", passed, causes)
			if passed < leastPassed {
				t.Errorf("want at least %d to pass", leastPassed)
			}
		})
	}
}
