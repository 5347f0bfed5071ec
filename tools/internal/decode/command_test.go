package decode

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

func TestFirmwareCommands(t *testing.T) {
	text := sample(t, "commands.txt")
	var labelled strings.Builder
	for line := range strings.Lines(text) {
		labelled.WriteString("node3: " + line)
	}
	for name, variant := range map[string]string{
		"as printed": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "upper case": strings.ToUpper(text), "pdsh": labelled.String(),
		"spaces": strings.ReplaceAll(text, " ", "  "), "an old kernel": strings.ReplaceAll(text, "cmd[0]: ", ""),
		"other lines": strings.Replace(text, "00000000\n", "00000000\n"+strings.Repeat("usb 1-1: new device\n", 3), 1),
	} {
		t.Run(name, func(t *testing.T) {
			all := records(t, variant, 2)
			expect(t, all[0], "ctx.wq", map[string]any{"log_wq_sz": 8, "log_wq_stride": 5, "dbr_addr": "0xb489040"})
			expect(t, all[1], "answer", map[string]any{"rmpn": 0x51})
			if r := all[0]; r.Kind != record.Command || r.Summary != "CREATE_RMP" || r.Device != "0000:00:07.0" || r.Line != 2 {
				t.Errorf("the command is %+v", r)
			}
		})
	}
	run(t, text).Prints("Command at line 2: CREATE_RMP, on 0000:00:07.0", "the answer to CREATE_RMP: OK")
}

// dataDump is what the kernel prints with mlx5_core.debug_mask=1.
func dataDump(slot int, title string, rows ...string) []string {
	lines := []string{fmt.Sprintf("mlx5_core 0000:3b:00.0: dump_command:883:(pid 9): cmd[%d]: dump command data %s", slot, title)}
	for i, row := range rows {
		lines = append(lines, fmt.Sprintf("cmd[%d]: %03x: %s", slot, 16*i, row))
	}
	return append(lines, fmt.Sprintf("mlx5_core 0000:3b:00.0: dump_command:921:(pid 9): cmd[%d]: end dump", slot))
}

func TestCommandsOfTwoSlotsAreSortedOut(t *testing.T) {
	first := dataDump(0, "DESTROY_QP(0x501) INPUT", "05010000 00000000 00000123 00000000")
	second := dataDump(3, "CREATE_CQ(0x400) OUTPUT", "03000000 0056b7c5 00000000 00000000")
	var mixed []string
	for i := range first {
		mixed = append(mixed, first[i], second[i])
	}
	all := records(t, strings.Join(mixed, "\n"), 2)
	expect(t, all[0], "command", map[string]any{"qpn": 0x123})
	if want := "the answer to CREATE_CQ: bad parameter (0x3), syndrome 0x56b7c5"; all[1].Summary != want {
		t.Errorf("got %q, want %q", all[1].Summary, want)
	}
}

func TestAnswerIsReadByItsCommand(t *testing.T) {
	const zeros = "00000000 00000000 00000000 00000000"
	all := records(t, strings.Join(slices.Concat(
		dataDump(0, "QUERY_HCA_CAP(0x100) INPUT", "01000000 00000001 00000000 00000000"),
		dataDump(0, "QUERY_HCA_CAP(0x100) OUTPUT", zeros, zeros, "00000012 00000000 00000000 00000000"),
	), "\n"), 2)
	expect(t, all[1], "capability", map[string]any{"log_max_qp": 18})
}

func TestDamagedCommandHidesNoOther(t *testing.T) {
	lines := strings.SplitAfter(sample(t, "commands.txt"), "\n")
	lacksRow := run(t, strings.Join(slices.Delete(slices.Clone(lines), 10, 11), ""))
	warns(t, lacksRow, "line 11: offset 070 comes where 060 should")
	lacksRow.Prints("the answer to CREATE_RMP")

	if cut := run(t, strings.Join(lines[:12], "")); cut.Code != 1 || !strings.Contains(cut.Stderr, "ends after 80 of its") {
		t.Errorf("exit code %d: %s", cut.Code, cut.Stderr)
	}
}
