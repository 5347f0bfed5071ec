package export

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
)

func TestFabricIsBackAfterADriverReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		subnet := simtest.New(t)
		var warnings strings.Builder
		f, err := openFabric(&cli.Env{Host: subnet.Host(0), Stderr: &warnings}, umad.Config{}, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		defer f.close()
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector(func(out sink) { f.collect(t.Context(), out) }))
		expectNodes := func(when string, want int) {
			time.Sleep(time.Minute)
			families, err := registry.Gather()
			got := 0
			for _, family := range families {
				if family.GetName() == "rdma_fabric_node_up" {
					got = len(family.GetMetric())
				}
			}
			if err != nil || got != want {
				t.Fatalf("%s: %d nodes, want %d: %v\n%s", when, got, want, err, &warnings)
			}
		}
		expectNodes("at first", 3)
		removal := simtest.Inject(t, subnet, sim.RemoveDevice(subnet.Host(0)))
		for range 5 {
			expectNodes("with no device", 0)
		}
		removal.Stop()
		expectNodes("afterwards", 3)
		if n := strings.Count(warnings.String(), "\n"); n < 1 || n > 2 {
			t.Errorf("want each cause once:\n%s", &warnings)
		}
	})
}
