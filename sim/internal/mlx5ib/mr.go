package mlx5ib

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type protectionDomain struct {
	number hca.PD
	loan
}

func (pd protectionDomain) String() string { return fmt.Sprint("PD ", uint32(pd.number)) }

// Destroy implements [kernel.Resource].
func (protectionDomain) Destroy() {}

func numberOf(pd kernel.Resource) hca.PD { return pd.(protectionDomain).number }

// respondNumber writes the four bytes that mlx5_ib returns for a PD or CQ
// without asking how large the buffer is.
func respondNumber(c *kernel.Command, n uint32) { c.Write(c.DriverOut.Address, abi.Bytes(&n)) }

// AllocPD implements [kernel.Context].
func (u *userContext) AllocPD(c *kernel.Command) kernel.Resource {
	pd := u.adapter.AllocPD()
	respondNumber(c, uint32(pd))
	return protectionDomain{pd, loan{u.program.LendPD(pd)}}
}

func queryPD(c *kernel.Command) {
	kernel.Output(c, attrQueryPDNumber, kernel.Handle[protectionDomain](c, attrQueryPDHandle).number)
}

// mkey is a memory region or window.
type mkey struct {
	*hca.Key
	isWindow bool
}

func (k mkey) String() string {
	if k.isWindow {
		return fmt.Sprintf("MW 0x%x", k.Value())
	}
	return fmt.Sprintf("MR 0x%x of %d bytes", k.Value(), k.Length)
}

// Keys implements [kernel.MR].
func (k mkey) Keys() (lkey, rkey uint32) { return k.Value(), k.Value() }

// Change implements [kernel.ChangeableMR].
func (k mkey) Change(r kernel.Region) { k.Reconfigure(regionConfig(r, k.Origin)) }

func regionConfig(r kernel.Region, origin []uintptr) hca.RegionConfig {
	return hca.RegionConfig{PD: numberOf(r.PD), Memory: r.Memory, Start: r.IOVA, Length: r.Length, Access: r.Access, Origin: origin}
}

// RegisterMR implements [kernel.Context].
func (u *userContext) RegisterMR(c *kernel.Command, r kernel.Region) kernel.MR {
	key, status := u.adapter.CreateRegion(regionConfig(r, c.Origin()))
	if !accepted(c, status) {
		return nil
	}
	return mkey{Key: key}
}

// AllocMW implements [kernel.WindowContext].
func (u *userContext) AllocMW(c *kernel.Command, pd kernel.Resource, type2 bool) kernel.MR {
	private := kernel.ReadExtensible[mlx5abi.AllocMW](c, c.DriverIn)
	c.Require(private.CompMask == 0 && private.Reserved1 == 0 && private.Reserved2 == 0, syscall.EOPNOTSUPP)
	if c.Failed() {
		return nil
	}
	key, status := u.adapter.CreateWindow(numberOf(pd), type2)
	if !accepted(c, status) {
		return nil
	}
	return mkey{Key: key, isWindow: true}
}
