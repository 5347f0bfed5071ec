//go:build judge && linux

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/page/pagetest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestJudgeAHundredRandomFabrics(t *testing.T) {
	breakLinks(t, 100)
	hideFaults(t, 25)
}

func TestJudgeVerdictsOnFatTrees(t *testing.T) {
	large := func(spec string) bool { return !small(spec) }
	clearHealthyClusters(t, large)
	nameSuspects(t, large)
	nameSuspectsWithoutAPlan(t, large)
}

func TestJudgePageInChromium(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>`
	g, err := topo.Generate("roce-fattree:4")
	if err != nil {
		t.Fatal(err)
	}
	for _, n := range g.Nodes {
		n.Description = strings.Replace(n.Description, "edge", markup, 1)
	}
	var text strings.Builder
	fabric, file := filepath.Join(t.TempDir(), "fabric.json"), filepath.Join(t.TempDir(), "page.html")
	if err := g.WriteJSON(&text); err != nil || os.WriteFile(fabric, []byte(text.String()), 0o600) != nil {
		t.Fatal("cannot write the fabric: ", err)
	}
	simulate(t, fabric+" -n 8 --roce buffer=512K --fault slow=host-1-0-0 --fault cut=host-3-0-1", "--report", file)

	b := pagetest.Start(t)
	b.Open(file)
	b.Screenshot("cluster")
	const lit = `$$(".heat g rect:not(.faded)").length`
	b.Expect(lit, fmt.Sprint(16*15))
	b.Expect(`$$(".plot svg").length`, "3")
	b.Expect(`$$("img").length`, "0")
	b.Expect(`$$(".plot text").some((text) => text.textContent.includes("`+markup+`"))`, "true")
	b.Click(`$$("#items li")[0]`)
	b.Expect(lit, "30") // a row and a column
	b.Search("host-0-0-0 host-2-1-1")
	b.Expect(lit, "2")
}
