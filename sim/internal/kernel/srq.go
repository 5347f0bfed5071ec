package kernel

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type sharedQueue struct {
	objectHeader
	*hca.SRQ
	queueMemory
	events  eventSource
	maxSGEs uint32
}

func (srq *sharedQueue) String() string { return fmt.Sprintf("SRQ %#06x", srq.Number) }

func (srq *sharedQueue) destroy() {
	srq.Destroy()
	srq.release()
	srq.events.withdraw()
}

// createSRQ derives the ring's layout from the sizes; the program must match it.
// Like mlx5_ib it takes no notice of the limit until the SRQ is modified.
func createSRQ(c *command) {
	kind := input[uint64](c, abi.AttrCreateSRQType)
	c.require(kind <= abi.SRQTTM, syscall.EINVAL)
	c.require(kind == abi.SRQTBasic, syscall.EOPNOTSUPP)
	pd := handle[*protectionDomain](c, abi.AttrCreateSRQPDHandle)
	depth, sges := input[uint32](c, abi.AttrCreateSRQMaxWR), input[uint32](c, abi.AttrCreateSRQMaxSGE)
	c.require(depth < hca.MaxQueueDepth && sges <= hca.MaxRecvWQESize/hca.SegmentSize, syscall.EINVAL)
	entries := roundUpToPowerOfTwo(uint64(depth) + 1)
	stride := max(32, roundUpToPowerOfTwo(hca.SegmentSize*(1+uint64(sges))))

	private := read[mlx5abi.CreateSRQ](c, c.driverIn)
	c.require(private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)
	c.require(c.isZero(c.driverIn.from(abi.Size[mlx5abi.CreateSRQ]())), syscall.EINVAL)

	srq := &sharedQueue{events: c.asyncSource(abi.AttrCreateSRQEventFD, abi.AttrCreateSRQUserHandle), maxSGEs: sges}
	srq.queueMemory = c.pinQueue(private.BufAddr, entries*stride, false, private.DbAddr)
	if !c.failed() {
		srq.SRQ, c.err = c.file.device.Adapter.CreateSRQ(hca.SRQConfig{
			PD:           pd.number,
			Ring:         hca.RecvRing{Memory: srq.ring.Region, Entries: uint32(entries), Stride: uint32(stride)},
			Record:       srq.record,
			LimitReached: func() { srq.events.raise(abi.EventSRQLimitReached) },
		})
	}
	if c.failed() {
		srq.release()
		return
	}
	c.outputHandle(abi.AttrCreateSRQHandle, uint64(c.create(abi.ObjectSRQ, srq, pd)))
	c.writeCut(c.driverOut, abi.Bytes(&mlx5abi.CreateSRQResp{SRQN: srq.Number}))
	output(c, abi.AttrCreateSRQRespMaxWR, uint32(entries-1))
	output(c, abi.AttrCreateSRQRespMaxSGE, sges)
}

func modifySRQ(c *command) {
	req := request[abi.ModifySRQ](c)
	srq := find[*sharedQueue](c, abi.ObjectSRQ, req.SRQHandle)
	c.require(req.AttrMask&abi.SRQMaxWR == 0, syscall.EINVAL)
	if c.failed() || req.AttrMask&abi.SRQLimit == 0 {
		return
	}
	if c.require(req.SRQLimit < srq.Ring.Entries, syscall.EINVAL); !c.failed() {
		srq.Limit = req.SRQLimit
	}
}

func querySRQ(c *command) {
	if srq := find[*sharedQueue](c, abi.ObjectSRQ, request[abi.QuerySRQ](c).SRQHandle); !c.failed() {
		respond(c, abi.QuerySRQResp{MaxWR: srq.Ring.Entries - 1, MaxSGE: srq.maxSGEs, SRQLimit: srq.Limit})
	}
}
