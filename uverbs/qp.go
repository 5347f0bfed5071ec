package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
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
	Inline                   int // bytes of inline data in one request; if zero, 60 or all that the device has
	// NoScatterToCQE makes the adapter write every message to its buffers. Otherwise
	// a ConnectX hands one of up to 32 bytes over in its CQE, which is faster, and
	// the poll copies it. Set it if you parse CQEs yourself.
	NoScatterToCQE bool

	// Port is the first active port if zero.
	Port ib.Port
	// GIDIndex picks the source GID, as in new(3), and on InfiniBand makes packets
	// carry it. If nil, a RoCE port uses the entry that reaches furthest: v2
	// before v1, and IPv4 before global and link-local IPv6.
	GIDIndex *int
	// PKey picks the partition. If zero, it is the first that the port is a full member of.
	PKey ib.PKey
	// QKey is what a datagram must carry to reach a UD or SRD QP; DefaultQKey if zero.
	QKey ib.QKey

	// RNRRetries is how often SRD sends again to a peer that has no receive
	// posted, from new(0) to new(6); RetryForever if nil.
	RNRRetries *int
	// Manual leaves the QP in RESET for Modify, and ignores the five fields above.
	// Otherwise it takes receives at once, and a UD or SRD QP sends too.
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
	directQP

	object
	pd        *PD // nil for an XRC target
	queue     provider.QP
	service   *provider.Service
	transport QPType // whose attributes set it up: UD for every datagram service
	capacity  Capacity
	config    QPConfig
	state     atomic.Uint32 // the QPState last set, or stateClosed

	scattering bool // the poller delivers its short messages

	sender, receiver poster
	watch            watch
	probed           atomic.Bool // AwaitSends has posted a probe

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
	if config.RNRRetries != nil {
		config.RNRRetries = new(*config.RNRRetries)
	}
	if config.Type == XRCRecv {
		return nil, d.fail(op, fmt.Errorf("%w: an XRC target belongs to no PD; use XRCDomain.CreateTarget", syscall.EINVAL))
	}
	service, err := d.service(config.Type)
	if err != nil {
		return nil, d.fail(op, err)
	}
	capacity, err := config.check(service, d.limits(service))
	if err != nil {
		return nil, d.fail(op, err)
	}
	qp := &QP{pd: pd, service: service, transport: config.Type, config: config}
	if service.Datagram {
		qp.transport = UD
	}
	request := provider.QPRequest{PD: pd.handle, SendCQ: config.SendCQ.queue, RecvCQ: config.RecvCQ.queue, Transport: config.Type, Capacity: capacity}
	if qp.scatters() {
		request.Locate = pd.locate
	}
	uses := []*object{&pd.object, &config.SendCQ.object, &config.RecvCQ.object}
	if config.SRQ != nil {
		request.SRQ, uses = config.SRQ.queue, append(uses, &config.SRQ.object)
	}
	var noRoom error
	err = d.create(op, &qp.object, kindQP, qp, func() (err error) {
		request.Tag = qp.tag
		if qp.queue, err = d.provider.CreateQP(request); err != nil {
			return err
		}
		qp.scattering = request.Locate != nil && qp.MLX() != nil
		qp.number, qp.local.QPN, qp.capacity = uint32(qp.queue.Number()), qp.queue.Number(), qp.queue.Capacity()
		noRoom = qp.joinCQs()
		return nil
	}, uses...)
	if err != nil {
		return nil, err
	}
	err = noRoom
	if err == nil && !config.Manual {
		err = qp.do("set up", qp.start)
	}
	if err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

// check returns the capacity to ask for.
func (c *QPConfig) check(service *provider.Service, most Capacity) (Capacity, error) {
	if c.SendCQ == nil {
		return Capacity{}, fmt.Errorf("%w: QPConfig.SendCQ is nil", syscall.EINVAL)
	}
	switch {
	case c.Type == XRCSend && (c.SRQ != nil || c.RecvCQ != c.SendCQ):
		return Capacity{}, fmt.Errorf("%w: an XRCSend QP only sends, and takes no SRQ or RecvCQ", syscall.EINVAL)
	case c.SRQ != nil && c.SRQ.xrcCQ != nil:
		return Capacity{}, fmt.Errorf("%w: the SRQ is for XRC, and serves only the targets of its domain", syscall.EINVAL)
	case c.RNRRetries != nil && c.Type != SRD:
		return Capacity{}, fmt.Errorf("%w: QPConfig.RNRRetries is for SRD; a connection has ConnectConfig.RNRRetries", syscall.EINVAL)
	case c.RNRRetries != nil && !service.RNRRetries:
		return Capacity{}, fmt.Errorf("%w: the device cannot set RNRRetries", errors.ErrUnsupported)
	}
	const maxInline = 1 << 16 // above any device's; the device has the last word
	most.Inline = cmp.Or(most.Inline, maxInline)
	want := Capacity{Sends: cmp.Or(c.Sends, defaultDepth), SendBuffers: cmp.Or(c.SendBuffers, 1), Inline: cmp.Or(c.Inline, min(defaultInline, most.Inline))}
	if c.SRQ == nil && c.Type != XRCSend {
		want.Recvs, want.RecvBuffers = cmp.Or(c.Recvs, defaultDepth), cmp.Or(c.RecvBuffers, 1)
	}
	return want, cmp.Or(
		within("sends", want.Sends, most.Sends), within("receives", want.Recvs, most.Recvs),
		within("buffers in one send", want.SendBuffers, most.SendBuffers), within("buffers in one receive", want.RecvBuffers, most.RecvBuffers),
		within("bytes of inline data", want.Inline, most.Inline))
}

// Number returns the QPN.
func (qp *QP) Number() ib.QPN { return ib.QPN(qp.number) }

// Type returns the transport.
func (qp *QP) Type() QPType { return qp.config.Type }

// PD returns the queue pair's protection domain. An XRC target has none.
func (qp *QP) PD() *PD { return qp.pd }

// Capacity returns what the queues hold, which may be more than was asked for.
func (qp *QP) Capacity() Capacity { return qp.capacity }

// cqs returns the CQs that take the QP's completions.
func (qp *QP) cqs() []*CQ {
	if qp.transport == XRCRecv {
		return nil
	}
	return slices.Compact([]*CQ{qp.config.SendCQ, qp.config.RecvCQ})
}

// enter opens or shuts the data path for a state.
func (qp *QP) enter(state uint32) {
	qp.state.Store(state)
	qp.setDirect(qp.whyNotSend() == nil, qp.whyNotRecv() == nil)
}

var errInError = fmt.Errorf("%w: it is in %v; Reset it", ErrNotReady, QPError)

func (qp *QP) whyNotSend() error {
	switch state := qp.state.Load(); {
	case state == stateClosed:
		return closedError{kindQP}
	case qp.transport == XRCRecv:
		return errTargetPosts
	case QPState(state) < QPReadyToSend:
		return fmt.Errorf("%w: it is in %v; Connect it first", ErrNotReady, QPState(state))
	case QPState(state) == QPError && qp.service.RefusesInError:
		return errInError
	}
	return nil
}

func (qp *QP) whyNotRecv() error {
	switch state := qp.state.Load(); {
	case state == stateClosed:
		return closedError{kindQP}
	case qp.transport == XRCRecv:
		return errTargetPosts
	case qp.transport == XRCSend:
		return fmt.Errorf("%w: an XRCSend QP only sends", ErrInvalidWork)
	case qp.config.SRQ != nil:
		return fmt.Errorf("%w: the QP receives through its SRQ", ErrInvalidWork)
	case QPState(state) == QPReset:
		return fmt.Errorf("%w: it is in %v", ErrNotReady, QPReset)
	case QPState(state) == QPError && qp.service.RefusesInError:
		return errInError
	}
	return nil
}

// Close closes the queue pair, and drops its completions that were not polled.
// To get those, call [QP.Drain] first.
func (qp *QP) Close() error { return qp.close() }

func (qp *QP) shut() {
	qp.enter(stateClosed)
	qp.watch.clear()
	qp.sender.awaitPost()
	qp.receiver.awaitPost()
}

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

func (qp *QP) release() error {
	if qp.transport != XRCRecv {
		defer qp.leaveCQs()
	}
	return qp.queue.Release()
}
