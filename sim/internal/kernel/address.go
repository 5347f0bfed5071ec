package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The static rates that mlx5_ib takes, besides zero: 2.5 to 800 Gb/s.
const minRate, maxRate ib.Rate = 2, 23

// path checks an address and returns it as the adapter keeps it.
func (c *command) path(d abi.QPDest) transport.Path {
	port := c.port(uint64(d.PortNum))
	p := transport.Path{
		DLID:       ib.LID(d.DLID),
		SL:         ib.SL(d.SL) & ib.MaxSL,
		SourceBits: d.SrcPathBits & 0x7f,
		Rate:       ib.Rate(d.StaticRate),
		Global:     d.IsGlobal != 0,
	}
	if c.failed() {
		return p
	}
	c.require(p.Global || port.LinkLayer() == ib.InfiniBand, syscall.EINVAL)
	if p.Global {
		p.DGID, p.SGIDIndex = d.DGID, d.SGIDIndex
		p.FlowLabel, p.HopLimit, p.TrafficClass = d.FlowLabel&0xfffff, d.HopLimit, d.TrafficClass
		c.gid(port, uint64(d.SGIDIndex))
	}
	c.require(p.Rate == 0 || p.Rate >= minRate && p.Rate <= maxRate, syscall.EINVAL)
	return p
}

func describePath(p transport.Path, port ib.Port) abi.QPDest {
	return abi.QPDest{
		DGID: p.DGID, FlowLabel: p.FlowLabel, SGIDIndex: p.SGIDIndex, HopLimit: p.HopLimit, TrafficClass: p.TrafficClass,
		DLID: uint16(p.DLID), SL: uint8(p.SL), SrcPathBits: p.SourceBits, StaticRate: uint8(p.Rate),
		IsGlobal: flag(p.Global), PortNum: uint8(port),
	}
}

// addressHandle holds nothing: the adapter reads the address from each WQE.
type addressHandle struct{ objectHeader }

func (*addressHandle) String() string { return "AH" }
func (*addressHandle) destroy()       {}

func createAH(c *command) {
	req := request[abi.CreateAH](c)
	a := req.Attr
	c.port(uint64(a.PortNum))
	pd := find[*protectionDomain](c, abi.ObjectPD, req.PDHandle)
	c.path(abi.QPDest{
		DGID: a.GRH.DGID, FlowLabel: a.GRH.FlowLabel, SGIDIndex: a.GRH.SGIDIndex, HopLimit: a.GRH.HopLimit,
		DLID: a.DLID, SL: a.SL, StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	})
	if !c.failed() {
		respond(c, abi.CreateAHResp{AHHandle: c.create(abi.ObjectAH, &addressHandle{}, pd)})
	}
}
