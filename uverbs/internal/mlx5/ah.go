package mlx5

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// CreateAH builds an address vector. Only on Ethernet is the kernel asked, for the peer's MAC address.
func (c *Context) CreateAH(r provider.AHRequest) (provider.AH, error) {
	a := &r.Attr
	path := mlx.Path{
		Rate: a.StaticRate, SL: a.SL, LID: a.DLID, PathBits: a.SrcPathBits, Ethernet: r.Ethernet,
		Global: a.IsGlobal != 0, GID: a.GRH.DGID, SourceIndex: a.GRH.SGIDIndex,
		HopLimit: a.GRH.HopLimit, TrafficClass: a.GRH.TrafficClass, FlowLabel: a.GRH.FlowLabel,
	}
	if !r.Ethernet {
		return provider.AH{Path: provider.Path(path.AV())}, nil
	}
	if !c.kernelAH {
		return provider.AH{}, fmt.Errorf("%w: this kernel does not resolve RoCE addresses for mlx5", errors.ErrUnsupported)
	}
	var out mlx5abi.CreateAHResp
	handle, err := c.conn.CreateAH(r.PD, r.Attr, command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return provider.AH{}, err
	}
	path.MAC = out.DMAC
	if r.GIDType == ib.GIDRoCEv2 {
		path.UDPPort = sourcePort(path.FlowLabel, path.GID, handle)
	}
	return provider.AH{Handle: &handle, Path: provider.Path(path.AV())}, nil
}

// sourcePort picks the UDP port by which switches spread flows: from the flow
// label as Linux does, or with none, from what tells this handle from others.
func sourcePort(flowLabel uint32, gid ib.GID, handle command.Handle) uint16 {
	const lowest = 0xc000
	if flowLabel == 0 {
		return lowest | uint16(crc32.Update(uint32(handle), crc32.IEEETable, gid[:]))
	}
	return lowest | uint16(flowLabel&0x3fff^flowLabel>>14&0x3f)
}
