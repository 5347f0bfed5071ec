package limits_test

import (
	"context"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/limits"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

type outcome struct {
	Name  string
	Count int
	Cause string
}

type report struct {
	Tests []struct {
		outcome
		Advertised int
		Detail     string
	}
}

func (r report) expect(t *testing.T, want ...outcome) {
	t.Helper()
	var got []outcome
	for _, test := range r.Tests {
		got = append(got, test.outcome)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s\n%+v", diff, r)
	}
}

func limited(t *testing.T, to sim.Limits) host.Host {
	return simtest.NewWith(t, sim.Config{Limits: to}).Host(0)
}

func measure(t *testing.T, h host.Host, args ...string) (r report) {
	t.Helper()
	clitest.Process{Local: h}.Run(t, limits.Command(), append(args, "--json")...).JSON(&r)
	return r
}

func TestDeviceMaximaTwice(t *testing.T) {
	h := limited(t, sim.Limits{MRs: 300, CQs: 20, CQEs: 8191, QPs: 50})
	for range 2 {
		r := measure(t, h)
		r.expect(t, outcome{"memory", 300, "device"}, outcome{"cq", 20, "device"}, outcome{"resize_cq", 8191, "device"}, outcome{"qp", 50, "device"})
		for _, test := range r.Tests {
			if test.Advertised != test.Count {
				t.Errorf("%s: advertised %d, want %d", test.Name, test.Advertised, test.Count)
			}
		}
	}
}

func TestMemlockTwice(t *testing.T) {
	h := limited(t, sim.Limits{Memlock: 64 << 10})
	for range 2 {
		measure(t, h, "--memory", "--cq", "--resize_cq").
			expect(t, outcome{"memory", 8, "memlock"}, outcome{"cq", 0, "memlock"}, outcome{"resize_cq", 511, "memlock"})
	}
	measure(t, limited(t, sim.Limits{Memlock: 4096}), "-q").expect(t, outcome{"qp", 0, "memlock"})
}

func TestBudget(t *testing.T) {
	for _, size := range []string{"5M", "5 mib", "5120kB", "5242880"} {
		measure(t, limited(t, sim.Limits{}), "--budget", size).
			expect(t, outcome{"memory", 512, "budget"}, outcome{"cq", 4, "budget"}, outcome{"resize_cq", 32767, "budget"}, outcome{"qp", 160, "budget"})
	}
}

// mapsQueues is a host on which, as with rxe, each QP takes two mappings.
type mapsQueues struct{ host.Host }

func (h mapsQueues) Limits() host.Limits {
	limits := h.Host.Limits()
	counts, _ := h.Resources("mlx5_0")
	limits.MaxMappings, limits.Mappings = 2024, 2*counts["qp"]
	return limits
}

func TestStopsShortOfMaxMapCount(t *testing.T) {
	measure(t, mapsQueues{limited(t, sim.Limits{})}, "-q").expect(t, outcome{"qp", 499, "max_map_count"})
}

func TestText(t *testing.T) {
	out := clitest.Process{Name: "ib_limits", Local: limited(t, sim.Limits{Memlock: 64 << 10})}.Run(t, limits.Command(), "-m").OK()
	want := `^\tTest Memory Registration
MR testing \[
ib_reg_mem returned .* \(1000 times\)
reg time \d+\.\d{6}, dereg time \d+\.\d{6} .*
reached 8 regions; the device advertises 524288
limited by locked memory: RLIMIT_MEMLOCK is 65536 bytes.*ulimit -l.*
MR testing \]
$`
	if !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("printed:\n%s", out)
	}
	clitest.Run(t, limits.Command(), "--sim", "-vq", "--budget", "1M").Prints("budget 1 MiB, RLIMIT_MEMLOCK unlimited", "reached 32 QPs")
}

func TestInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	clitest.Process{Local: limited(t, sim.Limits{}), Context: ctx}.Run(t, limits.Command()).Fails(130, "interrupted")
}

func TestRefusals(t *testing.T) {
	clitest.Run(t, limits.Command()).Fails(1, "no RDMA device", "--sim")
	for _, size := range []string{"", "0", "-1", "1e9", "12 parsecs", "99999999999999999999T"} {
		clitest.Run(t, limits.Command(), "--budget", size).Fails(2, "--budget")
	}
}

func TestLostDeviceIsNoLimit(t *testing.T) {
	for _, test := range []string{"-m", "-c", "-r", "-q"} {
		clitest.Run(t, limits.Command(), "--sim", test, "--fault", "fail-calls=host0,skip=20,errno=EIO").Fails(1, "testing", "failed or was removed")
	}
}

// laterABI is a host whose device opens for queries only.
type laterABI struct{ host.Host }

func (h laterABI) Devices() ([]host.Device, error) {
	devices, err := h.Host.Devices()
	devices = slices.Clone(devices)
	devices[0].DriverABI = mlx5abi.UverbsABIVersion + 1
	return devices, err
}

func (h laterABI) Open(string) (host.File, error) { return agreeable{}, nil }

type agreeable struct{ host.BaseFile }

func (agreeable) Ioctl(uint32, []byte, ...[]byte) error { return nil }
func (agreeable) Adopt(host.FD) (host.File, error)      { return agreeable{}, nil }

func TestDeviceWithNoDataPathIsNotTested(t *testing.T) {
	clitest.Process{Local: laterABI{limited(t, sim.Limits{})}}.Run(t, limits.Command(), "-c", "-d", "mlx5_0").
		Fails(1, "mlx5_0 cannot be tested", "ABI version")
}
