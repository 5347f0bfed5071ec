package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Lookup asks a UD listener where to send datagrams, sending it up to
// [MaxLookupData] bytes. It returns the destination, whose address handle is in
// pd, and the listener's private data.
func (r *Route) Lookup(ctx context.Context, pd *uverbs.PD, data []byte) (to uverbs.Destination, reply []byte, err error) {
	err = r.use(false, func() error {
		if err := cmp.Or(r.config.needs(uverbs.UD), fits(data, MaxLookupData), r.holds(pd)); err != nil {
			return err
		}
		if r.Remote.Addr().IsMulticast() {
			return invalid("a multicast group takes Join, not a lookup")
		}
		if err := tell(r.id, abi.CMCmdConnect, &abi.CMConnect{ID: r.id.number, ConnParam: parameters(nil, reads{}, data)}); err != nil {
			return &UnreachableError{Step: StepConnect, Err: err}
		}
		e, err := r.id.await(ctx, StepConnect, abi.CMEventEstablished)
		if err == nil {
			reply = e.lookupData()
			to, err = e.destination(pd, &r.config)
		}
		return err
	})
	return to, reply, fail("lookup", r.Remote, err)
}

func (e *event) destination(pd *uverbs.PD, config *Config) (uverbs.Destination, error) {
	ud := e.UD()
	ah, err := pd.CreateAH(addressOf(&ud.AHAttr, config))
	return uverbs.Destination{AH: ah, QPN: ib.QPN(ud.QPNum), QKey: ib.QKey(ud.QKey)}, err
}

// Answer tells the peer of a lookup to send to a UD QP, which must have [QKey],
// and sends it up to [MaxAnswerData] bytes. One QP may answer any number of lookups.
func (r *Request) Answer(qp *uverbs.QP, data []byte) error {
	return fail("answer", r.Remote, r.use(false, func() error {
		if err := cmp.Or(r.config.needs(uverbs.UD), fits(data, MaxAnswerData), r.suits(qp, uverbs.UD)); err != nil {
			return err
		}
		return tell(r.id, abi.CMCmdAccept, &abi.CMAccept{UID: anyUID, ID: r.id.number, ConnParam: parameters(qp, reads{}, data)})
	}))
}

// Group is a UD QP's membership of a multicast group.
type Group struct {
	// Destination sends to the group, until Close.
	Destination uverbs.Destination

	id       *id
	attached *uverbs.QP // nil if the member only sends
	lifetime
	closing sync.Once
}

// Join makes a UD QP, which must have [QKey], a member of the multicast group
// that the route leads to. A group's address does not pick a device, so the
// route is best resolved with [Config.Source].
func (r *Route) Join(ctx context.Context, qp *uverbs.QP) (*Group, error) {
	g := &Group{id: r.id}
	err := r.use(true, func() error {
		if err := cmp.Or(r.config.needs(uverbs.UD), r.suits(qp, uverbs.UD)); err != nil {
			return err
		}
		if !r.Remote.Addr().IsMulticast() {
			return invalid("the address is not a multicast group's")
		}
		return g.join(ctx, r, qp)
	})
	if err != nil {
		return nil, fail("join", r.Remote, err)
	}
	g.watch(g.awaitEnd, func() {})
	return g, nil
}

func (g *Group) join(ctx context.Context, r *Route, qp *uverbs.QP) error {
	request := abi.CMJoinMcast{UID: anyUID, ID: g.id.number}
	request.AddrSize = uint16(abi.PutSockaddr(request.Addr[:], r.Remote))
	if r.config.SendOnly {
		request.JoinFlags = abi.CMJoinFlagSendonlyFullmember
	}
	if err := ask(g.id, abi.CMCmdJoinMcast, &request, &request.Response, new(abi.CMCreateIDResp)); err != nil {
		if r.Remote.Addr().Is6() {
			return fmt.Errorf("%w (on RoCE v2, Linux joins IPv4 groups only)", err)
		}
		return err
	}
	e, err := g.id.await(ctx, StepJoin, abi.CMEventMulticastJoin)
	if err != nil {
		return err
	}
	if g.Destination, err = e.destination(qp.PD(), &r.config); err != nil || r.config.SendOnly {
		return err
	}
	address := g.Destination.AH.Address()
	if err := qp.Attach(address.GID, address.LID); err != nil {
		return errors.Join(err, g.Destination.AH.Close())
	}
	g.attached = qp
	return nil
}

func (g *Group) awaitEnd() error {
	for {
		if _, err := g.id.await(context.Background(), StepJoin, abi.CMEventMulticastJoin); err != nil {
			return err
		}
	}
}

// Done is closed when the membership has ended. If the subnet manager has
// forgotten it, after a restart or a link flap, close the group and join again.
func (g *Group) Done() <-chan struct{} { return g.alive.Done() }

// Err returns nil until Done is closed, and then the cause.
func (g *Group) Err() error { return context.Cause(g.alive) }

// Close leaves the group. Datagrams sent to it must have completed.
func (g *Group) Close() (err error) {
	g.closing.Do(func() {
		g.end(net.ErrClosed)
		if address := g.Destination.AH.Address(); g.attached != nil {
			if err = g.attached.Detach(address.GID, address.LID); errors.Is(err, uverbs.ErrClosed) {
				err = nil
			}
		}
		err = errors.Join(err, g.Destination.AH.Close(), g.id.close())
		<-g.watched
	})
	return err
}
