package twohosts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// meet opens the side channel. A server waits for its client for as long as it takes.
func (e *end) meet(ctx context.Context) (err error) {
	var conn io.ReadWriteCloser
	switch {
	case e.overCM():
		conn, err = e.meetOverCM(ctx)
	case e.client():
		conn, err = meet.Dial(ctx, e.env.Host, e.address(e.server), alike, e.timeout)
	default:
		conn, err = meet.Accept(ctx, e.env.Host, e.port, e.printWaiting)
	}
	if err != nil {
		return err
	}
	if tcp, ok := conn.(net.Conn); ok {
		meet.Probe(tcp, e.timeout) // perftest sends no sign of life
		if local, err := netip.ParseAddrPort(tcp.LocalAddr().String()); err == nil {
			e.local = local.Addr().Unmap()
		}
	}
	e.channel, err = wire.Open(ctx, conn, e.client(), e.timeout)
	return err
}

// alike are the flags that say where a server listens.
const alike = "-p, -R and -z"

func (e *end) address(host string) string { return meet.Address(host, e.port) }

func (e *end) insist(ctx context.Context, connect func(context.Context) error) error {
	return meet.Insist(ctx, e.address(e.server), alike, e.timeout, connect)
}

func (e *end) cmConfig() cm.Config {
	config := cm.Config{TOS: cmp.Or(uint8(e.tos), e.env.Traffic.ClassByte())}
	if e.flags.Changed("sl") {
		config.SL = new(ib.SL(e.sl))
	}
	if e.flags.Changed("qp-timeout") {
		config.Timeout = e.ackTimeout()
	}
	if e.client() && e.local.IsValid() {
		config.Source = netip.AddrPortFrom(e.local, 0)
	}
	return config
}

func (e *end) meetOverCM(ctx context.Context) (_ io.ReadWriteCloser, err error) {
	var conn *cm.Conn
	if e.client() {
		server := e.server
		if e.env.PeerPort.Addr.IsValid() {
			server = e.env.PeerPort.Addr.String()
		}
		err = e.insist(ctx, func(ctx context.Context) (err error) {
			conn, err = cm.Dial(ctx, e.env.Host, e.address(server), e.cmConfig())
			return err
		})
	} else {
		conn, err = e.acceptOverCM(ctx)
	}
	if err != nil {
		return nil, err
	}
	e.path, e.local = conn.Path, conn.Local.Addr()
	return wire.OverCM(conn)
}

// acceptOverCM leaves the listener open, since the QPs of -R come to the same port.
func (e *end) acceptOverCM(ctx context.Context) (_ *cm.Conn, err error) {
	var host string
	if e.source.IsValid() && !e.env.Simulated() {
		host = e.source.String()
	}
	if e.listener, err = cm.Listen(ctx, e.env.Host, e.address(host), e.cmConfig()); err != nil {
		return nil, fmt.Errorf("couldn't listen to port %d: %w", e.port, err)
	}
	e.closers = append(e.closers, e.listener)
	e.printWaiting()
	return e.listener.Accept(ctx)
}

// connectOverCM connects each QP through the connection manager.
func (e *end) connectOverCM(ctx context.Context) error {
	if err := e.barrier(ctx); err != nil {
		return err
	}
	for _, l := range e.lanes {
		var conn *cm.Conn
		var err error
		if e.client() { // perftest's server listens anew after the barrier
			err = e.insist(ctx, func(ctx context.Context) error {
				route, err := cm.Resolve(ctx, e.env.Host, e.address(e.path.Remote.Addr().String()), e.cmConfig())
				if err == nil {
					conn, err = route.Connect(ctx, l.out.QP, nil)
				}
				return err
			})
		} else {
			conn, err = e.acceptQP(ctx, l)
		}
		if err != nil {
			return err
		}
		e.closers = append(e.closers, conn)
	}
	return e.barrier(ctx)
}

func (e *end) acceptQP(ctx context.Context, l *lane) (*cm.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	request, err := e.listener.Next(ctx)
	if err != nil {
		return nil, fmt.Errorf("the client did not connect its QPs; give both ends the same -q and -R: %w", err)
	}
	return request.Accept(ctx, l.out.QP, nil)
}
