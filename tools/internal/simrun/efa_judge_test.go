//go:build judge && linux

package simrun_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

const onEFA = "--topology efa:2"

// trixie returns the folder with Debian 13's rdma-core, whose libefa has RDMA write.
func (p place) trixie() string {
	p.Helper()
	cache, err := os.UserCacheDir()
	p.check(err)
	root := filepath.Join(cache, "doorbell-tools", "trixie")
	if _, err := os.Stat(filepath.Join(root, "run")); err != nil {
		p.Fatalf("run hack/install: %v", err)
	}
	return root
}

func TestJudgeEFADevinfo(t *testing.T) {
	p := newPlace(t)
	output := p.run("--topology efa:2x2", "on host0 'ibv_devinfo -v'; on host1 'ibv_devinfo -v; rdma link; ! rping -c -a 10.0.0.1'")
	p.has(output, 2, `^hca_id:\s+efa_0$`, `^hca_id:\s+efa_1$`)
	p.has(output, 4, `transport:\s+unspecified`, `vendor_part_id:\s+61345$`, `state:\s+PORT_ACTIVE`, `link_layer:\s+Unspecified$`,
		`max_msg_sz:\s+0x22e0$`, `GID\[ +0\]:\s+fe80:0000:0000:0000:0000:00ff:fe00:000[1-4]$`)
	p.has(output, 2, `^link efa_./1 state ACTIVE physical_state LINK_UP *$`)
}

func TestJudgeEFAPerftest(t *testing.T) {
	const count = 200
	newer := newPlace(t).trixie() + "/run "
	for _, c := range []struct {
		program  string
		size     int
		from, to string
	}{
		{"ib_send_bw -c SRD", 8192, "host1", "host0"},
		{"ib_send_bw -c UD -Q 1", 2048, "host1", "host0"}, // an EFA signals every request
		{"ib_send_lat -c SRD", 16, "host0", "host1"},
		{"ib_read_bw -c SRD", 20000, "host0", "host1"},
		{newer + "ib_write_bw -c SRD", 20000, "host1", "host0"},
		{newer + "ib_write_bw -c SRD --write_with_imm --unsolicited_write", 20000, "host1", "host0"},
	} {
		p := newPlace(t)
		counted := p.runCounted(onEFA, fmt.Sprintf("between '%s -x 0 -s %d -n %d' '%[1]s -x 0 -s %[2]d -n %[3]d host0'", c.program, c.size, count))
		p.has(counted.output, 2, fmt.Sprintf(`^ %d +%d `, c.size, count))
		p.has(counted.output, 0, `^diagnosis`)
		counted.carried(c.from, c.to, c.size*count)
	}
}

// libfabric puts the messages of a stream back in order itself, also when packets are lost.
func TestJudgeEFALibfabric(t *testing.T) {
	const count = 10
	for _, c := range []struct {
		flags, program, label string
		size                  int
	}{
		{"--fault drop,rate=0.02", "fi_pingpong -e rdm", "64k", 64 << 10},
		{"", "FI_EFA_USE_DEVICE_RDMA=1 fi_pingpong -e rdm", "2m", 2 << 20},
		{"", "fi_pingpong -e dgram", "1k", 1 << 10},
	} {
		p := newPlace(t)
		program := fmt.Sprintf("%s -p efa -c -S %d -I %d", c.program, c.size, count)
		counted := p.runCounted(onEFA+" --trace wqe "+c.flags, fmt.Sprintf("between '%s' '%[1]s 10.0.0.1'", program))
		p.has(counted.output, 2, fmt.Sprintf(`^%s +%d +=%[2]d `, c.label, count))
		counted.exchanged(c.size * count)
		if reads := len(matches(counted.output, `send WQE: .*RDMA_READ`)); reads >= 2*count != (c.size > 1<<20) {
			t.Errorf("%s made %d reads", program, reads)
		}
	}
}

func TestJudgeEFAPyverbs(t *testing.T) {
	const copyTests = "cp -r %s/usr/share/doc/rdma-core/tests .; gunzip tests/*.gz; "
	p := newPlace(t)
	output := p.run(onEFA, fmt.Sprintf(copyTests, "")+"/usr/bin/python3 tests/run_tests.py -v --dev efa_0 -k tests.test_efa")
	p.has(output, 1, "^Ran 16 tests", "^OK$")

	// These are what release 56 adds.
	p = newPlace(t)
	output = p.run(onEFA, fmt.Sprintf(copyTests+"PYTHONHOME=%[1]s/usr PYTHONPATH=%[1]s/usr/lib/python3/dist-packages %[1]s/run python3 tests/run_tests.py "+
		"-v --dev efa_0 -k srd_rdma_write -k cq_events_srd -k efadv_query_mr", p.trixie()))
	p.has(output, 1, "^Ran 4 tests", "^OK$")
}

func TestJudgeEFAPerfWithPerftest(t *testing.T) {
	judgePerftest(t, "efa:2", []perfPair{{"send bw", "-c SRD -x 0 -n 50 -s 8192", "8192 +50"}, {"read bw", "-c SRD -x 0 -n 20 -s 20000", "20000 +20"}})
}
