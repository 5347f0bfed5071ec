//go:build samples

package commands_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPublishedClusterCarriesAPingpong(t *testing.T) {
	cluster := filepath.Join(os.Getenv("DOORBELL_SAMPLES"), "topograph-ndr.topo")
	pingpongAcross(t, cluster, "a08-p1-dgx-04-c01 mlx5_5", "a08-p1-dgx-04-c08 mlx5_1", 4)
}
