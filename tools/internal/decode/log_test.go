package decode

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// firstLines returns the first line of each record, after its line number.
func firstLines(t *testing.T, input string, args ...string) (all []string) {
	t.Helper()
	for line := range strings.Lines(run(t, input, args...).OK()) {
		if _, said, ok := strings.Cut(strings.TrimSpace(line), ": "); ok && line[0] != ' ' {
			all = append(all, said)
		}
	}
	return all
}

func says(t *testing.T, input string, want ...string) {
	t.Helper()
	if got := firstLines(t, input); !slices.Equal(got, want) {
		t.Errorf("%.2000s\n got %q\nwant %q", input, got, want)
	}
}

func TestReports(t *testing.T) {
	lines := strings.Split(sample(t, "reports.txt"), "\n")
	var log, all []string
	for i, line := range lines {
		want, ok := strings.CutPrefix(line, "= ")
		if !ok {
			continue
		}
		text := lines[i-1]
		log = append(log, text)
		if want == "nothing" {
			warns(t, run(t, text), "found no hex dump")
			continue
		}
		want, assumed, _ := strings.Cut(want, "; ")
		all = append(all, want)
		says(t, text, want)
		says(t, "> "+strings.ReplaceAll(text, " ", "\u00a0")+" \r\n", want)
		r := records(t, text, 1)[0]
		if got := strings.Join(r.Assumed, ""); (got == "") != (assumed == "") || !strings.Contains(got, assumed) {
			t.Errorf("%s\nassumes %q, want %q", text, got, assumed)
		}
		if upper := records(t, strings.ToUpper(text), 1)[0]; upper.Summary != r.Summary {
			t.Errorf("%s\nin upper case gives %s", text, upper.Summary)
		}
	}
	// No line takes anything from its neighbours.
	says(t, strings.Join(log, "\n"), all...)
}

func TestFailedDials(t *testing.T) {
	for cause, want := range map[error]string{
		&cm.RefusedError{Reason: cm.ReasonNoListener}:                        "connection refused",
		&cm.UnreachableError{Step: cm.StepAddress, Err: syscall.ETIMEDOUT}:   "address not resolved",
		&cm.UnreachableError{Step: cm.StepAddress, Err: syscall.ENETUNREACH}: "no route to the peer",
		&cm.UnreachableError{Step: cm.StepRoute, Err: syscall.EINVAL}:        "no route to the peer",
		&cm.UnreachableError{Step: cm.StepConnect, Err: syscall.ETIMEDOUT}:   "connection request not answered",
	} {
		for address, peer := range map[string]string{"192.0.2.2:7471": "192.0.2.2", "[fe80::2%ib0]:7471": "fe80::2"} {
			err := &net.OpError{Op: "dial", Net: "rdma", Addr: cm.Addr{AddrPort: netip.MustParseAddrPort(address)}, Err: cause}
			says(t, "node1: "+err.Error(), want+", on node1, to "+peer)
		}
	}
}

func TestBrokenLines(t *testing.T) {
	says(t, sample(t, "broken-line.txt"),
		"remote operation error (11), on mlx5_0, to 192.0.2.2", "local length error (1), vendor 0x69, on node1, to node2")

	for _, line := range []string{
		"NCCL WARN NET/IB : Got completion from peer gpu9<5771> with status=12 opcode=0 len=0 vendor err 129 (Recv)",
		"from nodeA to: nodeB error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1 opcode 1 vendor error 129 qp_idx 0",
		"rc_verbs_iface.c:125 send completion with error: transport retry counter exceeded [qpn 0x92c wrid 0x2 vendor_err 0x81]",
	} {
		for at := 60; at < len(line); at++ {
			broken := line[:at] + "\n" + line[at:]
			if got := firstLines(t, broken); len(got) != 1 || !strings.HasPrefix(got[0], "transport retry counter exceeded (12), vendor 0x81") {
				t.Errorf("%q gave %q", line[at-8:at]+"\n"+line[at:], got)
			}
		}
	}
	says(t, "polling for a work completion\nprobe failed status=5\n")
	says(t, "the send that was last posted failed: IBV_WC_RETRY_EXC_ERR\nmlx5_1 is reconnecting to 192.0.2.9\n", "transport retry counter exceeded (12)")
}

func TestUCXNamesItsPeerOnASecondLine(t *testing.T) {
	says(t, `[n1:10:0:10] ib_mlx5_log.c:179  Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)
[n2:20:0:20] ib_mlx5_log.c:179  Transport retry count exceeded on mlx5_1:1/RoCE (synd 0x15 vend 0x81 hw_synd 0/0)
[n2:20:0:20] ib_mlx5_log.c:179  RC QP 0x1b wqe[3]: SEND s-e [inl len 18] [rqpn 0x2c dlid=49152 sl=0 port=1 src_path_bits=0 dgid=::ffff:192.0.2.5 sgid_index=3 traffic_class=0]
[n1:10:0:10] ib_mlx5_log.c:179  DCI QP 0xa9 wqe[0]: SEND s-e [rqpn 0xa6 rlid 703] [inl len 18]
`, "transport retry counter exceeded (12), vendor 0x81, on n1 mlx5_0, to LID 703", "transport retry counter exceeded (12), vendor 0x81, on n2 mlx5_1, to 192.0.2.5")
}

func TestMADDataWithoutItsHeader(t *testing.T) {
	text := sample(t, "mad-data.txt")
	r := records(t, text, 1)[0]
	expect(t, r, "MellanoxPortInfo", map[string]any{"LinkSpeedSupported": 1, "LinkSpeedEnabled": 1, "LinkSpeedActive": 0})
	run(t, text).Prints("attribute 0xff90", "modifier 3, from Lid 27", "FDR10 is supported, enabled and not active", "    7  01 ")

	_, unnamed, _ := strings.Cut(text, "\n")
	says(t, unnamed, "64 bytes of data, of an attribute that is not known")
}

func TestWrappedRowsAndTheHardwareSyndrome(t *testing.T) {
	expect(t, records(t, sample(t, "wrapped-rows.txt"), 1)[0], "CQE", map[string]any{
		"WQEOpcode": "UMR", "QPN": 0x3c4, "Syndrome": 6, "VendorSyndrome": 0x78, "HardwareSyndrome": 0x47, "HardwareSyndromeType": 2,
	})
}

func TestPdsh(t *testing.T) {
	says(t, sample(t, "pdsh.txt"),
		"requester error, RDMA_WRITE, QPN 0x0001a4, counter 42: remote access error (10), vendor 0x88, on node1",
		"requester error, SEND, QPN 0x0002b7, counter 7: remote invalid request error (9), vendor 0x8a, on node2")
}

// errorCQE returns what libmlx5 or the kernel prints for a failure of this QP.
func errorCQE(qpn int, kernel bool) []string {
	c := make([]byte, 64)
	copy(c[54:], []byte{0x88, 0x13, 0x08, 0, byte(qpn >> 8), byte(qpn), 0, 1, 0, 0xd2})
	lines := []string{"got completion with error:"}
	for at := 0; at < len(c); at += 16 {
		row := fmt.Sprintf("%x %x %x %x", c[at:at+4], c[at+4:at+8], c[at+8:at+12], c[at+12:at+16])
		if kernel {
			lines[0], row = "dump error cqe", fmt.Sprintf("%08x: % x", at, c[at:at+16])
		}
		lines = append(lines, row)
	}
	return lines
}

// interleave mixes the lines of several sources, each of which keeps its order.
func interleave(random *rand.Rand, sources [][]string) string {
	var log strings.Builder
	for len(sources) > 0 {
		i := random.IntN(len(sources))
		log.WriteString(sources[i][0] + "\n")
		sources[i] = sources[i][1:]
		if len(sources[i]) == 0 {
			sources = slices.Delete(sources, i, i+1)
		}
	}
	return log.String()
}

func TestInterleavedDumpsAreAllKept(t *testing.T) {
	const hosts = 24
	for prefix, host := range map[string]string{
		"node%d: ":                       "node%d",
		"c%03d: ":                        "c%03d",
		"%3d: ":                          "rank %d",
		"[1,%d]<stderr>:":                "rank %d",
		"[prterun-n1-77@1,%d]<stderr>: ": "rank %d",
		"Sun Mar  1 10:00:00 2026[1,%d]<stderr>:":       "rank %d",
		"(Worker pid=7) [rank%d]: ":                     "rank %d",
		"[rank%d]: ":                                    "rank %d",
		"[pod/trainer-%d/main] ":                        "trainer-%d",
		"[pod/trainer-%d/main] 2026-03-01T10:00:00.1Z ": "trainer-%d",
		"worker-%d  | ":                                 "worker-%d",
		"Mar  1 10:00:00 node%d kernel: [ 12.5] ":       "node%d",
		"2026-03-01T10:00:00+01:00 node%d app[17]: ":    "node%d",
	} {
		for _, kernel := range []bool{false, true} {
			var sources [][]string
			for i := range hosts {
				lines := slices.Concat([]string{"started"}, errorCQE(100+i, kernel), []string{"probe failed status=5"}, errorCQE(200+i, kernel))
				for j := range lines {
					lines[j] = fmt.Sprintf(prefix, i) + lines[j]
				}
				sources = append(sources, lines)
			}
			noise := slices.Repeat([]string{fmt.Sprintf(prefix, 99) + "step done"}, 1200)
			all := records(t, interleave(rand.New(rand.NewPCG(1, 2)), append(sources, slices.Collect(slices.Chunk(noise, 20))...)), 2*hosts)
			for _, r := range all {
				if want := fmt.Sprintf(host, r.QPN%100); r.Host != want || r.Failure.Status != 10 || len(r.Assumed) != 1 {
					t.Errorf("%q: got %+v, want host %s", prefix, r, want)
				}
			}
			if !slices.IsSortedFunc(all, func(a, b record.Record) int { return a.Line - b.Line }) {
				t.Errorf("%q: the records are out of order", prefix)
			}
		}
	}
}

func TestDumpsMixedWithNoLabelsKeepTheirLastRows(t *testing.T) {
	for seed := range uint64(20) {
		log := interleave(rand.New(rand.NewPCG(seed, 0)), [][]string{errorCQE(1, false), errorCQE(2, false), errorCQE(3, false)})
		var qpns []uint32
		for _, r := range records(t, log, 3) {
			qpns = append(qpns, r.QPN)
		}
		slices.Sort(qpns)
		if !slices.Equal(qpns, []uint32{1, 2, 3}) {
			t.Errorf("%sgave QPs %v", log, qpns)
		}
	}
}

func TestDockersJSON(t *testing.T) {
	var log strings.Builder
	for _, line := range errorCQE(5, false) {
		fmt.Fprintf(&log, "{\"log\":%q,\"stream\":\"stderr\"}\n", line+"\n")
	}
	expect(t, records(t, log.String(), 1)[0], "CQE", map[string]any{"QPN": 5})
}

func TestLongLineIsSkipped(t *testing.T) {
	log := "status=12 vendor err 129\n" + strings.Repeat("x", logfile.MaxLine+1) + "\n" + sample(t, "libmlx5.txt")
	warns(t, run(t, log), "line 2: skipped")
	if all := records(t, log, 2); all[1].Line != 4 {
		t.Errorf("the dump after the long line is at line %d", all[1].Line)
	}
	says(t, strings.Repeat("x ", 50000)+"status=12 vendor err 129", "transport retry counter exceeded (12), vendor 0x81")
}

func TestALogWithNothingInItExitsWithZero(t *testing.T) {
	records(t, "all is well\n", 0)
	records(t, "", 0)
	run(t, "all is well\n", "--summary").Prints("No RDMA failure")
}

func TestALogThatBeginsWithADamagedDumpExitsWithZero(t *testing.T) {
	cut := strings.Join(strings.SplitAfter(sample(t, "libmlx5.txt"), "\n")[:3], "")
	log := cut + strings.Repeat("step done\n", 10)
	warns(t, run(t, log), "ends inside a CQE")
	warns(t, run(t, cut, "--summary"), "ends inside a CQE")
	run(t, log, "cqe").Fails(1, "ends inside a CQE")
	run(t, cut+strings.Repeat("\n", 10)).Fails(1, "ends inside a CQE")
}
