//go:build samples

package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos/check"
)

func TestPublishedCluster(t *testing.T) {
	cluster := filepath.Join(os.Getenv("DOORBELL_SAMPLES"), "topograph-ndr.topo")
	clitest.Run(t, check.Command(), "--topology", cluster, "--sm-config", conf, "--expect", conf).Prints(
		"2268 ports are up", fmt.Sprint(582+40*66*66, " SLtoVL records"), "agree with the SA", "agree with "+conf)
}
