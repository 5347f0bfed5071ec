package cm

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// move takes a QP to a state. The kernel gives the attributes, but leaves a user's QP to the user.
func (i *id) move(qp *uverbs.QP, state uverbs.QPState, config *Config, reads reads) error {
	request, r := abi.CMInitQPAttr{ID: i.number, QPState: uint32(state)}, new(abi.QPAttr)
	if err := ask(i, abi.CMCmdInitQPAttr, &request, &request.Response, r); err != nil {
		return &staleError{fmt.Errorf("get the QP's attributes for %v: %w", state, err)}
	}
	attrs := uverbs.QPAttrs{
		State: state, Port: ib.Port(r.PortNum), PKeyIndex: int(r.PKeyIndex), Access: uverbs.Access(r.QPAccessFlags),
		Address: addressOf(&r.AHAttr, config), MTU: ib.MTU(r.PathMTU), PeerQPN: ib.QPN(r.DestQPNum),
		RecvPSN: ib.PSN(r.RQPSN) & ib.MaxPSN, SendPSN: ib.PSN(r.SQPSN) & ib.MaxPSN,
		InitiatorReads: int(reads.initiator), ResponderReads: int(reads.responder),
		Retries: *config.Retries, RNRRetries: *config.RNRRetries, RNRTimer: ib.RNRTimerFor(config.RNRDelay),
	}
	if qp.PD().Device().Attrs().Atomics == uverbs.AtomicsNone {
		attrs.Access &^= uverbs.RemoteAtomic // the kernel asks for it all the same, and mlx5 then refuses the move to RTR
	}
	if config.Timeout > 0 { // zero, on a QP, is no timeout
		attrs.Timeout = ib.TimeoutFor(config.Timeout)
	}
	const alternatePath = abi.QPAttrAltPath | abi.QPAttrPathMigState // which a peer may offer, and we do not use
	return qp.Modify(attrs, uverbs.QPMask(r.QPAttrMask&^alternatePath))
}

// staleError is the kernel's refusal of a step, as happens when the peer has withdrawn meanwhile.
type staleError struct{ error }

func (e *staleError) Unwrap() error { return e.error }

// ready takes a QP from RESET or INIT to RTS.
func (i *id) ready(qp *uverbs.QP, config *Config, reads reads) error {
	for state := uverbs.QPInit; state <= uverbs.QPReadyToSend; state++ {
		if err := i.move(qp, state, config, reads); err != nil {
			return err
		}
	}
	return nil
}

func addressOf(a *abi.AHAttr, config *Config) uverbs.Address {
	address := uverbs.Address{Port: ib.Port(a.PortNum), LID: ib.LID(a.DLID), SL: ib.SL(a.SL), PathBits: a.SrcPathBits, Rate: ib.Rate(a.StaticRate)}
	if config.SL != nil {
		address.SL = *config.SL
	}
	if g := &a.GRH; a.IsGlobal != 0 {
		address.GID, address.GIDIndex = g.DGID, int(g.SGIDIndex)
		address.HopLimit, address.TrafficClass, address.FlowLabel = g.HopLimit, g.TrafficClass, g.FlowLabel
	}
	return address
}

// reads is how many reads and atomics this end starts, and serves, at once.
type reads struct{ initiator, responder uint8 }

// within lowers both counts to what a QP's device can do.
func (r reads) within(qp *uverbs.QP) reads {
	attrs := qp.PD().Device().Attrs()
	return reads{uint8(min(int(r.initiator), attrs.MaxInitiatorReads)), uint8(min(int(r.responder), attrs.MaxResponderReads))}
}

// reads returns what the peer's message allows. The kernel has already turned it to this end's view.
func (e *event) reads() reads { return reads{e.Conn().InitiatorDepth, e.Conn().ResponderResources} }

func (e *event) ece() uverbs.ECE { return uverbs.ECE{Vendor: e.ECE.VendorID, Options: e.ECE.AttrMod} }

func eceOf(qp *uverbs.QP) abi.CMECE {
	ece := qp.ECE()
	return abi.CMECE{VendorID: ece.Vendor, AttrMod: ece.Options}
}

// parameters returns what a REQ or REP says of this end. The retry counts are for the peer's QP.
func parameters(qp *uverbs.QP, reads reads, data []byte) abi.CMConnParam {
	p := abi.CMConnParam{
		Valid: 1, InitiatorDepth: reads.initiator, ResponderResources: reads.responder,
		FlowControl: 1, RetryCount: maxRetries, RNRRetryCount: uverbs.RetryForever,
	}
	p.PrivateDataLen = uint8(copy(p.PrivateData[:], data))
	if qp != nil {
		p.QPNum = uint32(qp.Number())
		if qp.Capacity().Recvs == 0 {
			p.SRQ = 1
		}
	}
	return p
}

// holds refuses a PD of another device than the path's.
func (p *Path) holds(pd *uverbs.PD) error {
	if pd == nil {
		return invalid("the PD is nil")
	}
	if name := pd.Device().Name(); name != p.Device {
		return invalid("the peer is reached through %s, not %s", p.Device, name)
	}
	return nil
}

// suits refuses a QP that cannot use the path.
func (p *Path) suits(qp *uverbs.QP, t uverbs.QPType) error {
	if qp == nil || qp.Type() != t {
		return invalid("the call needs a QP of type %v", t)
	}
	if err := p.holds(qp.PD()); err != nil {
		return err
	}
	switch attrs, err := qp.Query(); {
	case err != nil:
		return err
	case t == uverbs.RC && attrs.State > uverbs.QPInit:
		return fmt.Errorf("%w: it is in %v; Reset it to connect again", uverbs.ErrNotReady, attrs.State)
	case t == uverbs.UD && (attrs.QKey != QKey || attrs.Port != p.Port):
		return invalid("the QP has Q_Key %#x on port %d; create it with QKey: cm.QKey and Port: %d", uint32(attrs.QKey), attrs.Port, p.Port)
	}
	return nil
}
