package trace_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// failSecondWrite traces three WRITEs from QP 0x100, of which the second has a wrong key, and a receive of QP 0x101.
func failSecondWrite(t *testing.T, format trace.Format, filter func(func(trace.Event)) func(trace.Event)) []string {
	var text strings.Builder
	synctest.Test(t, func(t *testing.T) {
		h := trace.Wrap(simtest.New(t).Host(0), trace.WQE|trace.CQE, filter(format.Print(&text)))
		a, b := simtest.NewPeer(t, h, simtest.PeerConfig{}), simtest.NewPeer(t, h, simtest.PeerConfig{})
		simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
		ok(b.QP.Recv(0, b.MR.Slice(0, 8)))
		for i, wrong := range []uint32{0, 1, 0} {
			to := b.MR.Remote()
			to.Key += wrong
			ok(a.QP.Write(0, 0, to, a.MR.Slice(0, i+1)))
		}
		for range 3 {
			simtest.Wait(t, a.CQ)
		}
	})
	return strings.Split(strings.TrimSpace(text.String()), "\n")
}

func unfiltered(watch func(trace.Event)) func(trace.Event) { return watch }

func TestOnlyFailures(t *testing.T) {
	lines := failSecondWrite(t, trace.Text, trace.OnlyFailures)
	inOrder(t, strings.Join(lines, "\n"), `send WQE: RDMA_WRITE, .*index 1, .* 2 bytes`, `counter 1: remote access error`, `counter 2: Work Request Flushed`)
	if len(lines) != 3 {
		t.Error(lines)
	}
}

func TestOnlyQPs(t *testing.T) {
	lines := failSecondWrite(t, trace.Text, func(watch func(trace.Event)) func(trace.Event) { return trace.OnlyQPs(watch, 0x100) })
	if text := strings.Join(lines, "\n"); len(lines) != 9 || strings.Count(text, "QPN 0x000100") != 9 {
		t.Errorf("want a WQE, a doorbell and a CQE for each WRITE:\n%s", text)
	}
}

func TestHexAndJSONHoldTheSameBytes(t *testing.T) {
	rows := failSecondWrite(t, trace.Hex, trace.OnlyFailures)
	row := regexp.MustCompile(`^[0-9a-f]{8}( [0-9a-f]{8}){3}$`) // as libmlx5's dump_wqe and dump_cqe print them
	for i, line := range failSecondWrite(t, trace.JSON, trace.OnlyFailures) {
		var e struct {
			Kind, Host, Bytes string
			QPN               uint32
			Failed            bool
		}
		ok(json.Unmarshal([]byte(line), &e))
		if e.Host != "host0" || e.QPN != 0x100 || e.Failed != (i > 0) || e.Kind != []string{"send_wqe", "cqe", "cqe"}[i] {
			t.Error(line)
		}
		var digits string
		for rows = rows[1:]; len(rows) > 0 && row.MatchString(rows[0]); rows = rows[1:] {
			digits += strings.ReplaceAll(rows[0], " ", "")
		}
		if digits != e.Bytes || len(digits) != 2*[]int{48, 64, 64}[i] {
			t.Errorf("the rows are %s for %s", digits, line)
		}
	}
	if all := failSecondWrite(t, trace.Hex, unfiltered); !strings.Contains(strings.Join(all, "\n"), "doorbell: QPN") {
		t.Errorf("events with no dump are missing: %q", all)
	}
}
