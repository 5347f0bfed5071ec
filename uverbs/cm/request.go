package cm

import (
	"context"
	"errors"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Request is a peer that waits for one Accept, Answer or Reject. Each of those
// uses it up, whether it succeeds or not.
type Request struct {
	Path
	// PrivateData is what the peer sent, padded with zeros.
	PrivateData []byte

	pending
	reads reads
	ece   uverbs.ECE
}

// Accept connects an RC QP of the request's device, sends the peer up to
// [MaxAcceptData] bytes, and waits for it to confirm. The QP may have receives
// posted, and stays the caller's to close. If it is nil, the connection makes its own.
func (r *Request) Accept(ctx context.Context, qp *uverbs.QP, data []byte) (*Conn, error) {
	c := &Conn{Path: r.Path, PrivateData: r.PrivateData, id: r.id, qp: qp}
	return c.opened("accept", r.use(true, func() error {
		if err := c.prepare(&r.config, data, MaxAcceptData); err != nil {
			return err
		}
		return c.accept(ctx, r, data)
	}))
}

func (c *Conn) accept(ctx context.Context, r *Request, data []byte) error {
	agreed := r.reads.within(c.qp)
	c.qp.AcceptECE(r.ece)
	if err := c.id.ready(c.qp, &r.config, agreed); err != nil {
		return withdrawn(err)
	}
	reply := abi.CMAccept{UID: anyUID, ID: c.id.number, ConnParam: parameters(c.qp, agreed, data)}
	if ours := eceOf(c.qp); ours.VendorID == r.ece.Vendor { // a peer that offered nothing that we know gets nothing
		reply.ECE = ours
	}
	if err := tell(c.id, abi.CMCmdAccept, &reply); err != nil {
		return withdrawn(&staleError{err})
	}
	e, err := c.id.await(ctx, StepConnect, abi.CMEventEstablished, abi.CMEventDisconnected)
	if err == nil && e.Event == abi.CMEventDisconnected {
		// The confirmation was lost or overtaken. What the peer sent meanwhile has arrived.
		c.watch(func() error { return ErrDisconnected }, c.ended)
	}
	return err
}

// Reject refuses the request, and sends the peer up to [MaxRejectData] bytes.
func (r *Request) Reject(data []byte) error {
	return fail("reject", r.Remote, r.use(false, func() error {
		limit := MaxRejectData
		if r.config.Type == uverbs.UD {
			limit = MaxAnswerData
		}
		if err := fits(data, limit); err != nil {
			return err
		}
		request := abi.CMReject{ID: r.id.number}
		request.PrivateDataLen = uint8(copy(request.PrivateData[:], data))
		if err := tell(r.id, abi.CMCmdReject, &request); !errors.Is(err, syscall.EINVAL) {
			return err
		}
		return nil // the peer has given up already
	}))
}

// Close refuses a request that was not used. Otherwise it does nothing.
func (r *Request) Close() error { return r.discard() }
