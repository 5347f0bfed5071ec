package export_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// oddHost has a healthy device, one without a performance agent, and one that
// lacks most files.
type oddHost struct{ host.Base }

func (oddHost) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "mlx5_0"}, {Name: "mlx4_0"}, {Name: "irdma0"}}, nil
}

func (oddHost) Sysfs() fs.FS {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"mlx5_0/fw_ver":                          "20.31.1014",
		"mlx5_0/board_id":                        "MT\"\xff\x1b",
		"mlx5_0/node_guid":                       "0002:c903:0000:0001",
		"mlx5_0/ports/1/state":                   "4: ACTIVE",
		"mlx5_0/ports/1/phys_state":              "5: LinkUp",
		"mlx5_0/ports/1/link_layer":              "InfiniBand",
		"mlx5_0/ports/1/rate":                    "2.5 Gb/sec (1X SDR)",
		"mlx5_0/ports/1/counters/port_xmit_data": "1000",
		"mlx5_0/ports/1/counters/symbol_error":   "3",
		"mlx4_0/ports/1/state":                   "1: DOWN",
		"mlx4_0/ports/1/counters/port_xmit_data": "N/A (no PMA)",
		"irdma0/ports/1/link_layer":              "Ethernet",
	} {
		files["class/infiniband/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return files
}

func (oddHost) Counters(device string, _ ib.Port) (map[string]uint64, error) {
	if device != "mlx5_0" {
		return nil, errors.ErrUnsupported
	}
	return map[string]uint64{"out_of_buffer": 7}, nil
}

func (oddHost) Resources(device string) (map[string]uint64, error) {
	if device != "mlx5_0" {
		return nil, errors.ErrUnsupported
	}
	return map[string]uint64{"qp": 2}, nil
}

func samples(t *testing.T, text string) (lines []string) {
	t.Helper()
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Fatalf("%v %v", err, problems)
	}
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestMissingValuesAreAbsent(t *testing.T) {
	got := strings.Join(samples(t, clitest.Process{Local: oddHost{}}.Run(t, export.Command(), "--once").OK()), "")
	const want = `rdma_device_info{board="",device="irdma0",firmware="",node_guid=""} 1
rdma_device_info{board="",device="mlx4_0",firmware="",node_guid=""} 1
rdma_device_info{board="MT\"\\xff\\x1b",device="mlx5_0",firmware="20.31.1014",node_guid="0x0002c90300000001"} 1
rdma_device_resources{device="mlx5_0",kind="qp"} 2
rdma_port_driver_events_total{counter="out_of_buffer",device="mlx5_0",port="1"} 7
rdma_port_errors_total{counter="symbol_error",device="mlx5_0",port="1"} 3
rdma_port_info{device="irdma0",link_layer="Ethernet",port="1"} 1
rdma_port_info{device="mlx4_0",link_layer="",port="1"} 1
rdma_port_info{device="mlx5_0",link_layer="InfiniBand",port="1"} 1
rdma_port_physical_state{device="mlx5_0",port="1"} 5
rdma_port_rate_bytes_per_second{device="mlx5_0",port="1"} 3.125e+08
rdma_port_state{device="mlx4_0",port="1"} 1
rdma_port_state{device="mlx5_0",port="1"} 4
rdma_port_transmit_bytes_total{device="mlx5_0",port="1"} 4000
rdma_up 1
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestListensOnLoopbackByDefault(t *testing.T) {
	if address := export.Command().Flag("listen").DefValue; !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("the default is %s", address)
	}
}

func TestErrors(t *testing.T) {
	clitest.Run(t, export.Command(), "--listen", "9791").Fails(2, "HOST:PORT")
	clitest.Run(t, export.Command(), "--listen", "127.0.0.1:99999").Fails(2, "HOST:PORT")
	clitest.Run(t, export.Command(), "--once", "--listen", "127.0.0.1:0").Fails(2, "does not listen")
	clitest.Run(t, export.Command(), "--once", "--fabric", "--rediscover=-1s").Fails(2, "below zero")
	clitest.Run(t, export.Command(), "-d", "mlx5_0").Fails(2, "only with --fabric")
	clitest.Run(t, export.Command(), "--once", "--fabric").Fails(1, "add --sim")
	clitest.Run(t, export.Command(), "--once").Fails(0, "warning: this machine has no RDMA device")
}
