package sim

import (
	"cmp"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/efaib"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/mlx5ib"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// adapter is a card of any vendor, with its kernel driver.
type adapter struct {
	kernel.Driver
	Node     *fabric.Node
	Ports    []adapterPort // port 1 first
	PCI      *fabric.PCILink
	PageSize int
}

type adapterPort struct {
	*fabric.Port
	Ethernet *ethernet.Interface // nil on InfiniBand
}

// newAdapter makes the card that the topology gives a host: an EFA, or else a ConnectX.
func (f *Fabric) newAdapter(h *Host, node *fabric.Node, profile hca.Profile) (*adapter, error) {
	a := &adapter{Node: node, PageSize: cmp.Or(profile.PageSize, memory.PageSize)}
	for p := range node.AllPorts {
		a.Ports = append(a.Ports, adapterPort{p, ethernet.Of(p)})
	}
	if !h.node.IsEFA() {
		card := hca.New(node, h.number, profile)
		a.Driver, a.PCI = mlx5ib.New(card), &card.PCI
		return a, nil
	}
	if node.Ports != 1 || node.LinkLayer != ib.Ethernet {
		return nil, fmt.Errorf("%v is an EFA, and so needs one port, on Ethernet", h.node)
	}
	slot := node.Slot()
	limits := efacard.Limits{QPs: profile.MaxQPs, CQs: profile.MaxCQs, CQEs: profile.MaxCQEs + 1, Keys: profile.MaxKeys}
	a.Driver, a.PCI = efaib.New(efacard.New(node, h.number, f.config.Seed, limits), a.PageSize, &slot), &slot
	return a, nil
}
