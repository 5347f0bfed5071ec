package host

import (
	"errors"
	"io/fs"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func tree(files map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return fsys
}

func TestSysfsDevices(t *testing.T) {
	sys := tree(map[string]string{
		"class/infiniband/mlx4_0/device/modalias":    "pci:v000015B3d00001003sv000015B3sd00000050bc02sc80i00",
		"class/infiniband/mlx5_0/device/modalias":    "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00",
		"class/infiniband/rdmap0/node_type":          "7: unspecified",
		"class/infiniband/soft/node_desc":            "rxe",
		"class/infiniband_verbs/abi_version":         "6",
		"class/infiniband_verbs/uverbs0/ibdev":       "soft",
		"class/infiniband_verbs/uverbs0/abi_version": "2",
		"class/infiniband_verbs/uverbs7/ibdev":       "mlx5_0",
		"class/infiniband_verbs/uverbs7/abi_version": "1",
	})
	sys["class/infiniband/rdmap0/device/driver"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../bus/pci/drivers/efa")}
	want := []Device{
		{Name: "mlx4_0"},
		{Name: "mlx5_0", Node: "/dev/infiniband/uverbs7", Driver: abi.DriverMLX5, DriverABI: 1},
		{Name: "rdmap0", Driver: abi.DriverEfa},
		{Name: "soft", Node: "/dev/infiniband/uverbs0", Driver: abi.DriverRXE, DriverABI: 2},
	}
	if diff := cmp.Diff(want, must(sysfsDevices(sys))); diff != "" {
		t.Error(diff)
	}
	if devices, err := sysfsDevices(fstest.MapFS{}); devices != nil || err != nil {
		t.Errorf("without the class: %v, %v", devices, err)
	}
}

func TestDeviceOrder(t *testing.T) {
	if names := []string{"bnxt_re0", "mlx5_2", "mlx5_10", "rxe", "rxe0"}; !slices.IsSortedFunc(names, compareNames) {
		t.Errorf("%v is not in order", names)
	}
}

func TestSysfsCounters(t *testing.T) {
	sys := tree(map[string]string{
		"class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer": "12",
		"class/infiniband/mlx5_0/ports/1/hw_counters/lifespan":      "10",
		"class/infiniband/mlx5_0/ports/1/hw_counters/odd":           "N/A (no PMA)",
	})
	if diff := cmp.Diff(map[string]uint64{"out_of_buffer": 12}, must(sysfsCounters(sys, "mlx5_0", 1))); diff != "" {
		t.Error(diff)
	}
	if _, err := sysfsCounters(sys, "mlx5_0", 2); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("counters of a port that is not there: %v", err)
	}
}

func TestProcLimits(t *testing.T) {
	for _, tc := range []struct {
		name, caps, uids string
		memlock          uint64
	}{
		{"user", "0000000000000000", "0 0 4294967295", 65536},
		{"root", "000001ffffffffff", "         0          0 4294967295", Unlimited},
		{"rootless container", "000001ffffffffff", "0 1000 1", 65536},
	} {
		proc := tree(map[string]string{
			"sys/vm/max_map_count": "65530",
			"self/maps":            "one\ntwo",
			"self/status":          "Groups:\nVmPin:\t      12 kB\nCapEff:\t" + tc.caps,
			"self/uid_map":         tc.uids,
		})
		want := Limits{Memlock: tc.memlock, Pinned: 12 << 10, MaxMappings: 65530, Mappings: 2}
		if got := procLimits(proc, 65536); got != want {
			t.Errorf("%s: %+v, want %+v", tc.name, got, want)
		}
	}
}
