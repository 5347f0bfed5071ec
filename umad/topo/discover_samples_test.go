//go:build samples

package topo_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestPublishedSamplesRoundTrip(t *testing.T) {
	samples := os.Getenv("DOORBELL_SAMPLES")
	connected := 0
	for _, pattern := range []string{"*.topo", "*/*.topo", "*.ports"} {
		files, _ := filepath.Glob(filepath.Join(samples, pattern))
		for _, file := range files {
			if g := load(t, file); isConnected(g) {
				t.Run(filepath.Base(file), func(t *testing.T) { checkRoundTrip(t, g) })
				connected++
			}
		}
	}
	if connected != 14 { // all but the two excerpts
		t.Errorf("%d samples are connected", connected)
	}
}

func isConnected(g *topo.Graph) bool {
	reached := []*topo.Node{g.Nodes[0]}
	for i := 0; i < len(reached); i++ {
		for p := range reached[i].Linked() {
			if !slices.Contains(reached, p.Peer.Node) {
				reached = append(reached, p.Peer.Node)
			}
		}
	}
	return len(reached) == len(g.Nodes)
}
