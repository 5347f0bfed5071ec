//go:build judge && linux

package simrun_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// writeTorus writes a topology with one host on each switch. With one row it is a ring.
func (p place) writeTorus(file string, columns, rows int) {
	var text strings.Builder
	trunk := func(from, out, to int) {
		fmt.Fprintf(&text, "SW 0 %d %#x 4x EDR - SW 0 %d %#x ( 's%d' - 's%d' )\n", out, 0x2000+from, out+1, 0x2000+to, from, to)
	}
	for i := range columns * rows {
		fmt.Fprintf(&text, "CA 0 1 %#x 4x EDR - SW 0 1 %#x ( 'h%d' - 's%[3]d' )\n", 0x1001+16*i, 0x2000+i, i)
		trunk(i, 2, i/columns*columns+(i+1)%columns)
		if rows > 1 {
			trunk(i, 4, (i+columns)%(columns*rows))
		}
	}
	p.check(os.WriteFile(filepath.Join(p.dir, file), []byte(text.String()), 0o600))
}

// underOpenSM is the start of a script that has the real OpenSM route the fabric and dump its tables.
func underOpenSM(options string) string {
	return `echo 0x2000 >roots
		opensm ` + options + ` -D 0x43 -f opensm.log -d2 --dump_files_dir . >opensm.out & manager=$!
		trap 'kill $manager' EXIT
		await grep -qs 'SUBNET UP' opensm.log
		`
}

// verdict returns what a whole check printed.
func (p place) verdict(file string) string {
	p.Helper()
	p.has(p.read(file), 1, `healthy: .* the routes of [1-9]\d+ pairs`)
	return p.read(file)
}

func TestJudgeIbdmchkAgreesOnCreditLoops(t *testing.T) {
	for _, tc := range []struct {
		topology, options string
		loops             int
	}{
		{"ring", "-R minhop", 1},
		{"ring", "-R updn -a roots", 0},
		{"torus", "-R minhop", 1},
		{"torus", "-R updn -a roots", 0},
		{"fattree:4", "-R minhop", 0},
		{"fattree:4", "-R ftree", 0},
	} {
		t.Run(tc.topology+" "+tc.options, func(t *testing.T) {
			p := newPlace(t)
			p.writeTorus("ring", 5, 1)
			p.writeTorus("torus", 5, 3)
			// ibdmchk crashes after its verdict, whichever that is.
			p.run("--no-sm --topology "+tc.topology, underOpenSM(tc.options)+`
				doorbell check --interval 10ms --against `+tc.topology+` >ours || true
				stdbuf -oL ibdmchk -s opensm-subnet.lst -f opensm.fdbs -m opensm.mcfdbs >theirs 2>&1 || true`)
			p.has(p.read("theirs"), tc.loops, "^-E- credit loops in routing")
			p.has(p.read("theirs"), 1-tc.loops, "^-I- no credit loops found")
			p.has(p.verdict("ours"), tc.loops, "^error: credit-loop", "^(error|warning):")
		})
	}
}

// LASH keeps a ring's shortest paths, and opens their circle with a second lane.
func TestJudgeLanesOpenACreditLoop(t *testing.T) {
	p := newPlace(t)
	p.writeTorus("ring", 5, 1)
	p.run("--no-sm --topology ring", underOpenSM("-R lash -Q")+"doorbell check --interval 10ms --save ring.json >ours || true")
	p.has(p.verdict("ours"), 0, "^(error|warning):")
	if !strings.Contains(p.read("ring.json"), `"path_sls"`) {
		t.Error("every path has SL 0")
	}
}

func TestJudgeCheckAFabricThatOpenSMRouted(t *testing.T) {
	p := newPlace(t)
	output := p.run("--no-sm --topology fattree:4 --fault slow=edge-1-0:3,speed=QDR --fault old-firmware=host-2-0-0", `
		doorbell check --interval 10ms >unmanaged || true
		`+underOpenSM("")+`
		doorbell check --interval 10ms --save before.json >managed || true
		iblinkinfo | grep -c 'Could be 25.78125 Gbps'
		vendstat -N $(ibnetdiscover -p | awk '$1 == "CA" && /host-2-0-0/ { print $2 }')
		ibportstate -D 0,1,3 3 disable >/dev/null
		routed_around() { doorbell check --interval 10ms >cut 2>&1 || ! grep -q ^error cut; }
		await routed_around
		doorbell check --interval 10ms --against before.json >changed || true`)
	p.has(p.read("unmanaged"), 1, "^error", "^error: no-manager: .* 48 links")
	p.has(p.read("managed"), 1, `^warning: slow-link: .*"edge-1-0" port 3.* runs at 4x QDR`, `^warning: mixed-firmware: .* 20.31.1014 on "host-2-0-0"`,
		`^info: no-standby: .*"host-0-0-0"`, " 240 pairs")
	p.has(p.verdict("managed"), 2, "^(error|warning):")
	p.has(output, 1, "^2$", "^fw_version: +20.31.1014$", "^fw_psid: +'DOORBELL_SIM'")
	p.has(p.read("changed"), 1, "^error", `^error: missing-link: .*"agg-0-0" port 3`)
}
