package kernel

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type protectionDomain struct {
	objectHeader
	number hca.PD
}

func (pd *protectionDomain) String() string { return fmt.Sprint("PD ", pd.number) }
func (pd *protectionDomain) destroy()       {}

func allocPD(c *command) {
	if request[abi.AllocPD](c); c.failed() {
		return
	}
	pd := &protectionDomain{number: c.file.device.Adapter.AllocPD()}
	c.respondNumber(uint32(pd.number))
	respond(c, abi.AllocPDResp{PDHandle: c.create(abi.ObjectPD, pd)})
}

func queryPD(c *command) {
	output(c, attrQueryPDNumber, uint32(handle[*protectionDomain](c, attrQueryPDHandle).number))
}

type memoryRegion struct {
	objectHeader
	key    *hca.Key
	config hca.RegionConfig
	charge charge
}

func (mr *memoryRegion) String() string {
	return fmt.Sprintf("MR 0x%x of %d bytes", mr.key.Value(), mr.config.Length)
}

func (mr *memoryRegion) destroy() {
	mr.key.Destroy()
	mr.charge.release()
}

// checkAccess returns the rights among a region's flags.
func (c *command) checkAccess(flags uint32) transport.Access {
	const (
		rights = abi.AccessLocalWrite | abi.AccessRemoteWrite | abi.AccessRemoteRead | abi.AccessRemoteAtomic | abi.AccessMWBind
		flush  = 3 << 8 // IB_ACCESS_FLUSH_GLOBAL and _PERSISTENT
		known  = rights | flush | abi.AccessZeroBased | abi.AccessOnDemand | abi.AccessHugetlb | abi.AccessOptionalRange
	)
	c.require(flags&(abi.AccessRemoteWrite|abi.AccessRemoteAtomic) == 0 || flags&abi.AccessLocalWrite != 0, syscall.EINVAL)
	c.require(flags&^known == 0, syscall.EINVAL)
	c.require(flags&(abi.AccessOnDemand|flush) == 0, syscall.EOPNOTSUPP)
	return transport.Access(flags & rights)
}

// pinRegion pins config.Length bytes at start for a memory region.
func (c *command) pinRegion(config *hca.RegionConfig, start uint64) charge {
	// A window may be given write access later, so binding needs writable pages.
	p := c.pin(start, config.Length, config.Access&^transport.RemoteRead != 0)
	config.Memory = p.Region
	return p.charge
}

func (c *command) sameWithinPage(a, b uint64) bool { return a%c.pageSize() == b%c.pageSize() }

func registerMR(c *command) {
	req := request[abi.RegMR](c)
	c.require(c.sameWithinPage(req.Start, req.HCAVA), syscall.EINVAL)
	access := c.checkAccess(req.AccessFlags)
	pd := find[*protectionDomain](c, abi.ObjectPD, req.PDHandle)
	if c.failed() {
		return
	}
	mr := &memoryRegion{config: hca.RegionConfig{PD: pd.number, Start: req.HCAVA, Length: req.Length, Access: access, Origin: c.Origin}}
	if mr.charge = c.pinRegion(&mr.config, req.Start); !c.failed() {
		mr.key, c.err = c.file.device.Adapter.CreateRegion(mr.config)
	}
	if c.failed() {
		mr.charge.release()
		return
	}
	respond(c, abi.RegMRResp{MRHandle: c.create(abi.ObjectMR, mr, pd), LKey: mr.key.Value(), RKey: mr.key.Value()})
}

// reregisterMR changes a region in place, so its keys stay the same.
func reregisterMR(c *command) {
	req := request[abi.ReregMR](c)
	moves := req.Flags&abi.ReregMRChangeTranslation != 0
	c.require(req.Flags != 0, syscall.EINVAL)
	c.require(req.Flags&^(abi.ReregMRChangeTranslation|abi.ReregMRChangePD|abi.ReregMRChangeAccess) == 0, syscall.EOPNOTSUPP)
	c.require(!moves || c.sameWithinPage(req.Start, req.HCAVA), syscall.EINVAL)
	mr := find[*memoryRegion](c, abi.ObjectMR, req.MRHandle)
	if c.failed() {
		return
	}
	config, pd := mr.config, mr.parents[0].(*protectionDomain)
	if req.Flags&abi.ReregMRChangeAccess != 0 {
		config.Access = c.checkAccess(req.AccessFlags)
	}
	if req.Flags&abi.ReregMRChangePD != 0 {
		pd = find[*protectionDomain](c, abi.ObjectPD, req.PDHandle)
	}
	if moves {
		config.Start, config.Length = req.HCAVA, req.Length
		unused := c.pinRegion(&config, req.Start)
		if !c.failed() {
			mr.charge, unused = unused, mr.charge
		}
		unused.release()
	}
	if c.failed() {
		return
	}
	mr.parents[0].header().users--
	pd.users++
	mr.parents[0], config.PD = pd, pd.number
	mr.config = config
	mr.key.Reconfigure(config)
	respond(c, abi.ReregMRResp{LKey: mr.key.Value(), RKey: mr.key.Value()})
}

func queryMR(c *command) {
	mr := handle[*memoryRegion](c, abi.AttrQueryMRHandle)
	output(c, abi.AttrQueryMRRespLKey, mr.key.Value())
	output(c, abi.AttrQueryMRRespRKey, mr.key.Value())
	output(c, abi.AttrQueryMRRespLength, mr.config.Length)
	output(c, abi.AttrQueryMRRespIOVA, mr.config.Start)
}

type memoryWindow struct {
	objectHeader
	key *hca.Key
}

func (mw *memoryWindow) String() string { return fmt.Sprintf("MW 0x%x", mw.key.Value()) }
func (mw *memoryWindow) destroy()       { mw.key.Destroy() }

func allocMW(c *command) {
	req := request[abi.AllocMW](c)
	pd := find[*protectionDomain](c, abi.ObjectPD, req.PDHandle)
	c.require(req.MWType == abi.MWType1 || req.MWType == abi.MWType2, syscall.EINVAL)
	private := readExtensible[mlx5abi.AllocMW](c, c.driverIn)
	c.require(private.CompMask == 0 && private.Reserved1 == 0 && private.Reserved2 == 0, syscall.EOPNOTSUPP)
	if c.failed() {
		return
	}
	key, err := c.file.device.Adapter.CreateWindow(pd.number, req.MWType == abi.MWType2)
	if c.fail(err); c.failed() {
		return
	}
	respond(c, abi.AllocMWResp{MWHandle: c.create(abi.ObjectMW, &memoryWindow{key: key}, pd), RKey: key.Value()})
}
