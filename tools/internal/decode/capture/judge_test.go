//go:build judge

package capture_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

var tsharkFields = []string{
	"infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn", "infiniband.bth.padcnt", "udp.length", "infiniband.lrh.pktlen",
	"infiniband.reth.dmalen", "infiniband.aeth.syndrome.opcode", "infiniband.aeth.syndrome.error_code", "infiniband.immdt", "infiniband.ieth",
	"infiniband.deth.srcqp", "infiniband.atomiceth.swapdt", "infiniband.atomicacketh.origremdt", "ip.dsfield.ecn", "infiniband.mad.attributeid",
	"ip.dst", "ipv6.dst", "infiniband.lrh.dlid",
}

// totalsByTshark counts a capture of one link from tshark's fields alone.
func totalsByTshark(t *testing.T, file []byte) map[string]int {
	args := []string{"-r", "-", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range tsharkFields {
		args = append(args, "-e", field)
	}
	cmd := exec.CommandContext(t.Context(), "tshark", args...)
	cmd.Stdin = bytes.NewReader(file)
	output, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	totals, seen := map[string]int{}, map[string]bool{}
	for line := range strings.Lines(string(output)) {
		row := map[string]string{}
		for i, value := range strings.Split(strings.TrimSuffix(line, "\n"), "\t") {
			row[strings.TrimPrefix(tsharkFields[i], "infiniband.")] = value
		}
		countRow(row, totals, seen)
	}
	return totals
}

func countRow(row map[string]string, totals map[string]int, seen map[string]bool) {
	const firstResponse, acknowledge, lastResponse, datagram, cnp = 13, 17, 18, 0x60, 0x81
	number := func(field string) int { return int(must(strconv.ParseInt(cmp.Or(row[field], "0"), 0, 64))) }
	totals["frames"]++
	if row["ip.dsfield.ecn"] == "3" {
		totals["ECN"]++
	}
	switch opcode := number("bth.opcode"); {
	case row["bth.opcode"] == "":
	case number("bth.destqp") <= 1:
		totals["CM "+row["mad.attributeid"]]++
	case opcode == cnp:
		totals["CNPs"]++
	case opcode == acknowledge:
		totals[[]string{"ACK", "RNR", "", "NAK " + row["aeth.syndrome.error_code"]}[number("aeth.syndrome.opcode")]]++
	default:
		totals["packets"]++
		id := fmt.Sprint(row["ip.dst"], row["ipv6.dst"], row["lrh.dlid"], row["bth.destqp"], row["bth.psn"], opcode >= firstResponse && opcode <= lastResponse)
		if seen[id] && opcode < datagram {
			totals["resent"]++
			return
		}
		seen[id] = true
		size := max(number("udp.length"), 4*number("lrh.pktlen")) - 8 - 12 - 4 - number("bth.padcnt") // UDP or LRH, BTH and ICRC
		for field, bytes := range map[string]int{"reth.dmalen": 16, "aeth.syndrome.opcode": 4, "immdt": 4, "ieth": 4, "deth.srcqp": 8, "atomiceth.swapdt": 28, "atomicacketh.origremdt": 8} {
			if row[field] != "" {
				size -= bytes
			}
		}
		totals["bytes"] += size
	}
}

func TestJudgeSummaryAgreesWithTshark(t *testing.T) {
	files := map[string][]byte{"Linux": must(os.ReadFile(kernelCapture))}
	_, files["InfiniBand"], _ = lossyRun(t, "pair", uverbs.OpWrite, 0.03)
	_, files["RoCE"], _ = lossyRun(t, "roce:2", uverbs.OpWrite, 0.03)
	var w wire
	stories["congestion"].tell(&w)
	files["congestion"] = w.file(1, whole)

	nakCodes := map[string]int{"PSN sequence error": 0, "invalid request": 1, "remote access error": 2, "remote operational error": 3}
	for name, file := range files {
		r := summarize(file)
		got := map[string]int{"frames": r.Frames, "CM 0x0010": len(r.Connections)}
		for _, c := range r.Connections {
			if c.Established {
				got["CM 0x0014"]++
			}
		}
		for _, f := range r.Flows {
			for key, n := range map[string]int{"packets": f.Packets, "bytes": int(f.Bytes), "resent": f.Retransmissions, "RNR": f.RNRWaits, "ECN": f.ECNMarks, "CNPs": f.CNPs} {
				got[key] += n
			}
			for kind, n := range f.NAKs {
				got[fmt.Sprint("NAK ", nakCodes[kind])] += n
			}
		}
		want := totalsByTshark(t, file)
		maps.DeleteFunc(got, func(_ string, n int) bool { return n == 0 })
		maps.DeleteFunc(want, func(key string, _ int) bool {
			return key == "ACK" || strings.HasPrefix(key, "CM ") && key != "CM 0x0010" && key != "CM 0x0014"
		})
		if !maps.Equal(got, want) || want["bytes"] == 0 {
			t.Errorf("%s:\n   got %v\ntshark %v\n%s", name, got, want, printed(r))
		}
	}
}
