package sim_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestSysfsHasAPCITree(t *testing.T) {
	g := got(topo.Star(8))
	adapters := 0
	for _, node := range g.Nodes {
		if node.NumPorts() == 1 {
			node.Description = fmt.Sprint("big mlx5_", adapters)
			adapters++
		}
	}
	synctest.Test(t, func(t *testing.T) {
		sys := simtest.NewWith(t, sim.Config{Topology: g}).Host(0).Sysfs()
		read := func(name ...string) string {
			return strings.TrimSpace(string(got(fs.ReadFile(sys, path.Join(name...)))))
		}
		follow := func(name string) string { return path.Join(path.Dir(name), got(fs.ReadLink(sys, name))) }
		functions := map[string]bool{}
		for i := range adapters {
			class := fmt.Sprint("class/infiniband/mlx5_", i)
			function := follow(follow(class) + "/device")
			functions[path.Base(function)] = true
			node := read(class, "device/numa_node")
			for what, pair := range map[string][2]string{
				"directory":     {follow(class), fmt.Sprint(function, "/infiniband/mlx5_", i)},
				"bus entry":     {follow("bus/pci/devices/" + path.Base(function)), function},
				"driver":        {follow(function + "/driver"), "bus/pci/drivers/mlx5_core"},
				"uverbs node":   {follow(follow(fmt.Sprint("class/infiniband_verbs/uverbs", i)) + "/device"), function},
				"interface":     {read(fmt.Sprint("class/net/ib", i), "device/infiniband", path.Base(class), "node_guid"), read(class, "node_guid")},
				"config space":  {read(function, "config")[:4], "\xb3\x15\x1b\x10"},
				"NUMA node":     {node, fmt.Sprint(i / 4)},
				"processors":    {read(function, "local_cpulist"), read("devices/system/node/node"+node, "cpulist")},
				"link":          {read(function, "current_link_speed") + " x" + read(function, "current_link_width"), "16.0 GT/s PCIe x16"},
				"bridge's link": {read(path.Dir(function), "max_link_speed"), "16.0 GT/s PCIe"},
			} {
				if pair[0] != pair[1] {
					t.Errorf("the %s of %s is %q, want %q", what, class, pair[0], pair[1])
				}
			}
			if info := got(fs.Lstat(sys, class)); info.Mode().Type() != fs.ModeSymlink || !got(fs.Stat(sys, class)).IsDir() {
				t.Errorf("%s is not a link to a directory", class)
			}
		}
		if len(functions) != 8 {
			t.Errorf("eight adapters have the addresses %v", functions)
		}
		if _, err := fs.ReadLink(sys, "class/infiniband/mlx5_0/fw_ver"); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("reading a file as a link: %v", err)
		}
	})
}
