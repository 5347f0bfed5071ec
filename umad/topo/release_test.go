package topo

import (
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The first release wrote these files. Never write them anew: a user's copies do not change.
// A file that comes back unchanged from its own format has lost nothing on the way in.
func TestFilesOfTheReleaseOpenWhole(t *testing.T) {
	for name, write := range map[string]func(*Graph, io.Writer) error{
		"infiniband.topo":  (*Graph).WriteRecords,
		"infiniband.ports": (*Graph).WritePorts,
		"infiniband.json":  (*Graph).WriteJSON,
		"roce.json":        (*Graph).WriteJSON,
	} {
		stored := readFile(t, "testdata/release/"+name)
		g, warnings := read(t, stored)
		again := written(t, func(w io.Writer) error { return write(g, w) })
		if diff := cmp.Diff(stored, again); diff != "" || len(warnings) > 0 {
			t.Errorf("%s: %v\n%s", name, warnings, diff)
		}
	}
}
