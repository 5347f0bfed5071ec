package rdmacm

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	workDelay                 = 5 * time.Microsecond // until a kernel worker has run
	probeInterval             = time.Second          // of neighbour solicitations
	rocePacketLife ib.Timeout = 16
	globalHopLimit            = 2 // the least that makes packets carry a GRH
)

func (i *id) later(f func()) {
	i.step.Fire = f
	i.stack.clock.After(&i.step, workDelay)
}

func (i *id) resolveAddress(local, remote netip.AddrPort, timeout time.Duration) error {
	if i.state != bound {
		wildcard := netip.IPv6Unspecified()
		if remote.Addr().Is4() {
			wildcard = netip.IPv4Unspecified()
		}
		if err := i.bind(cmp.Or(local, netip.AddrPortFrom(wildcard, 0))); err != nil {
			return err
		}
	}
	if i.local.Addr().Is4() != remote.Addr().Is4() {
		return syscall.EINVAL
	}
	i.remote = remote
	if err := i.findNeighbour(); errors.Is(err, syscall.ENETUNREACH) {
		return err
	}
	i.state = resolvingAddress
	i.later(func() { i.probe(timeout) })
	return nil
}

// probe asks for the neighbour once a second, until it answers or the time is up.
func (i *id) probe(left time.Duration) {
	switch err := i.findNeighbour(); {
	case err == nil:
		i.state = addressResolved
		i.report(abi.CMEventAddrResolved, nil)
	case errors.Is(err, syscall.ETIMEDOUT) && left > 0:
		i.step.Fire = func() { i.probe(left - probeInterval) }
		i.stack.clock.Timeout(&i.step, min(left, probeInterval))
	default:
		i.state = bound
		i.report(abi.CMEventAddrError, err)
	}
}

// routes returns the ports to try for an address. As a real cluster's routes do,
// it puts first those on the peer's rail, or on RoCE those that need no router.
func (s *Stack) routes(to netip.Addr) []port {
	direct := slices.DeleteFunc(slices.Clone(s.ports), func(p port) bool {
		if nic := ethernet.Of(p.Port); nic != nil {
			// An outside program has several hosts' adapters, and means to cross the router between them.
			return s.loopbackAttached || !slices.ContainsFunc(nic.Addresses(), func(own netip.Prefix) bool { return own.Contains(to) })
		}
		peer := s.network.owners[to]
		return peer == nil || peer.rail != p.rail
	})
	return append(direct, s.ports...)
}

// findNeighbour binds the id to the first port that reaches its peer.
func (i *id) findNeighbour() error {
	candidates := []port{i.port}
	if i.link == nil {
		candidates = i.stack.routes(i.remote.Addr())
	}
	var failure error
	for _, p := range candidates {
		from, to, ok := i.local.Addr(), i.remote.Addr(), true
		if isAny(from) {
			from, ok = p.source(to)
		}
		if isAny(to) {
			to = from
		}
		if !ok || p.absent() {
			continue
		}
		path, err := p.neighbour(from, to)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if i.remote.Addr().IsLoopback() && isAny(i.local.Addr()) {
			from = i.remote.Addr()
		}
		i.port, i.path, i.local = p, path, netip.AddrPortFrom(from, i.local.Port())
		return nil
	}
	return cmp.Or(failure, error(syscall.ENETUNREACH))
}

func (i *id) serviceID() uint64 { return portNumber{i.space, i.remote.Port()}.serviceID() }

func (i *id) resolveRoute(timeout time.Duration) (err error) {
	if i.state != addressResolved || timeout == 0 {
		return syscall.EINVAL
	}
	record := i.path.PathRecord
	record.Reversible, record.ServiceID = true, mad.Hex64(i.serviceID())
	done := func(err error) {
		switch {
		case i.state != resolvingRoute:
		case err != nil:
			i.state = addressResolved
			i.report(abi.CMEventRouteError, err)
		default:
			if peer := i.network.owners[i.remote.Addr()]; i.NeedsGRH || peer != nil && peer.NeedsGRH {
				record.HopLimit = globalHopLimit // as an SA that knows of virtual ports answers
			}
			i.setPath(record)
		}
	}
	if i.Node.LinkLayer == ib.Ethernet {
		i.fillRoCE(&record)
		i.later(func() { done(nil) })
	} else {
		fields := []string{"DGID", "SGID", "PKey", "NumPaths", "Reversible", "ServiceID", "TrafficClass"}
		record.NumPaths = 1
		if i.local.Addr().Is4() {
			fields[len(fields)-1], record.QoSClass = "QoSClass", uint16(i.tos)
		}
		err = i.askSA(mad.Get, &record, fields, mads.Wait{Timeout: timeout}, done)
	}
	if err == nil {
		i.state = resolvingRoute
	}
	return err
}

func (i *id) setPath(record mad.PathRecord) {
	i.state, i.path, i.routed = routeResolved, ibcm.Path{PathRecord: record, GIDIndex: i.path.GIDIndex}, true
	i.report(abi.CMEventRouteResolved, nil)
}

// fillRoCE makes up what an SA would say.
func (i *id) fillRoCE(r *mad.PathRecord) {
	r.MTUSelector, r.RateSelector, r.PacketLifeSelector = mad.Exactly, mad.Exactly, mad.Exactly
	r.MTU, r.TrafficClass, r.PacketLife = i.MTU, i.tos, rocePacketLife
	if i.ackTimeout != nil && *i.ackTimeout != 0 {
		r.PacketLife = ib.Timeout(*i.ackTimeout-1) & ib.MaxTimeout
	}
	// The flow label spreads connections over a fabric's paths.
	r.FlowLabel = (uint32(i.local.Port())*31 + uint32(i.remote.Port())) & 0xfffff
}
