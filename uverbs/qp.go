package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// QPConfig describes a queue pair. Only SendCQ is needed.
type QPConfig struct {
	Type   QPType // RC if zero
	SendCQ *CQ
	RecvCQ *CQ  // SendCQ if nil
	SRQ    *SRQ // takes the place of the QP's own receive queue

	Sends, Recvs             int // outstanding requests; 128 each if zero
	SendBuffers, RecvBuffers int // buffers in one request; 1 each if zero
	Inline                   int // bytes of inline data in one request; 60 if zero

	// Port is the first active port if zero.
	Port ib.Port
	// GIDIndex picks the source GID, as in new(3), and on InfiniBand makes packets
	// carry it. If nil, a RoCE port uses the entry that reaches furthest: v2
	// before v1, and IPv4 before global and link-local IPv6.
	GIDIndex *int
	// PKey picks the partition. If zero, it is the first that the port is a full member of.
	PKey ib.PKey
	// QKey is what a datagram must carry to reach a UD QP; DefaultQKey if zero.
	QKey ib.QKey

	// Manual leaves the QP in RESET for Modify, and ignores the four fields above.
	// Otherwise it takes receives at once, and a UD QP sends too.
	Manual bool
}

// DefaultQKey is the Q_Key of a UD QP that names none. The stock tools use it too.
const DefaultQKey ib.QKey = 0x11111111

const (
	defaultDepth  = 128
	defaultInline = 60 // what mlx5 has room for in any case
)

// QP is a queue pair. One goroutine at a time may post sends, and one receives.
type QP struct {
	// These are nil if the device is not mlx5, or the state allows no such post.
	sends atomic.Pointer[mlx.SendQueue]
	recvs atomic.Pointer[mlx.RecvQueue]

	object
	pd        *PD
	queue     provider.QP
	transport QPType
	config    QPConfig
	state     atomic.Uint32 // the QPState last set, or stateClosed

	mu     sync.Mutex
	attrs  QPAttrs // as last set
	local  Endpoint
	chosen GIDEntry // the entry that local names
	source GIDEntry // set if packets carry a GID
	groups map[group]struct{}
}

const stateClosed = 0xff

// CreateQP creates a queue pair.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	const op = "create a QP"
	d := pd.dev
	config.Type, config.RecvCQ = cmp.Or(config.Type, RC), cmp.Or(config.RecvCQ, config.SendCQ)
	if config.GIDIndex != nil {
		config.GIDIndex = new(*config.GIDIndex)
	}
	capacity, err := config.check(&d.attrs)
	if err != nil {
		return nil, d.fail(op, err)
	}
	qp := &QP{pd: pd, transport: config.Type, config: config}
	request := provider.QPRequest{PD: pd.handle, SendCQ: config.SendCQ.queue, RecvCQ: config.RecvCQ.queue, Transport: config.Type, Capacity: capacity}
	uses := []*object{&pd.object, &config.SendCQ.object, &config.RecvCQ.object}
	if config.SRQ != nil {
		request.SRQ, uses = config.SRQ.queue, append(uses, &config.SRQ.object)
	}
	err = d.create(op, &qp.object, kindQP, qp, func() (err error) {
		request.Tag = qp.tag
		if qp.queue, err = d.provider.CreateQP(request); err == nil {
			qp.number, qp.local.QPN = uint32(qp.queue.Number()), qp.queue.Number()
		}
		return err
	}, uses...)
	if err != nil {
		return nil, err
	}
	if !config.Manual {
		if err := qp.do("set up", qp.start); err != nil {
			return nil, errors.Join(err, qp.Close())
		}
	}
	return qp, nil
}

// check returns the capacity to ask for.
func (c *QPConfig) check(attrs *DeviceAttrs) (Capacity, error) {
	switch {
	case c.Type != RC && c.Type != UC && c.Type != UD:
		return Capacity{}, fmt.Errorf("%w: the type is %v, and not RC, UC or UD", syscall.EINVAL, c.Type)
	case c.SendCQ == nil:
		return Capacity{}, fmt.Errorf("%w: QPConfig.SendCQ is nil", syscall.EINVAL)
	}
	want := Capacity{Sends: cmp.Or(c.Sends, defaultDepth), SendBuffers: cmp.Or(c.SendBuffers, 1), Inline: cmp.Or(c.Inline, defaultInline)}
	if c.SRQ == nil {
		want.Recvs, want.RecvBuffers = cmp.Or(c.Recvs, defaultDepth), cmp.Or(c.RecvBuffers, 1)
	}
	const maxInline = 1 << 16 // above any device's; the device has the last word
	return want, cmp.Or(
		within("sends", want.Sends, attrs.MaxQPWR), within("receives", want.Recvs, attrs.MaxQPWR),
		within("buffers in one send", want.SendBuffers, attrs.MaxSGE), within("buffers in one receive", want.RecvBuffers, attrs.MaxSGE),
		within("bytes of inline data", want.Inline, maxInline))
}

// Number returns the QPN.
func (qp *QP) Number() ib.QPN { return ib.QPN(qp.number) }

// Type returns the transport.
func (qp *QP) Type() QPType { return qp.transport }

// PD returns the queue pair's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Capacity returns what the queues hold, which may be more than was asked for.
func (qp *QP) Capacity() Capacity { return qp.queue.Capacity() }

// MLX returns the rings, for direct use by their owners. It is nil unless the
// device is mlx5. A move to RESET replaces them.
func (qp *QP) MLX() *mlx.QP {
	if queue, ok := qp.queue.(*mlx5.QP); ok {
		return queue.Rings.Load()
	}
	return nil
}

// enter opens or shuts the data path for a state.
func (qp *QP) enter(state uint32) {
	qp.state.Store(state)
	var sends *mlx.SendQueue
	var recvs *mlx.RecvQueue
	if rings := qp.MLX(); rings != nil {
		if qp.whyNotSend() == nil {
			sends = &rings.Send
		}
		if qp.whyNotRecv() == nil {
			recvs = &rings.Recv
		}
	}
	qp.sends.Store(sends)
	qp.recvs.Store(recvs)
}

// Close closes the queue pair. Its completions that were not polled may be lost,
// but fill their CQ until it is next polled; see [QP.Drain].
func (qp *QP) Close() error { return qp.close() }

func (qp *QP) shut() { qp.enter(stateClosed) }

func (qp *QP) destroy() error {
	if err := qp.detachAll(); err != nil {
		return err
	}
	err := qp.dev.conn.DestroyQP(qp.queue.Handle())
	if errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("%w; close any memory window that it has bound", err)
	}
	return err
}

func (qp *QP) release() error { return qp.queue.Release() }
