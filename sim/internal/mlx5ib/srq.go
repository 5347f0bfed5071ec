package mlx5ib

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type sharedQueue struct {
	card *hca.SRQ
	queueMemory
	loan
	maxSGEs uint32
}

func (srq *sharedQueue) String() string { return fmt.Sprintf("SRQ %#06x", srq.card.Number) }

// Number implements [kernel.SRQ].
func (srq *sharedQueue) Number() uint32 { return srq.card.Number }

// Destroy implements [kernel.Resource].
func (srq *sharedQueue) Destroy() {
	srq.card.Destroy()
	srq.release()
}

// CreateSRQ derives the ring's layout from the sizes, as mlx5_ib_create_srq
// does; the program must match it.
func (u *userContext) CreateSRQ(c *kernel.Command, config kernel.SRQConfig) kernel.SRQ {
	c.Require(config.Depth < hca.MaxQueueDepth && config.SGEs <= hca.MaxRecvWQESize/hca.SegmentSize, syscall.EINVAL)
	entries := roundUpToPowerOfTwo(uint64(config.Depth) + 1)
	stride := max(32, roundUpToPowerOfTwo(hca.SegmentSize*(1+uint64(config.SGEs))))

	private := kernel.Read[mlx5abi.CreateSRQ](c, c.DriverIn)
	c.Require(private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)
	c.Require(c.IsZero(c.DriverIn.From(abi.Size[mlx5abi.CreateSRQ]())), syscall.EINVAL)

	ring := pinRing(c, private.BufAddr, entries*stride, false)
	srq := &sharedQueue{queueMemory: u.pinQueue(c, ring, private.DbAddr), maxSGEs: config.SGEs}
	card := hca.SRQConfig{
		PD:     numberOf(config.PD),
		Ring:   hca.RecvRing{Memory: ring.Region, Entries: uint32(entries), Stride: uint32(stride)},
		Record: srq.record,
		Events: eventQueue{async: config.Events},
	}
	if config.XRCD != nil {
		u.checkUserIndex(c, private.Uidx)
		card.XRCD, card.CQ, card.UserIndex = hca.XRCD(config.XRCD.(xrcDomain)), config.CQ.(*completionQueue).CQ, private.Uidx
	}
	if c.Failed() {
		return nil
	}
	var status error
	srq.card, status = u.adapter.CreateSRQ(card)
	if !accepted(c, status) {
		return nil
	}
	srq.hold()
	srq.object = u.program.LendSRQ(srq.card)
	c.WriteCut(c.DriverOut, abi.Bytes(&mlx5abi.CreateSRQResp{SRQN: srq.card.Number}))
	return srq
}

// Modify can set the limit, but not resize.
func (srq *sharedQueue) Modify(c *kernel.Command, req abi.ModifySRQ) {
	setsLimit := req.AttrMask&abi.SRQLimit != 0
	c.Require(req.AttrMask&abi.SRQMaxWR == 0 && (!setsLimit || req.SRQLimit < srq.card.Ring.Entries), syscall.EINVAL)
	if setsLimit && !c.Failed() {
		srq.card.Limit = req.SRQLimit
	}
}

// Query implements [kernel.SRQ].
func (srq *sharedQueue) Query() abi.QuerySRQResp {
	return abi.QuerySRQResp{MaxWR: srq.card.Ring.Entries - 1, MaxSGE: srq.maxSGEs, SRQLimit: srq.card.Limit}
}
