package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/madfile"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func init() { machine.Join = join }

func join(hosts []host.Host) (*machine.Machine, error) {
	f := hosts[0].(*Host).fabric
	f.clock.Lock()
	defer f.clock.Unlock()
	m := &machine.Machine{Clock: f.clock, Kernel: new(kernel.Kernel)}
	ports, cm := 0, f.cm.Install(m.Kernel, f.clock)
	for _, each := range hosts {
		h := each.(*Host)
		switch {
		case h.fabric != f:
			return nil, errors.New("the hosts belong to different fabrics")
		case slices.Contains(m.Adapters, h.adapter):
			return nil, fmt.Errorf("%s is named twice", h.name)
		}
		cm.AddAdapter(h.adapter, len(m.Adapters))
		m.Adapters = append(m.Adapters, h.adapter)
		device := m.Kernel.AddDevice(h.adapter)
		if len(m.Adapters) == 1 {
			cm.AttachLoopback(device)
		}
		for _, port := range h.adapter.Ports {
			madfile.Add(m.Kernel, ports, device.Name, port.Port)
			ports++
		}
	}
	return m, nil
}
