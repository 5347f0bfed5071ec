//go:build judge

package check_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/page/pagetest"
)

// openReport checks a fabric that is not healthy, and shows the page.
func openReport(t *testing.T, b *pagetest.Browser, args string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "report.html")
	doorbell := exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), append([]string{"check", "--report", file}, strings.Fields(args)...)...)
	if out, err := doorbell.CombinedOutput(); doorbell.ProcessState.ExitCode() != 1 {
		t.Fatalf("%v: %s", err, out)
	}
	b.Open(file)
}

const (
	shownFindings = `$$("#items > li:not([hidden]) h3").map((h) => h.childNodes[1].data.trim())`
	litNodes      = `$$("#nodes .lit > title").map((title) => title.textContent.split(" ")[0]).sort()`
)

func TestJudgeReportOfALargeFabric(t *testing.T) {
	b := pagetest.Start(t)
	openReport(t, b, "--topology fattree:24 --against fattree:24 --fault slow=edge-7-3:15 --fault kill=edge-2-1 --fault cut=agg-20-0:13")
	b.Screenshot("large")
	b.Expect(shownFindings, "missing-node,missing-link,slow-link,no-standby")
	b.Expect(`[".adapter", ".switch", ".missing", ".error", ".warning"].map((kind) => $$("#nodes " + kind).length)`, "3456,720,13,3,2")
	b.Expect(`$$("#nodes rect").every((node) => node.getBoundingClientRect().width >= 7)`, "true")
	b.Expect(`$$("#canvas").every((c) => c.scrollWidth <= c.clientWidth && c.scrollHeight < 1.2 * c.clientHeight)`, "true")

	b.Click(`$$("#items h3")[2]`)
	b.Expect(litNodes, "agg-7-2,edge-7-3")
	b.Expect(`$$("#names text").map((name) => name.textContent).sort()`, "agg-7-2,edge-7-3")
	b.Screenshot("chosen")

	b.Search("AGG-20-0 cable")
	b.Expect(shownFindings, "missing-link")
	b.Expect(litNodes, "agg-20-0,core-0")
	b.Search("host-23-11-11")
	b.Expect(shownFindings, "")
	b.Expect(litNodes, "host-23-11-11")

	b.Click(`$$("#nodes .switch.warning rect")[0]`)
	b.Expect(shownFindings, "slow-link")
	b.Expect(`[$$("#about li").length, $$("#about li").filter((li) => li.textContent.endsWith("1x EDR")).length]`, "24,1")
	b.Screenshot("node")

	openReport(t, b, "--topology roce:2 --fault slow-slot=host0")
	b.Expect(shownFindings+` + " " + $$("svg").length`, "pcie,roce-mtu 0")
	b.Screenshot("roce")
}

func TestJudgeReportKeepsHostileNamesAsText(t *testing.T) {
	names := []string{
		`<script>alert(1)</script>`, `"><img src=x onerror=alert(2)>`, `</title></svg><svg onload=alert(3)>`, `</script><!--`,
		`'};alert(4);//{{.}}`, `</style><link rel=stylesheet href=y>`, `&lt;b&gt; ]]> · 0x1`, "left\u202eright\x1b[2J\nnext", strings.Repeat("W", 64),
	}
	exported, err := exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), "discover", "--json", "--topology", "star:8").Output()
	if err != nil {
		t.Fatal(err)
	}
	text := string(exported)
	for i, old := range strings.Fields("host0 host1 host2 host3 host4 host5 host6 host7 switch0") {
		quoted, _ := json.Marshal(names[i])
		text = strings.ReplaceAll(text, `"`+old+`"`, string(quoted))
	}
	topology := filepath.Join(t.TempDir(), "hostile.json")
	if err := os.WriteFile(topology, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	b := pagetest.Start(t)
	openReport(t, b, "--topology "+topology+" --fault slow-slot=0 --fault slow=1 --fault slow=2 --fault slow=3 --fault slow=5 --fault slow=7")
	b.Screenshot("hostile")
	b.Expect(`["script", "svg", "style", "link", "img"].map((tag) => $$(tag).length)`, "2,1,1,1,0")
	b.Expect(`document.documentElement.scrollWidth <= innerWidth`, "true")

	names[7] = `left\u202eright\x1b[2J\nnext`
	b.Click(`$$("#nodes .switch rect")[0]`)
	links := b.Eval(`$$("#about")[0].innerText`)
	for _, name := range names {
		if !strings.Contains(links, name) {
			t.Errorf("the switch's links lack %q:\n%s", name, links)
		}
	}
	b.Search("<img src=x")
	b.Expect(shownFindings, "slow-link")
	b.Click(`$$("#items > li:not([hidden]) h3")[0]`)
	b.Expect(`$$("#nodes .lit").length + " " + $$("img").length`, "2 0")
}
