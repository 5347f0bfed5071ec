package kernel

import (
	"cmp"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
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
	c.require(p.Global || !needsGRH(port), syscall.EINVAL)
	if p.Global {
		p.DGID, p.SGIDIndex = d.DGID, d.SGIDIndex
		p.FlowLabel, p.HopLimit, p.TrafficClass = d.FlowLabel&0xfffff, d.HopLimit, d.TrafficClass
		c.gid(port, uint64(d.SGIDIndex))
	}
	c.require(p.Rate == 0 || p.Rate >= minRate && p.Rate <= maxRate, syscall.EINVAL)
	return p
}

// resolve finds the MAC address for a path from an Ethernet port.
func (c *command) resolve(number ib.Port, p *transport.Path) {
	if port := c.port(uint64(number)); port != nil && port.Ethernet != nil {
		hop, err := port.Ethernet.Resolve(p.SGIDIndex, p.DGID)
		c.fail(err)
		p.DMAC, p.HopLimit = hop.MAC, cmp.Or(hop.HopLimit, p.HopLimit)
		p.SL, p.DLID, p.SourceBits = p.SL&ethernet.MaxPriority, 0, 0
	}
}

// sourceGID is an object's hold on a slot of a RoCE GID table.
type sourceGID struct{ release func() }

func (s *sourceGID) hold(port *hca.Port, p transport.Path) {
	if s.drop(); port.Ethernet != nil {
		s.release = port.Ethernet.Hold(p.SGIDIndex)
	}
}

func (s *sourceGID) drop() {
	if s.release != nil {
		s.release()
		s.release = nil
	}
}

func describePath(p transport.Path, port ib.Port) abi.QPDest {
	return abi.QPDest{
		DGID: p.DGID, FlowLabel: p.FlowLabel, SGIDIndex: p.SGIDIndex, HopLimit: p.HopLimit, TrafficClass: p.TrafficClass,
		DLID: uint16(p.DLID), SL: uint8(p.SL), SrcPathBits: p.SourceBits, StaticRate: uint8(p.Rate),
		IsGlobal: flag(p.Global), PortNum: uint8(port),
	}
}

// addressHandle keeps no address: the adapter reads that from each WQE.
type addressHandle struct {
	objectHeader
	source sourceGID
}

func (*addressHandle) String() string { return "AH" }
func (ah *addressHandle) destroy()    { ah.source.drop() }

func createAH(c *command) {
	req := request[abi.CreateAH](c)
	a := req.Attr
	port := c.port(uint64(a.PortNum))
	pd := find[*protectionDomain](c, abi.ObjectPD, req.PDHandle)
	path := c.path(abi.QPDest{
		DGID: a.GRH.DGID, FlowLabel: a.GRH.FlowLabel, SGIDIndex: a.GRH.SGIDIndex, HopLimit: a.GRH.HopLimit,
		DLID: a.DLID, SL: a.SL, StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	})
	if c.resolve(ib.Port(a.PortNum), &path); !c.failed() && port.Ethernet != nil {
		const upToMAC = 4 + 6
		private := mlx5abi.CreateAHResp{ResponseLength: upToMAC, DMAC: path.DMAC}
		c.require(c.driverOut.length >= upToMAC, syscall.EINVAL)
		c.write(c.driverOut.address, abi.Bytes(&private)[:upToMAC])
	}
	if !c.failed() {
		ah := &addressHandle{}
		ah.source.hold(port, path)
		respond(c, abi.CreateAHResp{AHHandle: c.create(abi.ObjectAH, ah, pd)})
	}
}
