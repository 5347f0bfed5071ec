//go:build judge && linux

package simrun_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// facts returns what a pattern finds in a file, sorted, and with every number in decimal.
func (p place) facts(file, pattern string) []string {
	p.Helper()
	found := matches(p.read(file), pattern)
	for i, fact := range found {
		words := strings.Fields(fact)
		for j, word := range words {
			if n, err := strconv.ParseUint(word, 0, 64); err == nil {
				words[j] = fmt.Sprint(n)
			}
		}
		found[i] = strings.Join(words, " ")
	}
	slices.Sort(found)
	return found
}

func TestJudgeDiagnosticsAgreeWithOurTools(t *testing.T) {
	cases := []struct {
		theirs, theirPattern string
		ours, ourPattern     string
		count                int
	}{
		{
			"ibstat", `State: (\w+)\s+Physical state: (\w+)\s+Rate: 100\s+Base lid: (\d+)\s+LMC: (\d+)\s+SM lid: (\d+)\s+Capability mask: (\w+)`,
			`for d in /sys/class/infiniband/*; do doorbell query portinfo -d ${d##*/} >one; for f in State PhysState LID LMC SMLID CapabilityMask; do awk -v f=$f '$1 == f { printf "%s ", $2 }' one; done; echo; done`,
			`^(.+)$`, 16,
		},
		{"ibnetdiscover -p", `^(.* - .*)$`, "doorbell discover --format ports", `^(.* - .*)$`, 96},
		{"ibnetdiscover", `^([^#\n].*)$`, "doorbell discover", `^([^#\n].*)$`, 276},
		{
			"iblinkinfo -l", `^(0x\w+) ".*" +(\d+) +(\d+)\[  \] ==\( 4X +25.78125 Gbps Active/  LinkUp\)==> +(0x\w+) +(\d+) +(\d+)\[`,
			`doorbell discover --format ports | awk '$7 == "-" { print $4, $2, $3, $11, $9, $10 }'`, `^(.+)$`, 96,
		},
		{
			"for lid in $(seq 36); do smpquery nodeinfo $lid; done", `NumPorts:\.+(\d+)\nSystemGuid:\.+(\w+)\nGuid:\.+(\w+)\nPortGuid:\.+(\w+)`,
			"for lid in $(seq 36); do doorbell query nodeinfo $lid; done", `NumPorts +(\d+)\nSystemGUID +(\w+)\nNodeGUID +(\w+)\nPortGUID +(\w+)`, 36,
		},
		{
			"smpquery sl2vl 30", `out +0: \|` + strings.Repeat(` ?(\d+)\|`, 16),
			"doorbell query sl2vl 30", `VLs ` + strings.Repeat(` SL\d+→VL(\d+)`, 16), 1,
		},
		{
			"saquery NR", `\slid\.+(\d+)(?s:.*?)node_guid\.+(\w+)(?s:.*?)NodeDescription\.+(.*)`,
			"doorbell query noderecord --json", `"lid": (\d+)(?s:.*?)"node_guid": "(\w+)"(?s:.*?)"description": "(.*)"`, 36,
		},
		{
			"saquery PR --slid 2 --dlid 36", `dgid\.+(\S+)\s+sgid\.+(\S+)\s+dlid\.+(\d+)\s+slid\.+(\d+)(?s:.*?)pkey\.+(\w+)`,
			"doorbell query path 36 --json", `"dgid": "(\S+)",\s+"sgid": "(\S+)",\s+"dlid": (\d+),\s+"slid": (\d+)(?s:.*?)"pkey": "(\w+)"`, 1,
		},
		{
			"perfquery -x $quiet", `^(Port(?:Xmit|Rcv)(?:Data|Pkts)):\.+([1-9]\d{2,})`,
			"doorbell counters $quiet", `^(Port(?:Xmit|Rcv)(?:Data|Pkts)) +([1-9]\d{2,})`, 4,
		},
	}
	// The switch port of the last host counts a pingpong, and none of the queries.
	script := `both 'ibv_rc_pingpong -e -n 50' 'ibv_rc_pingpong -e -n 50 -d mlx5_15 127.0.0.1'
		quiet=$(ibnetdiscover -p | awk '$1 == "CA" && $2 == 36 { print $9, $10 }')` + "\n"
	for i, tc := range cases {
		script += fmt.Sprintf("{ %s; } >theirs%d\n{ %s; } >ours%[2]d\n", tc.theirs, i, tc.ours)
	}
	p := newPlace(t)
	p.run("--topology fattree:4 --sm-config qos.conf", script)
	for i, tc := range cases {
		theirs, ours := p.facts(fmt.Sprint("theirs", i), tc.theirPattern), p.facts(fmt.Sprint("ours", i), tc.ourPattern)
		if diff := cmp.Diff(theirs, ours); diff != "" || len(theirs) != tc.count {
			t.Errorf("%s gives %d facts, want %d; ours differ by:\n%s", tc.theirs, len(theirs), tc.count, diff)
		}
	}
}

func TestJudgeOpenSM(t *testing.T) {
	p := newPlace(t)
	output := p.run("--topology fattree:4 --no-sm --capture run.pcap", `
		ibstat mlx5_15 1 >before
		opensm -F qos.conf -f opensm.log -d2 --dump_files_dir . >opensm.out & manager=$!
		trap 'kill $manager' EXIT
		await grep -qs 'SUBNET UP' opensm.log
		cp opensm.log up.log
		ibstat >after
		sminfo
		doorbell qos check --expect qos.conf
		both 'ibv_rc_pingpong -e -n 10 -s 64 -l 6' 'ibv_rc_pingpong -e -n 10 -s 64 -l 6 -d mlx5_15 127.0.0.1'
		sed 's/0,1,2,3,0/0,1,3,2,0/' qos.conf >other.conf
		doorbell qos check --expect other.conf >/dev/null 2>&1 || echo "another file fails with $?"`)
	p.has(p.read("before"), 1, "State: Initializing")
	p.has(p.read("after"), 16, "State: Active")
	p.has(p.read("up.log"), 0, " ERR ")
	p.has(output, 1, "sm guid 0x200000100000001.*SMINFO_MASTER", "^ok +the ports agree with qos.conf", "another file fails with 1")
	p.has(output, 2, "^10 iters")

	// OpenSM's table puts SL 6 on VL 2. Each of the 20 messages crosses 6 links.
	lanes := p.exits(0, p.command("tshark", "-r", "run.pcap", "-Y", "infiniband.bth.opcode == 4", "-T", "fields", "-e", "infiniband.lrh.sl", "-e", "infiniband.lrh.vl"))
	p.has(lanes, 20*6, `^6\t(0x0)?2$`)
}

func TestJudgeOsmtest(t *testing.T) {
	p := newPlace(t)
	output := p.run("--topology fattree:4 --sm-config qos.conf", "osmtest -f c -l c.log; osmtest -f q -l q.log")
	p.has(output, 1, `TEST "Create Inventory" PASS`, `TEST "QoS: VLArb and SLtoVL" PASS`)
	p.has(p.read("osmtest.dat"), 36, "^DEFINE_NODE")
	if tables := p.read("qos.txt"); !strings.Contains(tables, "WEIGHT:|0x08|0x40|0x80|0xC0|") {
		t.Errorf("osmtest did not read qos.conf's weights:\n%.3000s", tables)
	}
}
