package kernel

import (
	"cmp"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// port returns the port with that number, or fails the command.
func (c *Command) port(number uint64) *fabric.Port {
	node := c.file.device.Identity.Node
	c.Require(number >= 1 && number <= uint64(node.Ports), syscall.EINVAL)
	if c.Failed() {
		return nil
	}
	return node.Port(ib.Port(number))
}

// path checks an address as Linux's rdma_check_ah_attr does, and cuts its
// fields to their widths on the wire.
func (c *Command) path(d abi.QPDest) (*fabric.Port, transport.Path) {
	port := c.port(uint64(d.PortNum))
	p := transport.Path{
		DLID:       ib.LID(d.DLID),
		SL:         ib.SL(d.SL) & ib.MaxSL,
		SourceBits: d.SrcPathBits & 0x7f,
		Rate:       ib.Rate(d.StaticRate),
		Global:     d.IsGlobal != 0,
	}
	if c.Failed() {
		return nil, p
	}
	c.Require(p.Global || c.file.device.Ops.QueryPort(port).Flags&abi.QPFGRHRequired == 0, syscall.EINVAL)
	if p.Global {
		p.DGID, p.SGIDIndex = d.DGID, d.SGIDIndex
		p.FlowLabel, p.HopLimit, p.TrafficClass = d.FlowLabel&0xfffff, d.HopLimit, d.TrafficClass
		c.gid(port, uint64(d.SGIDIndex))
	}
	return port, p
}

// resolve finds the MAC address for a path from an Ethernet port, like Linux's ib_resolve_eth_dmac.
func (c *Command) resolve(port *fabric.Port, p *transport.Path) {
	if c.Failed() {
		return
	}
	if nic := c.file.device.roce(port); nic != nil {
		hop, err := nic.Resolve(p.SGIDIndex, p.DGID)
		c.Fail(err)
		p.DMAC, p.HopLimit = hop.MAC, cmp.Or(hop.HopLimit, p.HopLimit)
		p.SL, p.DLID, p.SourceBits = p.SL&ethernet.MaxPriority, 0, 0
	}
}

// sourceGID is an object's hold on a slot of a RoCE GID table.
type sourceGID struct{ release func() }

func (s *sourceGID) hold(port *fabric.Port, p transport.Path) {
	s.drop()
	if nic := ethernet.Of(port); nic != nil {
		s.release = nic.Hold(p.SGIDIndex)
	}
}

func (s *sourceGID) drop() {
	if s.release != nil {
		s.release()
		s.release = nil
	}
}

func createAH(c *Command) {
	req := request[abi.CreateAH](c)
	a := req.Attr
	c.port(uint64(a.PortNum)) // Linux looks at the port before the PD
	o := &object{kind: abi.ObjectAH, parents: []*object{c.find(abi.ObjectPD, uint64(req.PDHandle))}}
	port, path := c.path(abi.QPDest{
		DGID: a.GRH.DGID, FlowLabel: a.GRH.FlowLabel, SGIDIndex: a.GRH.SGIDIndex, HopLimit: a.GRH.HopLimit,
		DLID: a.DLID, SL: a.SL, StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	})
	c.resolve(port, &path)
	if !c.Failed() && c.create(o, c.file.context.CreateAH(c, o.parents[0].Resource, port, path)) {
		o.source.hold(port, path)
		respond(c, abi.CreateAHResp{AHHandle: o.handle})
	}
}
