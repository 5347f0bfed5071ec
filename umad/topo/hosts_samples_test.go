//go:build samples

package topo_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPublishedSamplesHaveTheirHosts(t *testing.T) {
	type counts struct{ hosts, nameless, adapters, mostAdapters int }
	for file, want := range map[string]counts{
		"topograph-ndr.topo":     {193, 69 + 3, 582 - 40, 4},
		"manpage-2007.topo":      {4, 4, 4, 1},
		"superbench-hdr.topo":    {10, 0, 10, 1},
		"hwloc-avakas.ports":     {281, 0, 281, 1},
		"hwloc-plafrim2-b.ports": {23, 21, 23, 1},
		"exporter-hdr.ports":     {1, 0, 1, 1},
	} {
		g, _ := read(t, readFile(t, filepath.Join(os.Getenv("DOORBELL_SAMPLES"), file)))
		var got counts
		for _, host := range g.Hosts() {
			got.hosts++
			got.adapters, got.mostAdapters = got.adapters+len(host.Adapters), max(got.mostAdapters, len(host.Adapters))
			if host.Name == "" {
				got.nameless++
			}
		}
		if got != want {
			t.Errorf("%s has %+v, want %+v", file, got, want)
		}
	}
}
