//go:build samples

package check_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestPublishedFabrics(t *testing.T) {
	flawed := map[string][]string{
		"topograph-lone-ca.topo": {"link-down"},                                // an adapter without a cable
		"topograph-ndr.topo":     {`wrong-rail: The host "b08-p1-dgx-08-c01"`}, // its fifth and sixth cables are swapped
		"hwloc-plafrim.ports":    {"credit-loop"},                              // it is no tree, so min-hop routes loop
	}
	checked := 0
	for _, pattern := range []string{"*.topo", "*/*.topo", "*.ports"} {
		for _, file := range must(filepath.Glob(filepath.Join(os.Getenv("DOORBELL_SAMPLES"), pattern))) {
			g, _, err := topo.Load(file)
			if err != nil {
				t.Fatal(err)
			}
			t.Run(filepath.Base(file), func(t *testing.T) {
				expect(t, check.Fabric(take(t, sim.Config{Topology: g}), planOf(g)), flawed[filepath.Base(file)]...)
				for root := range g.OfType(ib.Switch) {
					if filepath.Base(file) == "hwloc-plafrim.ports" {
						expect(t, check.Fabric(take(t, sim.Config{Topology: g, SubnetManager: routedBy(smconf.UpDown, root.GUID)}), planOf(g)))
					}
					break
				}
			})
			checked++
		}
	}
	if checked != 16 {
		t.Errorf("%d samples were checked", checked)
	}
}
