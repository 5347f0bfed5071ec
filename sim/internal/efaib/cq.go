package efaib

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

type completionQueue struct {
	card    *efacard.CQ
	context *userContext
	offered []*offer
}

func (cq *completionQueue) String() string { return fmt.Sprintf("CQ %#06x", cq.card.Number) }

// Depth implements [kernel.CQ].
func (cq *completionQueue) Depth() uint32 { return cq.card.Depth }

// Destroy implements [kernel.Resource].
func (cq *completionQueue) Destroy() {
	cq.card.Destroy()
	cq.context.withdraw(cq.offered)
}

// CreateCQ follows efa_create_cq.
func (u *userContext) CreateCQ(c *kernel.Command, asked kernel.CQConfig) kernel.CQ {
	c.Require(asked.Flags == 0, syscall.EOPNOTSUPP)
	c.Require(asked.Depth >= 1 && asked.Depth <= uint32(u.Limits.CQEs), syscall.EINVAL)
	private := request[efaabi.CreateCQ](c, unsafe.Offsetof(efaabi.CreateCQ{}.Flags))
	config := efacard.CQConfig{
		Depth: asked.Depth, EntrySize: private.CQEntrySize, WithSource: private.Flags&efaabi.CreateCQWithSGID != 0,
		Channel: asked.Channel, Origin: c.Origin(),
	}
	c.Require(private.CompMask == 0 && private.Reserved58 == [5]byte{} && private.NumSubCqs == efacard.SubCQs, syscall.EINVAL)
	c.Require(config.EntrySize == efaio.CQESize || config.EntrySize == efaio.ShortCQESize && !config.WithSource, syscall.EINVAL)
	if c.Failed() {
		return nil
	}
	if private.Flags&efaabi.CreateCQWithCompletionChannel != 0 {
		config.Interrupt = func() { asked.Completions.Raise(0) }
	}
	if batcher, ok := c.Process.FrontEnd.(kernel.Batcher); ok {
		config.Fence = batcher.Fence
	}
	cq, status := u.Card.CreateCQ(config)
	if !accepted(c, status) {
		return nil
	}
	ring, doorbell := u.offerRing(&cq.Ring), u.offerDoorbell(&cq.Doorbell)
	respond(c, efaabi.CreateCQResp{
		CompMask: efaabi.CreateCQRespDbOff, CQIdx: uint16(cq.Number),
		QMmapKey: ring.key, QMmapSize: ring.length, DbMmapKey: doorbell.key, DbOff: cq.Doorbell.Offset,
	})
	return &completionQueue{cq, u, []*offer{ring, doorbell}}
}
