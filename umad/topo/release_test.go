package topo_test

import (
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// The first release wrote these files. Never write them anew: a user's copies do not change.
// A file that comes back unchanged from its own format has lost nothing on the way in.
func TestFilesOfTheReleaseOpenWhole(t *testing.T) {
	for name, write := range map[string]func(*topo.Graph, io.Writer) error{
		"infiniband.topo":  (*topo.Graph).WriteRecords,
		"infiniband.ports": (*topo.Graph).WritePorts,
		"infiniband.json":  (*topo.Graph).WriteJSON,
		"roce.json":        (*topo.Graph).WriteJSON,
	} {
		stored := readFile(t, "testdata/release/"+name)
		g, warnings := read(t, stored)
		again := written(t, func(w io.Writer) error { return write(g, w) })
		if diff := cmp.Diff(stored, again); diff != "" || len(warnings) > 0 {
			t.Errorf("%s: %v\n%s", name, warnings, diff)
		}
	}
}
