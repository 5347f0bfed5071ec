package harness

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// firstPatience is how long the first try at a handshake or a join may take.
// The kernel repeats a lost message only after seconds, and has no option for
// that, so a test starts afresh instead. The second try leaves it to the kernel.
const firstPatience = 200 * time.Millisecond

// Meeting is one try at a handshake of the connection manager.
type Meeting struct {
	Context  context.Context // ends when the try has taken too long
	Endpoint *Endpoint       // not connected yet

	t        *T
	listener *cm.Listener // on the server
	address  string       // on the client
	config   cm.Config
}

// Handshake makes an endpoint, and has try connect it. If that stalls at either
// end, both do it again with a new endpoint. shared may be nil.
func (t *T) Handshake(shared *Inbox, try func(Meeting) error) *Endpoint {
	m := t.meet(shared)
	first, cancel := context.WithTimeout(t.Context, firstPatience)
	defer cancel()
	m.Context = first
	err := try(m)
	peerGaveUp := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNABORTED)
	if !peerGaveUp && first.Err() == nil {
		t.Check(err)
	}
	if peerFailed := Swap(t, err != nil); err == nil && !peerFailed {
		return m.Endpoint
	}
	t.Printf("the connection manager's handshake did not finish within %v; trying again", firstPatience)
	m = t.meet(shared)
	t.Check(try(m))
	t.Barrier()
	return m.Endpoint
}

// meet has the server listen on a free port, and tells the client which.
func (t *T) meet(shared *Inbox) Meeting {
	path := t.Path()
	m := Meeting{Context: t.Context, Endpoint: t.newEndpoint(shared), t: t, config: t.CMConfig()}
	if t.Type == Dgram {
		m.config.Type = uverbs.UD
	}
	local := netip.AddrPortFrom(path.Local.Addr(), 0)
	if t.Client {
		m.address, m.config.Source = netip.AddrPortFrom(path.Remote.Addr(), Swap(t, uint16(0))).String(), local
		return m
	}
	m.listener = Must(cm.Listen(t.Context, t.Host, local.String(), m.config))(t)
	t.closeLater(m.listener)
	Swap(t, m.listener.Addr().Port())
	return m
}

// Connect is the client's part for an RC QP. The test closes the connection when it ends.
func (m Meeting) Connect(qp *uverbs.QP, data []byte) (*cm.Conn, error) {
	route, err := cm.Resolve(m.Context, m.t.Host, m.address, m.config)
	if err != nil {
		return nil, err
	}
	return m.keep(route.Connect(m.Context, qp, data))
}

// Establish connects the endpoint's RC QP, at either end, and sends the peer data.
func (m Meeting) Establish(data []byte) (*cm.Conn, error) {
	if m.t.Client {
		return m.Connect(m.Endpoint.QP, data)
	}
	request, err := m.Request()
	if err != nil {
		return nil, err
	}
	return m.keep(request.Accept(m.Context, m.Endpoint.QP, data))
}

// Request waits for the client.
func (m Meeting) Request() (*cm.Request, error) { return m.listener.Next(m.Context) }

func (m Meeting) keep(conn *cm.Conn, err error) (*cm.Conn, error) {
	if err == nil {
		m.t.closeLater(conn)
	}
	return conn, err
}

// lookUp tells the client where the server's UD QP is.
func (m Meeting) lookUp() error {
	if !m.t.Client {
		request, err := m.Request()
		if err != nil {
			return err
		}
		return request.Answer(m.Endpoint.QP, nil)
	}
	route, err := cm.Resolve(m.Context, m.t.Host, m.address, m.config)
	if err == nil {
		m.Endpoint.To, _, err = route.Lookup(m.Context, m.t.PD, nil)
	}
	return err
}

// Join makes the endpoint a member of a multicast group until the test ends.
func (e *Endpoint) Join(address netip.AddrPort, config cm.Config) *cm.Group {
	t := e.t
	join := func(ctx context.Context) (*cm.Group, error) {
		route, err := cm.Resolve(ctx, t.Host, address.String(), config)
		if err != nil {
			return nil, err
		}
		return route.Join(ctx, e.QP)
	}
	first, cancel := context.WithTimeout(t.Context, firstPatience)
	defer cancel()
	group, err := join(first)
	if err != nil && first.Err() != nil {
		group, err = join(t.Context)
	}
	t.Check(err)
	t.closeLater(group)
	return group
}
