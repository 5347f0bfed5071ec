package commands_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// expect runs a command, and looks for each phrase in all that it prints.
func expect(t *testing.T, line string, code int, phrases ...string) string {
	t.Helper()
	out, errs, got := run(t, "doorbell "+line)
	for _, phrase := range phrases {
		if got != code || !strings.Contains(out+errs, phrase) {
			t.Errorf("%s: want exit code %d and %q, got %d\n%s%s", line, code, phrase, got, out, errs)
		}
	}
	return out + errs
}

const onEFA = " --topology efa:2"

func TestCommandsWorkOnEFA(t *testing.T) {
	for line, phrases := range map[string][]string{
		"pingpong srd -n 20 -c -s 8928":          {"357120 bytes in"},
		"pingpong srd -n 20 -e -s 0":             {"20 iters in"},
		"pingpong srd -n 50 -c --fault drop=0.1": {"50 iters in"},
		"pingpong ud -n 20 -c":                   {"40960 bytes in", "GID fe80::"},
		"stat -v":                                {"qp_types=SRD,UD", "RDMA write", "srd_max_send=8928 ", "srd_max_receives=32768 "},
		"limits -q -r":                           {"reached 256 QPs", "but the limit is 256\n", "cannot resize a CQ"},
		"export --once":                          {`rdma_port_transmit_bytes_total{device="efa_0"`, `counter="rx_drops"`},
		"counters":                               {"PortXmitPkts", "rdma_read_bytes"},
		"check":                                  {"healthy: 0 errors"},
		"pingpong srd -n 1 -r 1 --trace wqe,cqe": {"send WQE: QPN", "producer count 1", "CQE: RECV of SEND"},
		"pingpong srd -n 1 -r 1 -e --trace cqe":  {"armed from index 0"},
	} {
		expect(t, line+onEFA, 0, phrases...)
	}
	expect(t, "perf send bw -n 50"+onEFA, 0, "likely limit: the test is so short") // and not the MTU, which can go no higher
	const old = onEFA + ",generation=1"
	expect(t, "stat"+old, 0, "srd_operations=send,send with immediate,RDMA read\n")
	expect(t, "limits -m --budget 1M"+old, 0, "reached 102 regions")
}

func TestCommandsWithNoMeaningOnEFASaySo(t *testing.T) {
	for _, line := range []string{
		"pingpong rc", "pingpong uc", "pingpong srq", "discover", "query nodeinfo", "route 1 2",
		"qos check", "qos measure", "export --once --fabric",
	} {
		expect(t, line+onEFA, 1, "efa_0 is an EFA")
	}
	expect(t, "perf atomic bw"+onEFA, 1, "no fetch-and-add", "a send can take its place")
	expect(t, "fabtest all"+onEFA, 95, "efa_0 is an EFA")
	expect(t, "counters 3"+onEFA, 1, "EFA only this host's")
	expect(t, "pingpong srd --tclass 8"+onEFA, 1, "EFA has no traffic classes")
	expect(t, "pingpong srd -l 3"+onEFA, 1, "--sl has no meaning on efa_0")
	expect(t, "pingpong srd --sim", 1, "run pingpong rc")
}

func TestAFailureOnEFAIsTracedAndDecoded(t *testing.T) {
	file := filepath.Join(t.TempDir(), "trace")
	const failing = "pingpong srd --fault drop=1 --trace wqe --trace-failures" + onEFA
	expect(t, failing+" --trace-format hex --flight-record 1 --trace-file "+file, 1, "security group", "failed: ID 2, send WQE: SEND")
	decoded := expect(t, "decode "+file, 0, "an EFA's WQE", "+1024 key=", "It ends the WQE at line 2", "Vendor code 15 is EFA's LOCAL_ERROR_UNREACH_REMOTE")
	if n := strings.Count(decoded, "Assumed to be"); n != 2 {
		t.Errorf("%d entries were traced, want the WQE and its CQE:\n%s", n, decoded)
	}

	expect(t, failing+" --trace-format json --trace-file "+file, 1, "never answered")
	text, _ := os.ReadFile(file)
	var got []string
	for line := range strings.Lines(string(text)) {
		var e struct {
			Kind, Bytes string
			Failed      bool
			QPN         *int
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.QPN == nil {
			t.Fatalf("%s: %v", line, err)
		}
		got = append(got, fmt.Sprint(e.Kind, " ", len(e.Bytes)/2, " ", e.Failed))
	}
	if want := "[send_wqe 64 false cqe 32 true]"; fmt.Sprint(got) != want {
		t.Errorf("the trace has %v, want %v", got, want)
	}
}
