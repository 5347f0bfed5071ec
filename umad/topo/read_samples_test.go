//go:build samples

package topo_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestPublishedSamples(t *testing.T) {
	for file, want := range map[string]struct {
		adapters, switches, links int
		warnings                  []int
	}{
		"topograph-ndr.topo":               {582, 40, 1114, nil},
		"topograph-lone-ca.topo":           {1, 0, 0, nil},
		"manpage-2007.topo":                {4, 2, 7, []int{26, 52}},
		"superbench-hdr.topo":              {10, 8, 17, []int{10}},
		"ibsim-net.topo":                   {2, 2, 4, nil},
		"ibsim-net.1.topo":                 {2, 1, 2, nil},
		"ibsim-net.2sw2path.topo":          {2, 2, 4, nil},
		"ibsim-net.2sw2path4hca.topo":      {4, 2, 6, nil},
		"ibsim-net.2sw2path4hca2port.topo": {2, 2, 6, nil},
		"derived/superbench-grouped.topo":  {10, 8, 17, nil},
		"hwloc-avakas.ports":               {281, 25, 569, nil},
		"hwloc-plafrim.ports":              {125, 9, 201, nil},
		"hwloc-plafrim2-a.ports":           {96, 7, 155, nil},
		"hwloc-plafrim2-b.ports":           {23, 1, 23, nil},
		"exporter-edr.ports":               {3, 4, 4, nil},
		"exporter-hdr.ports":               {2, 5, 2, []int{5}},
	} {
		t.Run(file, func(t *testing.T) {
			text := readFile(t, filepath.Join(os.Getenv("DOORBELL_SAMPLES"), file))
			g, warnings := read(t, text)
			if got := g.Size(); got != (topo.Size{want.adapters, want.switches, 0, want.links}) || !slices.Equal(warningLines(warnings), want.warnings) {
				t.Errorf("got %v and warnings %v, want %v", got, warnings, want)
			}
			checkVariants(t, text, false)
		})
	}
}
