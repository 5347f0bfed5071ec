package rdmacm

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// headerSize is the room that the addresses take at the start of a request's private data (IBA annex A11).
const headerSize = 36

func (i *id) header() []byte {
	h := make([]byte, headerSize)
	from, to := i.local.Addr().AsSlice(), i.remote.Addr().AsSlice()
	h[1] = 6 << 4
	if len(from) == 4 {
		h[1] = 4 << 4
	}
	binary.BigEndian.PutUint16(h[2:], i.local.Port())
	copy(h[20-len(from):], from)
	copy(h[36-len(to):], to)
	return h
}

func parseHeader(h []byte) (from netip.AddrPort, to netip.Addr, ok bool) {
	size := 16
	if h[1]>>4 == 4 {
		size = 4
	}
	source, _ := netip.AddrFromSlice(h[20-size : 20])
	to, _ = netip.AddrFromSlice(h[36-size : 36])
	return netip.AddrPortFrom(source, binary.BigEndian.Uint16(h[2:])), to, h[0] == 0 && (size == 4 || h[1]>>4 == 6)
}

func (i *id) qkey() ib.QKey {
	if i.space == abi.CMPortSpaceIPoIB {
		return 0x0b1b
	}
	return 0x01234567
}

func (i *id) parameters(p *abi.CMConnParam, ece abi.CMECE) ibcm.Parameters {
	return ibcm.Parameters{
		QPN: ib.QPN(p.QPNum) & ib.MulticastQPN, PSN: i.psn, QKey: i.qkey(),
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: min(p.RetryCount, 7), RNRRetryCount: min(p.RNRRetryCount, 7), FlowControl: p.FlowControl != 0, SRQ: p.SRQ != 0,
		VendorID: ece.VendorID, Modifier: ece.AttrMod, Data: p.PrivateData[:p.PrivateDataLen],
	}
}

func (i *id) connect(request *abi.CMConnect) (err error) {
	if i.state != routeResolved || request.ConnParam.Valid == 0 {
		return syscall.EINVAL
	}
	ours := i.parameters(&request.ConnParam, request.ECE)
	ours.Data = append(i.header(), ours.Data...)
	if i.datagram {
		i.conn, err = i.cm.Lookup(i.path, i.serviceID(), ours.Data, i.handle)
	} else {
		i.conn, err = i.cm.Connect(i.path, i.serviceID(), ours, i.handle)
	}
	if err == nil {
		i.state, i.qpn = connecting, ours.QPN
	}
	return err
}

// requested looks for the listener of a request that came to a port, and gives it a new id.
func (s *Stack) requested(at port, c *ibcm.Conn, request ibcm.Parameters) ibcm.Verdict {
	key := portNumber{uint16(c.ServiceID >> 16), uint16(c.ServiceID)}
	from, to, valid := parseHeader(request.Data)
	verdict := ibcm.NotMine
	for _, l := range s.bound[key] {
		if l.state != listening || key.serviceID() != c.ServiceID || l.link != nil && l.Node != at.Node {
			continue
		}
		verdict = ibcm.Refused
		switch ours := l.local.Addr(); {
		case !valid || l.datagram != c.Lookup || !isAny(to) && !at.owns(to):
		case l.servesOneFamily() && ours.Is4() != to.Is4() || !isAny(ours) && ours.WithZone("") != to:
		case l.backlog == 0:
			return ibcm.Busy
		default:
			l.backlog--
			i := l.file.newID(l.space, l.datagram)
			i.state, i.port, i.conn, c.Handler = connecting, at, c, i.handle
			i.local, i.remote, i.path, i.routed = netip.AddrPortFrom(to, key.number), from, c.Path, !c.Lookup
			if c.Lookup {
				source, _ := at.start(to) // the port owns the address
				i.path.SGID = source.SGID
			}
			request.Data = request.Data[headerSize:]
			e := i.describe(abi.CMEventConnectRequest, &request)
			e.request = i
			l.queue(e)
			return ibcm.Taken
		}
	}
	return verdict
}

// describe returns an event with what the peer said.
func (i *id) describe(kind uint32, p *ibcm.Parameters) *event {
	e := &event{CMEventResp: abi.CMEventResp{Event: kind, ECE: abi.CMECE{VendorID: p.VendorID, AttrMod: p.Modifier}}}
	if i.datagram {
		ud := e.UD()
		ud.QPNum, ud.QKey, ud.PrivateDataLen = uint32(p.QPN), uint32(p.QKey), uint8(copy(ud.PrivateData[:], p.Data))
		return e
	}
	conn := e.Conn()
	*conn = abi.CMConnParam{
		QPNum: uint32(p.QPN), ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: p.RetryCount, RNRRetryCount: p.RNRRetryCount, FlowControl: flag(p.FlowControl), SRQ: flag(p.SRQ),
	}
	conn.PrivateDataLen = uint8(copy(conn.PrivateData[:], p.Data))
	return e
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

var eventNumbers = [...]uint32{
	ibcm.Replied: abi.CMEventConnectResponse, ibcm.Established: abi.CMEventEstablished, ibcm.Rejected: abi.CMEventRejected,
	ibcm.Unanswered: abi.CMEventUnreachable, ibcm.Disconnected: abi.CMEventDisconnected, ibcm.DisconnectUnanswered: abi.CMEventDisconnected,
	ibcm.TimeWaitEnded: abi.CMEventTimewaitExit, ibcm.LookedUp: abi.CMEventEstablished,
}

func (i *id) handle(news ibcm.Event) {
	if (i.state == disconnected) != (news.Kind == ibcm.TimeWaitEnded) {
		return
	}
	e := i.describe(eventNumbers[news.Kind], &news.Parameters)
	switch e.Status = uint32(news.Status); {
	case news.Kind == ibcm.Unanswered || news.Kind == ibcm.DisconnectUnanswered:
		e.Status = status(syscall.ETIMEDOUT)
	case news.Kind != ibcm.LookedUp:
	case news.Status != 0:
		e.Event = abi.CMEventUnreachable
	case news.QKey != i.qkey():
		e.Event, e.Status = abi.CMEventAddrError, status(syscall.EINVAL)
	default:
		e.UD().AHAttr = i.conn.AHAttr()
	}
	if e.Event == abi.CMEventDisconnected {
		i.state = disconnected
	}
	i.queue(e)
}

// accept sends the passive side's reply or, with no parameters, the active side's RTU.
func (i *id) accept(request *abi.CMAccept) (err error) {
	if i.state != connecting {
		return syscall.EINVAL
	}
	if request.ConnParam.Valid != 0 || i.datagram {
		err = i.conn.Accept(i.parameters(&request.ConnParam, request.ECE))
	} else {
		err = i.conn.Confirm()
	}
	if err != nil {
		_ = i.conn.Reject(mad.RejectConsumer, nil) // if there is still anything to reject
	} else if request.ConnParam.Valid != 0 {
		i.uid, i.qpn = request.UID, ib.QPN(request.ConnParam.QPNum)&ib.MulticastQPN
	}
	return err
}

func (i *id) reject(request *abi.CMReject) error {
	const vendorOption = 35
	reason := mad.RejectReason(request.Reason)
	if reason == 0 {
		reason = mad.RejectConsumer
	}
	if i.conn == nil || !slices.Contains([]mad.RejectReason{mad.RejectConsumer, vendorOption}, reason) {
		return syscall.EINVAL
	}
	return i.conn.Reject(reason, request.PrivateData[:request.PrivateDataLen])
}

func (i *id) qpAttrs(target uint32) (a abi.QPAttr, err error) {
	switch {
	case target > abi.QPStateErr:
		return a, syscall.EINVAL
	case i.conn != nil && !i.datagram:
		a, err = i.conn.QPAttrs(target)
	default:
		a = abi.QPAttr{QPState: target, PortNum: uint8(i.Number), QPAttrMask: abi.QPAttrState | abi.QPAttrPKeyIndex | abi.QPAttrPort | abi.QPAttrAccessFlags}
		if i.datagram {
			a.QKey, a.QPAttrMask = uint32(i.qkey()), a.QPAttrMask&^abi.QPAttrAccessFlags|abi.QPAttrQKey
		}
		a.PKeyIndex, err = ibcm.PKeyIndex(i.Port, i.path.PKey)
	}
	if target == abi.QPStateRTR {
		a.RQPSN = uint32(i.psn)
	}
	if a.QPAttrMask&abi.QPAttrTimeout != 0 && i.ackTimeout != nil {
		a.Timeout = *i.ackTimeout
	}
	return a, err
}
