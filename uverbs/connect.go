package uverbs

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/duration"
)

// ConnectConfig tunes the path to a peer. Each end's applies to what that end sends.
type ConnectConfig struct {
	SL ib.SL
	// MTU is the smaller of the two ports' if zero. Both ends must agree.
	MTU  ib.MTU
	Rate ib.Rate // the port's full rate if zero

	// These are for packets that carry a GID. HopLimit is 64 if zero; on RoCE,
	// Linux gives an RC or UC QP its route's instead.
	HopLimit, TrafficClass uint8
	FlowLabel              uint32

	// The rest is for RC and XRC.

	// Timeout is the least wait for an acknowledgement, rounded up to 4.096 µs
	// times a power of two. It is 67 ms if zero, and endless if negative. It is not
	// libibverbs' exponent: like an RNRDelay, one under a microsecond is refused.
	//
	// An adapter may wait longer. A ConnectX-6 on RoCE was measured to spend twice
	// the timeout on each retry, and no less than 537 ms. With the defaults it
	// gives up after 3.8 s. To fail sooner, give the wait a context with a deadline.
	Timeout time.Duration
	// Retries is how often a request is sent again after a timeout, from new(0) to new(7); 7 if nil.
	// That ConnectX-6 adds early tries of its own, and takes zero for about four. So
	// do not count on a request being sent only once.
	Retries *int
	// RNRRetries is the same for a peer that has no receive posted; RetryForever if nil.
	RNRRetries *int
	// RNRDelay is how long the peer waits when this end has no receive posted; 0.64 ms if zero.
	RNRDelay time.Duration
}

const (
	defaultTimeout  ib.Timeout  = 14
	defaultRNRTimer ib.RNRTimer = 12
	maxReads                    = 16
)

// start takes a QP from RESET as far as it can go without a peer.
func (qp *QP) start() error {
	d, c := qp.dev, &qp.config
	port, err := d.portWithMTU(c.Port)
	if err != nil {
		return err
	}
	source, err := d.chooseGID(&port, c.GIDIndex)
	if err != nil && (port.NeedsGRH || c.GIDIndex != nil) {
		return err
	}
	index, key, err := d.choosePKey(&port, c.PKey)
	if err != nil {
		return err
	}
	local := Endpoint{LID: port.LID, GID: source.GID, QPN: qp.Number(), PSN: d.nextPSN(), MTU: port.ActiveMTU, PKey: key}
	local.NeedsGRH = port.NeedsGRH && port.LinkLayer == ib.InfiniBand
	if c.GIDIndex == nil && source.Type == ib.GIDRoCEv2 && source.GID.Addr().Is4() {
		second, err := d.routableIPv6(&port, source)
		if err != nil {
			return err
		}
		local.IPv6 = second.GID
	}
	attrs := QPAttrs{Port: port.Port, PKeyIndex: index, SendPSN: local.PSN, Access: RemoteWrite}
	last := QPInit
	switch qp.transport {
	case UD:
		local.QKey = cmp.Or(c.QKey, DefaultQKey)
		attrs.QKey, attrs.RNRRetries, last = local.QKey, *cmp.Or(c.RNRRetries, new(RetryForever)), QPReadyToSend
	case RC, XRCRecv:
		local.Reads = uint8(min(d.attrs.MaxResponderReads, maxReads))
		attrs.Access |= RemoteRead
		if d.attrs.Atomics != AtomicsNone { // or mlx5 refuses the move to RTR
			attrs.Access |= RemoteAtomic
		}
	}
	qp.mu.Lock()
	qp.local, qp.chosen = local, source
	qp.mu.Unlock()
	return qp.advance(attrs, QPInit, last)
}

// advance moves through the states from first to last, each with what it requires.
func (qp *QP) advance(attrs QPAttrs, first, last QPState) error {
	for attrs.State = first; attrs.State <= last; attrs.State++ {
		mask := SetState | transitions[[2]QPState{attrs.State - 1, attrs.State}].required&attrsOfType[qp.transport]
		if attrs.State == QPReadyToRecv && qp.transport != UD {
			mask |= SetPKeyIndex
		}
		if attrs.State == QPReadyToSend && qp.service.RNRRetries {
			mask |= SetRNRRetries
		}
		if err := qp.modify(attrs, mask); err != nil {
			return err
		}
	}
	return nil
}

// Connect joins an RC, UC or XRC QP to the peer whose [QP.Endpoint] is given. The peer
// must do the same. Until it has, RC retries what it is sent, and UC loses it.
func (qp *QP) Connect(peer Endpoint, config ConnectConfig) error {
	return qp.do("connect", func() error {
		switch state := QPState(qp.state.Load()); {
		case qp.transport == UD:
			return fmt.Errorf("%w: %v has no one peer; use Destination and SendTo", syscall.EINVAL, qp.Type())
		case qp.config.Manual:
			return fmt.Errorf("%w: the QP is Manual; use Modify", syscall.EINVAL)
		case state != QPInit:
			return fmt.Errorf("%w: it is in %v; Reset it to connect again", ErrNotReady, state)
		case peer.QKey != 0:
			return fmt.Errorf("%w: the peer's endpoint has a Q_Key, so it is of a UD QP, and this one is %v", syscall.EINVAL, qp.transport)
		}
		port, address, err := qp.pathTo(&peer, &config)
		if err != nil {
			return err
		}
		attrs, err := qp.connection(&port, &peer, &config)
		if err != nil {
			return err
		}
		attrs.Address = address
		if _, err := qp.checkAttrs(&attrs, setOnRTS&attrsOfType[qp.transport]); err != nil {
			return err // before the first move, so that the caller can try again
		}
		return qp.advance(attrs, QPReadyToRecv, QPReadyToSend)
	})
}

// Destination creates an address handle for the UD or SRD QP whose [QP.Endpoint] is
// given. The handle closes with the PD, or by its own Close.
func (qp *QP) Destination(peer Endpoint, config ConnectConfig) (to Destination, err error) {
	err = qp.do("find a destination", func() error {
		if qp.transport != UD || qp.config.Manual {
			return fmt.Errorf("%w: it takes a UD or SRD QP that is not Manual", syscall.EINVAL)
		}
		if peer.Reads != 0 {
			return fmt.Errorf("%w: the peer's endpoint serves reads, so it is of an RC QP, and this one is %v", syscall.EINVAL, qp.Type())
		}
		_, address, err := qp.pathTo(&peer, &config)
		if err != nil {
			return err
		}
		ah, err := qp.pd.CreateAH(address)
		if err == nil {
			to = Destination{AH: ah, QPN: peer.QPN, QKey: cmp.Or(peer.QKey, qp.Endpoint().QKey)}
		}
		return err
	})
	return to, err
}

// pathTo returns the QP's port as it is now, and the address of a peer from there.
func (qp *QP) pathTo(peer *Endpoint, c *ConnectConfig) (PortAttrs, Address, error) {
	qp.mu.Lock()
	number, chosen := qp.attrs.Port, qp.chosen
	qp.mu.Unlock()
	port, err := qp.dev.portWithMTU(number)
	if err = cmp.Or(err, port.whyInactive()); err != nil {
		return port, Address{}, err
	}
	switch {
	case peer.QPN == 0 && port.LinkLayer != ib.LinkUnspecified: // an EFA keeps no number for management
		return port, Address{}, fmt.Errorf("%w: the peer's endpoint has no QPN", syscall.EINVAL)
	case peer.NeedsGRH && peer.GID.IsZero():
		return port, Address{}, fmt.Errorf("%w: the peer's endpoint asks for a GRH, but has no GID", syscall.EINVAL)
	}
	a := Address{Port: number, SL: c.SL, Rate: c.Rate}
	if port.LinkLayer == ib.InfiniBand {
		a.LID = peer.LID
	}
	otherSubnet := peer.GID.Prefix() != chosen.GID.Prefix()
	global := port.NeedsGRH || peer.NeedsGRH || qp.config.GIDIndex != nil || otherSubnet
	if !global || peer.GID.IsZero() {
		return port, a, nil
	}
	source, to, err := qp.gidsFor(&port, chosen, peer)
	a.GID, a.GIDIndex, a.HopLimit, a.TrafficClass, a.FlowLabel = to, source.Index, c.HopLimit, c.TrafficClass, c.FlowLabel
	return port, a, err
}

// gidsFor returns the source and the destination of packets to a peer. They are
// the two endpoints' GIDs, unless one is IPv4 and the other IPv6. Then both ends
// of a connection take the second address of the endpoint that has IPv4.
func (qp *QP) gidsFor(port *PortAttrs, source GIDEntry, peer *Endpoint) (GIDEntry, ib.GID, error) {
	to, second := peer.GID, qp.Endpoint().IPv6
	switch {
	case source.canAddress(to):
	case isRoutableIPv6(source.GID) && !peer.IPv6.IsZero():
		to = peer.IPv6
	case isRoutableIPv6(to) && !second.IsZero():
		source.GID = second
	case qp.transport == UD && qp.config.GIDIndex == nil:
		// A datagram, unlike a connection, need not come from a GID of the endpoint.
		source, err := qp.dev.sourceFor(port, to, source.Type)
		return source, to, err
	}
	source, err := qp.dev.locateGID(port, source) // the entry may have moved since the endpoint was made
	return source, to, err
}

// connection returns all attributes of a connection but its address.
func (qp *QP) connection(port *PortAttrs, peer *Endpoint, c *ConnectConfig) (QPAttrs, error) {
	local := qp.Endpoint()
	a := QPAttrs{
		PeerQPN: peer.QPN, RecvPSN: peer.PSN, SendPSN: local.PSN,
		ResponderReads: int(local.Reads), InitiatorReads: min(max(int(peer.Reads), 1), qp.dev.attrs.MaxInitiatorReads),
		Timeout: defaultTimeout, Retries: *cmp.Or(c.Retries, new(7)), RNRRetries: *cmp.Or(c.RNRRetries, new(RetryForever)), RNRTimer: defaultRNRTimer,
	}
	if err := cmp.Or(duration.Check("Timeout", c.Timeout), duration.Check("RNRDelay", c.RNRDelay)); err != nil {
		return a, err
	}
	if c.Timeout < 0 {
		a.Timeout = 0
	} else if c.Timeout > 0 {
		a.Timeout = ib.TimeoutFor(c.Timeout)
	}
	if c.RNRDelay > 0 {
		a.RNRTimer = ib.RNRTimerFor(c.RNRDelay)
	}

	// The endpoints' MTUs are used, not the port's present one, so that both ends agree.
	theirs := cmp.Or(peer.MTU, local.MTU)
	a.MTU = cmp.Or(c.MTU, min(local.MTU, theirs))
	switch {
	case a.MTU.Bytes() == 0:
		return a, badMTU(a.MTU)
	case a.MTU > port.ActiveMTU:
		return a, fmt.Errorf("%w: path MTU %d is above the %d of port %d", syscall.EINVAL, a.MTU.Bytes(), port.ActiveMTU.Bytes(), port.Port)
	case a.MTU > theirs:
		return a, fmt.Errorf("%w: path MTU %d is above the %d of the peer's port", syscall.EINVAL, a.MTU.Bytes(), theirs.Bytes())
	}
	var err error
	a.PKeyIndex, err = qp.agreePKey(port, local.PKey, peer.PKey)
	return a, err
}

// agreePKey picks the partition by a rule that both ends apply alike: the one
// that they both named, else the default one if either did.
func (qp *QP) agreePKey(port *PortAttrs, ours, theirs ib.PKey) (int, error) {
	partition := ours.Partition()
	if theirs != 0 && theirs.Partition() != partition {
		partition = ib.DefaultPKey.Partition()
		mayYield := qp.config.PKey == 0 && theirs.Partition() == partition
		if ours.Partition() != partition && !mayYield {
			return 0, fmt.Errorf("%w: this end has P_Key %v and the peer %v; give both the same QPConfig.PKey", syscall.EINVAL, ours, theirs)
		}
	}
	index, _, err := qp.dev.choosePKey(port, partition)
	return index, err
}
