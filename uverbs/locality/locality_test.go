package locality_test

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
)

type server struct {
	host.Base
	sys fstest.MapFS
}

func (s server) Sysfs() fs.FS { return s.sys }

// newServer has two sockets. Each of the first's two switches has a GPU, and one has an adapter.
func newServer() server {
	s := server{sys: fstest.MapFS{}}
	link := func(from, to string) { s.sys[from] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(to)} }
	for _, f := range []struct{ path, class, vendor, node, adapter string }{
		{"pci0000:17/0000:17:02.0/0000:18:00.0/0000:19:00.0/0000:1a:00.0", "0x020700", "0x15b3", "0", "mlx5_0"},
		{"pci0000:17/0000:17:02.0/0000:18:00.0/0000:19:01.0/0000:1b:00.0", "0x030200", "0x10de", "0", ""},
		{"pci0000:3a/0000:3a:02.0/0000:3b:00.0/0000:3c:00.0/0000:3d:00.0", "0x120000", "0x1002", "0", ""},
		{"pci0000:5d/0000:5d:02.0/0000:5e:00.0", "0x020700", "0x15b3", "0", "mlx5_1"},
		{"pci0000:5d/0000:5d:03.0/0000:5f:00.0", "0x030000", "0x1a03", "0", ""}, // the management controller
		{"pci0000:97/0000:97:02.0/0000:98:00.0", "0x030000", "0x10de", "1", ""},
		{"pci0000:ba/0000:ba:02.0/0000:bb:00.0", "0x020000", "0x15b3", "-1", "mlx5_2"},
	} {
		for name, text := range map[string]string{"class": f.class, "vendor": f.vendor, "numa_node": f.node} {
			s.sys["devices/"+f.path+"/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		link("bus/pci/devices/"+path.Base(f.path), "../../../devices/"+f.path)
		if f.adapter != "" {
			link("class/infiniband/"+f.adapter, "../../devices/"+f.path+"/infiniband/"+f.adapter)
		}
	}
	link("class/infiniband/rxe0", "../../devices/virtual/infiniband/rxe0")
	return s
}

func TestNearestGPUs(t *testing.T) {
	s := newServer()
	for _, want := range []struct {
		device, address string
		node            int
		gpus            string
	}{
		{"mlx5_0", "0000:1a:00.0", 0, "0000:1b:00.0"},
		{"mlx5_1", "0000:5e:00.0", 0, "0000:1b:00.0 0000:3d:00.0"},
		{"mlx5_2", "0000:bb:00.0", locality.NoNode, "0000:1b:00.0 0000:3d:00.0 0000:98:00.0"},
		{"rxe0", "", locality.NoNode, "0000:1b:00.0 0000:3d:00.0 0000:98:00.0"},
	} {
		place := locality.OfAdapter(s, want.device)
		var gpus []string
		for _, gpu := range place.Nearest(locality.GPUs(s)) {
			gpus = append(gpus, gpu.Address())
		}
		if place.Address() != want.address || place.Node != want.node || !slices.Equal(gpus, strings.Fields(want.gpus)) {
			t.Errorf("%s is at %+v near %v; want %+v", want.device, place, gpus, want)
		}
	}
}

func TestAddressesAsToolsWriteThem(t *testing.T) {
	s := newServer()
	for _, address := range []string{"0000:1b:00.0", "00000000:1B:00.0", "1b:00.0", " 0000:1b:00.0\r\n"} {
		if place, err := locality.OfFunction(s, address); err != nil || place.Address() != "0000:1b:00.0" || len(place.Path) != 5 {
			t.Errorf("%q is at %+v (%v)", address, place, err)
		}
	}
	if _, err := locality.OfFunction(s, "0000:1c:00.0"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a function that is not there: %v", err)
	}
	for _, address := range []string{"", "cuda:0", "../..", "0000:1b:00.0x"} {
		if _, err := locality.OfFunction(s, address); err == nil || !strings.Contains(err.Error(), "not a PCI address") {
			t.Errorf("%q: %v", address, err)
		}
	}
}
