package efaib

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// maxRegionPages makes the largest region 96 GiB.
const maxRegionPages = 24 << 20

// userContext is the driver's state for one open file.
type userContext struct {
	driver
	offers
}

// AllocContext follows efa_alloc_ucontext. A library must say that it heeds the card's two limits.
func (d driver) AllocContext(c *kernel.Command) kernel.Context {
	const heeded = efaabi.AllocUcontextCmdCompTxBatch | efaabi.AllocUcontextCmdCompMinSQWR
	c.Require(kernel.Read[efaabi.AllocUcontextCmd](c, c.DriverIn).CompMask&heeded == heeded, syscall.EOPNOTSUPP)
	respond(c, efaabi.AllocUcontextResp{
		CmdsSuppUdataMask: efaabi.UserCmdsSuppUdataQueryDevice | efaabi.UserCmdsSuppUdataCreateAH,
		SubCqsPerCQ:       efacard.SubCQs, InlineBufSize: efaio.MaxInline, MaxLlqSize: efacard.MaxSends * efaio.SendWQESize,
		MaxTxBatch: efacard.MaxBatch, MinSQWR: efacard.MinSends,
	})
	if c.Failed() {
		return nil
	}
	return &userContext{d, newOffers(d.pageSize)}
}

// Close implements [kernel.Context].
func (*userContext) Close() {}

type protectionDomain struct{ *efacard.PD }

func (pd protectionDomain) String() string { return fmt.Sprint("PD ", pd.Number) }

// AllocPD follows efa_alloc_pd.
func (u *userContext) AllocPD(c *kernel.Command) kernel.Resource {
	if c.Require(c.IsZero(c.DriverIn), syscall.EINVAL); c.Failed() {
		return nil
	}
	pd, status := u.Card.AllocPD()
	if !accepted(c, status) {
		return nil
	}
	respond(c, efaabi.AllocPDResp{PDN: uint16(pd.Number)})
	return protectionDomain{pd}
}

type region struct{ *efacard.Key }

func (r region) String() string { return fmt.Sprintf("MR 0x%x of %d bytes", r.Value, r.Length) }

// Keys implements [kernel.MR].
func (r region) Keys() (lkey, rkey uint32) { return r.Value, r.Value }

// RegisterMR follows efa_reg_mr.
func (u *userContext) RegisterMR(c *kernel.Command, r kernel.Region) kernel.MR {
	rights := transport.LocalWrite | transport.RemoteRead
	if u.Writes() {
		rights |= transport.RemoteWrite
	}
	c.Require(c.IsZero(c.DriverIn), syscall.EINVAL)
	c.Require(r.Access&^rights == 0, syscall.EOPNOTSUPP)
	if c.Require(r.Length <= maxRegionPages*c.PageSize(), syscall.EINVAL); c.Failed() {
		return nil
	}
	key, status := r.PD.(protectionDomain).CreateKey(inspect.Key{Start: r.IOVA, Length: r.Length, Access: r.Access, Origin: c.Origin()}, r.Memory)
	if !accepted(c, status) {
		return nil
	}
	return region{key}
}

type addressHandle struct{ *efacard.AH }

func (ah addressHandle) String() string { return fmt.Sprint("AH ", ah.Number) }

// CreateAH follows efa_create_ah, for which only the destination GID counts.
func (*userContext) CreateAH(c *kernel.Command, pd kernel.Resource, _ *fabric.Port, path transport.Path) kernel.Resource {
	if c.Require(c.IsZero(c.DriverIn), syscall.EINVAL); c.Failed() {
		return nil
	}
	ah, status := pd.(protectionDomain).CreateAH(path.DGID)
	if !accepted(c, status) {
		return nil
	}
	respond(c, efaabi.CreateAHResp{EfaAddressHandle: uint16(ah.Number)})
	return addressHandle{ah}
}

// What the driver adds to the ioctls, from rdma/efa-abi.h.
const (
	methodQueryMR       = 0x1000 // EFA_IB_METHOD_MR_QUERY
	attrQueryMRHandle   = 0x1000 // EFA_IB_ATTR_QUERY_MR_HANDLE
	attrQueryMRValidity = 0x1001 // EFA_IB_ATTR_QUERY_MR_RESP_IC_ID_VALIDITY; the three IDs follow
)

var methods = map[kernel.MethodID]kernel.Method{
	{Object: abi.ObjectMR, Method: methodQueryMR}: {Run: queryMR, Attrs: []kernel.AttrSpec{
		kernel.HandleOf(attrQueryMRHandle, abi.ObjectMR), kernel.Out[uint16](attrQueryMRValidity),
		kernel.Out[uint16](attrQueryMRValidity + 1), kernel.Out[uint16](attrQueryMRValidity + 2), kernel.Out[uint16](attrQueryMRValidity + 3),
	}},
}

// queryMR says that the card names no interconnect for a region, as for any in host memory.
func queryMR(c *kernel.Command) { kernel.Output(c, attrQueryMRValidity, uint16(0)) }
