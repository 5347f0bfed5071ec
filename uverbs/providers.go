package uverbs

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/efa"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
)

// providers is the registry: one line for each kind of device that has a data path.
var providers = []*provider.Driver{
	&mlx5.Driver,
	&efa.Driver,
	&rxe.Driver,
}

// providerFor returns the provider of a device, or why it has none.
func providerFor(h host.Host, device host.Device) (*provider.Driver, error) {
	name := driverNames[device.Driver]
	var known []string
	for _, p := range providers {
		switch {
		case p.ID != device.Driver:
			known = append(known, driverNames[p.ID])
		case p.ABI != device.DriverABI:
			return nil, fmt.Errorf("the kernel's %s driver has ABI version %d, and we know version %d", name, device.DriverABI, p.ABI)
		case p.NeedsFences && runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" && h == host.Local():
			return nil, fmt.Errorf("%s needs device fences, which exist for amd64 and arm64 only", name)
		default:
			return p, nil
		}
	}
	if name == "" {
		name = fmt.Sprintf("unknown (number %d)", device.Driver)
	}
	last := len(known) - 1
	return nil, fmt.Errorf("its driver is %s; only %s and %s have a data path", name, strings.Join(known[:last], ", "), known[last])
}
