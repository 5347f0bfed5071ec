//go:build vm && linux

package export_test

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestVMExport(t *testing.T) {
	r := clitest.Process{Local: host.Local()}.Run(t, export.Command(), "--once")
	r.Prints(
		`rdma_port_state{device="rxe1",port="1"} 4`,
		`rdma_port_info{device="rxe0",link_layer="Ethernet",port="1"} 1`,
		`rdma_port_rate_bytes_per_second{device="rxe0",port="1"}`,
		`rdma_port_driver_events_total{counter="sent_pkts",device="rxe0",port="1"}`,
		`rdma_device_resources{device="rxe0",kind="qp"}`,
	)
	samples(t, r.Stdout)
}
