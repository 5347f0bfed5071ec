package cm

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Dial connects to host:port, where host is a name, an IPv4 address or an IPv6
// address in brackets. It tries each address of a name in turn.
func Dial(ctx context.Context, h host.Host, address string, config Config) (*Conn, error) {
	return overRoutes(ctx, h, address, config, func(r *Route) (*Conn, error) { return r.Connect(ctx, nil, config.PrivateData) })
}

// Connect connects an RC QP of the route's device, and sends the listener up to
// [MaxConnectData] bytes. The QP may have receives posted, and stays the caller's
// to close. If it is nil, the connection makes its own.
func (r *Route) Connect(ctx context.Context, qp *uverbs.QP, data []byte) (*Conn, error) {
	c := &Conn{Path: r.Path, id: r.id, qp: qp}
	return c.opened("dial", r.use(true, func() error {
		if err := c.prepare(&r.config, data, MaxConnectData); err != nil {
			return err
		}
		return c.connect(ctx, &r.config, data)
	}))
}

func (c *Conn) connect(ctx context.Context, config *Config, data []byte) error {
	if c.Remote.Addr().IsMulticast() {
		return invalid("a multicast group takes Join, not a connection")
	}
	offered := reads{maxReads, maxReads}.within(c.qp)
	if err := tell(c.id, abi.CMCmdConnect, &abi.CMConnect{ID: c.id.number, ConnParam: parameters(c.qp, offered, data), ECE: eceOf(c.qp)}); err != nil {
		return &UnreachableError{Step: StepConnect, Err: err}
	}
	reply, err := c.id.await(ctx, StepConnect, abi.CMEventConnectResponse)
	if err != nil {
		return err
	}
	c.PrivateData = reply.connData()
	c.qp.AcceptECE(reply.ece())
	if err = c.id.ready(c.qp, config, reply.reads().within(c.qp)); err == nil {
		// With no parameters, ACCEPT sends the RTU.
		if err = tell(c.id, abi.CMCmdAccept, &abi.CMAccept{ID: c.id.number}); err != nil {
			err = &staleError{err}
		}
	}
	return withdrawn(err)
}

// withdrawn explains the EINVAL that the kernel gives once the peer has ended the exchange.
func withdrawn(err error) error {
	if _, stale := errors.AsType[*staleError](err); stale && errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w: the peer gave up before the connection was made", syscall.ECONNABORTED)
	}
	return err
}
