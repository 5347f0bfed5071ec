package uverbs_test

import (
	"encoding/binary"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// nullRig is a QP on the null device, and the adapter's side of its queues.
type nullRig struct {
	tb  testing.TB
	cq  *uverbs.CQ
	qp  *uverbs.QP
	srq *uverbs.SRQ
	mr  *uverbs.MR
	to  uverbs.Destination

	efa     *nullEFA // this and the next are nil on mlx5
	channel *uverbs.Channel

	produced uint32 // CQEs written
	srqNext  uint32
	out      [maxBatch]uverbs.Completion
	batch    [maxBatch]uverbs.Receive
}

// newNullRig makes queues of the sizes that hack/libmlx5/bench.h uses.
func newNullRig(tb testing.TB, op string) *nullRig {
	dev := try(uverbs.Open(nullHost{}, ""))(tb)
	tb.Cleanup(func() { check(tb, dev.Close()) })
	pd := try(dev.AllocPD())(tb)
	r := &nullRig{tb: tb, cq: try(dev.CreateCQ(uverbs.CQConfig{Depth: window}))(tb)}
	r.mr = try(pd.Register(make([]byte, 4096), uverbs.LocalWrite))(tb)

	config := uverbs.QPConfig{SendCQ: r.cq, Sends: window, Recvs: window, Inline: 32}
	switch op {
	case "udsend":
		config.Type, config.Sends = uverbs.UD, 2*window
	case "srq":
		r.srq = try(pd.CreateSRQ(uverbs.SRQConfig{Recvs: window}))(tb)
		config.SRQ = r.srq
	}
	r.qp = try(pd.CreateQP(config))(tb)
	if peer := (uverbs.Endpoint{LID: 2, QPN: 0x48}); op == "udsend" {
		r.to = try(r.qp.Destination(peer, uverbs.ConnectConfig{}))(tb)
	} else {
		check(tb, r.qp.Connect(peer, uverbs.ConnectConfig{}))
	}
	return r
}

func (r *nullRig) putCQE(opcode mlx.CQEOpcode, index, length uint32) []byte {
	ring := r.cq.MLX().Config().Memory
	entries := uint32(len(ring) / 64)
	cqe := ring[r.produced%entries*64:][:64]
	clear(cqe)
	binary.BigEndian.PutUint32(cqe[44:], length)
	binary.BigEndian.PutUint32(cqe[56:], uint32(r.qp.Number()))
	binary.BigEndian.PutUint32(cqe[60:], index<<16|uint32(opcode)<<4|r.produced/entries&1)
	r.produced++
	return cqe
}

// posted reads the receive (0) or send (1) word of the QP's doorbell record.
func (r *nullRig) posted(word int) uint32 {
	return binary.BigEndian.Uint32(r.qp.MLX().Config().Record[4*word:])
}

// completeRecv completes the receive that is back entries behind the last one posted.
func (r *nullRig) completeRecv(back uint32) {
	if r.srq == nil {
		r.putCQE(mlx.CQERecv, r.posted(0)-back, 64)
		return
	}
	r.putCQE(mlx.CQERecv, r.srqNext, 64)
	c := r.srq.MLX().Config()
	r.srqNext = uint32(binary.BigEndian.Uint16(c.Memory[int(r.srqNext)*c.Layout.Stride+2:]))
}

func (r *nullRig) drain(n int) {
	for range n {
		if got, err := r.cq.Poll(r.out[:1]); got != 1 {
			r.tb.Fatalf("a completion is missing (%v)", err)
		}
	}
}

func check(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

func try[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		check(tb, err)
		return v
	}
}
