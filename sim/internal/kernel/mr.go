package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func allocPD(c *Command) {
	request[abi.AllocPD](c)
	o := &object{kind: abi.ObjectPD}
	if !c.Failed() && c.create(o, c.file.context.AllocPD(c)) {
		respond(c, abi.AllocPDResp{PDHandle: o.handle})
	}
}

// memoryRegion adds the pinned pages to a driver's region.
type memoryRegion struct {
	MR
	Region
	pinned *Pinned
}

// Destroy unpins the pages once the card has let go of them.
func (mr *memoryRegion) Destroy() {
	mr.MR.Destroy()
	mr.pinned.Release()
}

// CheckAccess returns the rights among a region's flags, after Linux's ib_check_mr_access.
func (c *Command) CheckAccess(flags uint32) transport.Access {
	const (
		rights = abi.AccessLocalWrite | abi.AccessRemoteWrite | abi.AccessRemoteRead | abi.AccessRemoteAtomic | abi.AccessMWBind
		flush  = 3 << 8 // IB_ACCESS_FLUSH_GLOBAL and _PERSISTENT
		known  = rights | flush | abi.AccessZeroBased | abi.AccessOnDemand | abi.AccessHugetlb | abi.AccessOptionalRange
	)
	c.Require(flags&(abi.AccessRemoteWrite|abi.AccessRemoteAtomic) == 0 || flags&abi.AccessLocalWrite != 0, syscall.EINVAL)
	c.Require(flags&^known == 0, syscall.EINVAL)
	c.Require(flags&(abi.AccessOnDemand|flush) == 0, syscall.EOPNOTSUPP)
	return transport.Access(flags & rights)
}

// writable follows Linux's ib_access_writable. A window may be given write
// access later, so binding needs writable pages too.
func (r *Region) writable() bool { return r.Access&^transport.RemoteRead != 0 }

// pinRegion pins r.Length bytes at start, which the card will know as r.IOVA.
func (c *Command) pinRegion(r *Region, start uint64) *Pinned {
	p := c.Pin(start, r.Length, r.writable())
	r.Memory = p.Region
	return p
}

func (c *Command) sameWithinPage(a, b uint64) bool { return a%c.PageSize() == b%c.PageSize() }

func registerMR(c *Command) {
	req := request[abi.RegMR](c)
	c.Require(c.sameWithinPage(req.Start, req.HCAVA), syscall.EINVAL)
	mr := &memoryRegion{Region: Region{IOVA: req.HCAVA, Length: req.Length, Access: c.CheckAccess(req.AccessFlags)}}
	pd := c.find(abi.ObjectPD, uint64(req.PDHandle))
	mr.PD, mr.pinned = as[Resource](pd), c.pinRegion(&mr.Region, req.Start)
	if !c.Failed() {
		mr.MR = c.file.context.RegisterMR(c, mr.Region)
	}
	if mr.MR == nil {
		return
	}
	o := &object{kind: abi.ObjectMR, parents: []*object{pd}}
	c.create(o, mr)
	lkey, rkey := mr.Keys()
	respond(c, abi.RegMRResp{MRHandle: o.handle, LKey: lkey, RKey: rkey})
}

func reregisterMR(c *Command) {
	req := request[abi.ReregMR](c)
	moves := req.Flags&abi.ReregMRChangeTranslation != 0
	c.Require(req.Flags != 0, syscall.EINVAL)
	c.Require(req.Flags&^(abi.ReregMRChangeTranslation|abi.ReregMRChangePD|abi.ReregMRChangeAccess) == 0, syscall.EOPNOTSUPP)
	c.Require(!moves || c.sameWithinPage(req.Start, req.HCAVA), syscall.EINVAL)
	o := c.find(abi.ObjectMR, uint64(req.MRHandle))
	if c.Failed() {
		return
	}
	mr := as[*memoryRegion](o)
	changeable, region, pinned, pd := offered[ChangeableMR](c, mr.MR), mr.Region, mr.pinned, o.parents[0]
	if req.Flags&abi.ReregMRChangeAccess != 0 {
		region.Access = c.CheckAccess(req.AccessFlags)
	}
	if req.Flags&abi.ReregMRChangePD != 0 {
		pd = c.find(abi.ObjectPD, uint64(req.PDHandle))
	}
	if moves {
		region.IOVA, region.Length = req.HCAVA, req.Length
		pinned = c.pinRegion(&region, req.Start)
	}
	// The response goes first, so that a bad address for it leaves the region as it was.
	lkey, rkey := mr.Keys()
	respond(c, abi.ReregMRResp{LKey: lkey, RKey: rkey})
	if c.Failed() {
		return
	}
	if moves {
		mr.pinned.Release()
	}
	o.parents[0].users--
	pd.users++
	o.parents[0], region.PD = pd, pd.Resource
	mr.Region, mr.pinned = region, pinned
	changeable.Change(region)
	c.keepPinned()
}

func queryMR(c *Command) {
	mr := Handle[*memoryRegion](c, abi.AttrQueryMRHandle)
	lkey, rkey := mr.Keys()
	Output(c, abi.AttrQueryMRRespLKey, lkey)
	Output(c, abi.AttrQueryMRRespRKey, rkey)
	Output(c, abi.AttrQueryMRRespLength, mr.Length)
	Output(c, abi.AttrQueryMRRespIOVA, mr.IOVA)
}

func allocMW(c *Command) {
	req := request[abi.AllocMW](c)
	driver, pd := offered[WindowContext](c, c.file.context), c.find(abi.ObjectPD, uint64(req.PDHandle))
	c.Require(req.MWType == abi.MWType1 || req.MWType == abi.MWType2, syscall.EINVAL)
	if c.Failed() {
		return
	}
	o := &object{kind: abi.ObjectMW, parents: []*object{pd}}
	if mw := driver.AllocMW(c, pd.Resource, req.MWType == abi.MWType2); c.create(o, mw) {
		_, rkey := mw.Keys()
		respond(c, abi.AllocMWResp{MWHandle: o.handle, RKey: rkey})
	}
}
