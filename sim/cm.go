package sim

import (
	"net/netip"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// installCM gives the host its rdma_cm node. An InfiniBand port has the address
// that the topology gives it, and the first one has the host's.
func (h *Host) installCM() {
	network := &h.fabric.cm
	for _, port := range h.adapter.Ports {
		address := h.node.Ports[port.Number].Address
		if port.Number == 1 && address.Addr() != h.address {
			address = netip.PrefixFrom(h.address, 24)
		}
		if port.LinkLayer() != ib.Ethernet && address.IsValid() {
			network.Address(port, address)
		}
	}
	network.Install(&h.kernel, h.fabric.clock).AddAdapter(h.adapter, 0)
}
