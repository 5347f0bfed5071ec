package pingpong_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
)

func underFault(t *testing.T, args string, more ...string) clitest.Result {
	t.Helper()
	return clitest.Run(t, pingpong.Command(), append(strings.Fields(args), more...)...)
}

// mostCopies returns how often the commonest SEND is in a capture.
func mostCopies(t *testing.T, name string) (most int) {
	file, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	copies := map[string]int{}
	for frame, err := range packet.Read(file) {
		if err != nil {
			t.Fatal(err)
		}
		if text := frame.String(); strings.Contains(text, "SEND") {
			copies[text]++
			most = max(most, copies[text])
		}
	}
	return most
}

func TestLossIsRepaired(t *testing.T) {
	const links = 2 // on each of which a packet is captured
	name := filepath.Join(t.TempDir(), "loss.pcap")
	underFault(t, "rc --sim -c -n 100 --capture", name).OK()
	if n := mostCopies(t, name); n != links {
		t.Fatalf("without a fault, a packet was captured %d times", n)
	}
	for seed := range 5 {
		underFault(t, "rc --sim -c -n 100 --fault drop=0.02 --seed", strconv.Itoa(seed), "--capture", name).Prints("100 iters")
		if mostCopies(t, name) <= links {
			t.Errorf("seed %d: no packet was sent again", seed)
		}
	}
}

// The end that finishes first must keep its QP, to answer the other's retries.
func TestTheLastACKsMayBeLost(t *testing.T) {
	for _, from := range []string{"host0", "host1"} {
		r := underFault(t, "rc --sim -c -n 3 --fault drop,opcode=ack,skip=2,count=6,from="+from)
		r.Prints("3 iters")
		if strings.Contains(r.Stderr, "never struck") {
			t.Error(r.Stderr)
		}
	}
}

func TestFaultsThatEndTheGame(t *testing.T) {
	for args, phrases := range map[string][]string{
		"rc --sim --fault drop=1":                     {"retry exceeded", "\ndiagnosis: host0: send of 4096 bytes", "a fault was injected"},
		"rc --topology roce:2 --fault corrupt":        {"retry exceeded", "CRC"},
		"ud --sim --fault drop,nth=5":                 {"a message was lost", "diagnosis: host0"},
		"rc --sim --fault remove-device=0,after=50us": {"the device has failed or was removed"},
		"rc --sim --fault fail-calls=1,errno=EPERM":   {"server: ", "operation not permitted"},
	} {
		underFault(t, args).Fails(1, phrases...)
	}
}

func TestFlightRecord(t *testing.T) {
	r := underFault(t, "rc --sim -s 100 --flight-record 2 --fault drop,opcode=send-only,from=host0,skip=5")
	r.Fails(1, "before: ID 2, send WQE: SEND, QPN 0x000100, index 4,", "failed: ID 2, send WQE: SEND, QPN 0x000100, index 5,")
	if strings.Contains(r.Stderr, "index 3,") {
		t.Errorf("more than two WQEs:\n%s", r.Stderr)
	}
}
