package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// nodeDir holds the device nodes.
const nodeDir = "/dev/infiniband/"

func (local) Sysfs() fs.FS { return os.DirFS("/sys") }

// Devices asks netlink, which alone knows every driver's number. A seccomp
// filter may refuse that socket, and sysfs has the rest.
func (l local) Devices() ([]Device, error) {
	devices, err := netlinkDevices(l.Sysfs())
	if err != nil {
		if devices, err = sysfsDevices(l.Sysfs()); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(devices, func(a, b Device) int { return compareNames(a.Name, b.Name) })
	return devices, nil
}

// compareNames puts mlx5_2 before mlx5_10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(
		cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)),
		cmp.Compare(len(a), len(b)),
		cmp.Compare(a, b))
}

func (l local) Counters(device string, port ib.Port) (map[string]uint64, error) {
	counters, err := netlinkCounters(device, port)
	if err != nil {
		if counters, err = sysfsCounters(l.Sysfs(), device, port); err != nil {
			return nil, fmt.Errorf("%s port %d: read counters: %w", device, port, err)
		}
	}
	return counters, nil
}

func (local) Resources(device string) (map[string]uint64, error) {
	counts, err := netlinkResources(device)
	if err != nil {
		return nil, fmt.Errorf("%s: count resources by netlink: %w", device, err)
	}
	return counts, nil
}
