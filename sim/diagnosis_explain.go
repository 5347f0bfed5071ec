package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// explanation is the second half of a finding: why.
type explanation struct {
	cause     Cause
	port      *fabric.Port
	key       uint32
	got, want uint64
	text      string
}

// drop is a dropped packet, with what it was measured against at the time. Most
// are made good by a retry, so none is put into words until it is needed.
type drop struct {
	header
	cause     Cause
	reason    fabric.Reason
	port      *fabric.Port
	got, want uint64

	// Of its destination queue pair, if it got that far.
	state   transport.State
	service transport.Service
	srq     uint32
	pause   ib.RNRTimer
}

func (w *witness) describe(d fabric.Drop) drop {
	p := d.Packet
	r := drop{cause: causeOfDrop(d.Reason), reason: d.Reason, port: d.Port}
	r.copy(p)
	var attrs transport.Attributes
	q := qpAt(d.Port, p.DestQP)
	if q != nil {
		attrs, r.state, r.service = q.Attributes(), q.State(), q.Service
		r.pause = attrs.RNRTimer
		if srq := q.SRQ(); srq != nil {
			r.srq = srq.Number
		}
	}
	switch d.Reason {
	case fabric.MappedToVL15, fabric.VLNotOperational, fabric.NoWeight, fabric.HeadOfQueueExpired:
		r.got = uint64(p.VL)
	case fabric.ExceedsMTU:
		r.got, r.want = uint64(len(p.Payload)), uint64(d.Port.MTU.Bytes())
	case fabric.FrameTooLong:
		r.got, r.want = uint64(p.Size()), uint64(d.Port.FrameLimit)
	case fabric.BadQKey:
		r.got, r.want = uint64(p.QKey), uint64(attrs.QKey)
	case fabric.OutOfSequence:
		r.got, r.want = uint64(p.PSN), uint64(attrs.RecvPSN)
	case fabric.BadPKey:
		if r.got = uint64(p.PKey); q != nil {
			r.want = uint64(d.Port.PKeys[attrs.PKeyIndex])
		}
	}
	return r
}

// blameSetUp reports whether a packet that was out of sequence shows that the
// two ends of q's connection do not match, and says how.
func (d *drop) blameSetUp(q *hca.QP, p transport.Progress) bool {
	switch {
	case !d.Opcode.Has(wire.Response):
		return ib.PSN(d.want).Sub(p.Unacked) < 0 // it waits for what it will never be sent
	case qpAt(d.port, d.DestQP) != q:
		d.cause, d.got, d.want = CauseNoSuchQP, 0, 0
		return true
	}
	// It takes every request for a duplicate, and acknowledges what was never sent.
	d.got, d.want = uint64(p.Unacked), uint64(d.PSN.Add(1))
	return d.PSN.Sub(p.Sent) >= 0
}

func (w *witness) explainDrop(d *drop) explanation {
	e := explanation{cause: d.cause, port: d.port, got: d.got, want: d.want}
	what, to := "its packet", fmt.Sprintf("LID %d", d.DLID)
	if d.Opcode.Has(wire.Response) {
		what = "the peer's response"
	}
	switch {
	case d.Framing != wire.InfiniBand:
		to = d.DGID.Addr().String()
	case d.DLID == ib.PermissiveLID:
		to = "a directed route"
	}
	why := d.why()
	if d.reason == fabric.PortNotActive && w.unmanaged() {
		e.cause, why = CauseNoSubnetManager, why+", and there is no subnet manager"
	}
	if e.cause == CauseNoRoute && d.Framing == wire.InfiniBand {
		why += w.whyUnreachable(d.DLID)
	}
	e.text = fmt.Sprintf("%v dropped %s for %s: %s", w.fabric.graphPort(d.port), what, to, why)
	return e
}

// whyUnreachable tells a LID whose port is out of action from one that is mistaken.
func (w *witness) whyUnreachable(lid ib.LID) string {
	for _, h := range w.fabric.hosts {
		for _, p := range h.adapter.Ports {
			// A node that was killed or removed has forgotten its LIDs.
			switch owns := p.Owns(lid); {
			case (owns || p.LID == 0 && p.FormerLID == lid) && p.Node.Health.Condition != fabric.Working:
				return fmt.Sprintf(", since the adapter of %s failed, was removed or has no power", h.name)
			case owns && p.State == ib.PortDown:
				return fmt.Sprintf(", since the link of %v is down", w.fabric.graphPort(p.Port))
			}
		}
	}
	return ""
}

var stateNames = map[transport.State]string{transport.Reset: "RESET", transport.Init: "INIT", transport.Error: "the error state"}

func (d *drop) why() string {
	qp := fmt.Sprintf("QP 0x%06x", uint32(d.DestQP))
	switch d.reason {
	case fabric.MappedToVL15:
		return fmt.Sprintf("its SL-to-VL table maps SL %d to VL15", d.SL)
	case fabric.VLNotOperational:
		return fmt.Sprintf("its SL-to-VL table maps SL %d to VL%d, which is not operational", d.SL, d.got)
	case fabric.NoWeight:
		return fmt.Sprintf("SL %d maps to VL%d, which has no weight in its arbitration tables", d.SL, d.got)
	case fabric.HeadOfQueueExpired:
		return fmt.Sprintf("VL%d got no credit or no turn within the head-of-queue lifetime", d.got)
	case fabric.ExceedsMTU:
		return fmt.Sprintf("its payload is %d bytes and the port's MTU is %d", d.got, d.want)
	case fabric.FrameTooLong:
		return fmt.Sprintf("the frame is %d bytes and the port's limit is %d", d.got, d.want)
	case fabric.NoSuchQP:
		return "there is no " + qp
	case fabric.WrongTransport:
		return fmt.Sprintf("the packet is %v and %s is %v", transport.Service(d.Opcode.Transport()), qp, d.service)
	case fabric.WrongQPState:
		return fmt.Sprintf("%s is in %s", qp, stateNames[d.state])
	case fabric.NoReceive:
		return qp + d.lacksReceive()
	case fabric.BadQKey:
		if d.want != 0 {
			return fmt.Sprintf("its Q_Key is 0x%08x and that of %s is 0x%08x", d.got, qp, d.want)
		}
		return fmt.Sprintf("its Q_Key 0x%08x does not match", d.got)
	case fabric.BadPKey:
		return whyNoPartition(ib.PKey(d.got), ib.PKey(d.want), qp)
	case fabric.OutOfSequence:
		switch {
		case d.cause == CauseNoSuchQP:
			return "the peer is connected to that port's " + qp + ", and not to this one"
		case d.Opcode.Transport() == wire.RC:
			return fmt.Sprintf("this end sends from PSN %d and the peer expects %d", d.got, d.want)
		}
	}
	return d.reason.String()
}

func (d *drop) lacksReceive() string {
	if d.srq != 0 {
		return fmt.Sprintf(" has no receive posted in its SRQ %#06x", d.srq)
	}
	return " has no receive posted"
}

func whyNoPartition(sent, own ib.PKey, qp string) string {
	switch {
	case own == 0:
		return fmt.Sprintf("its P_Key is %v, and %s is not in that partition", sent, qp)
	case sent == own:
		return fmt.Sprintf("both ends are limited members of the partition, with P_Key %v", sent)
	}
	return fmt.Sprintf("its P_Key is %v and that of %s is %v", sent, qp, own)
}

func (w *witness) explainRNR(d *drop, q *hca.QP) explanation {
	if d.port == nil {
		return explanation{}
	}
	naks := q.Progress().RNRNAKs
	return explanation{cause: CauseNoReceive, port: d.port, got: uint64(naks), text: fmt.Sprintf(
		"QP 0x%06x at %v%s (waiting on RNR for %v at a time; NAKs so far: %d)",
		uint32(d.DestQP), w.fabric.graphPort(d.port), d.lacksReceive(), d.pause.Duration(), naks)}
}

func explainFailedDevice(q *hca.QP) explanation {
	if p := q.Port().Port; p.Node.Health.Condition != fabric.Working {
		return explanation{cause: CauseDeviceFailed, port: p, text: "the adapter failed or was removed"}
	}
	return explanation{}
}

func (w *witness) explainTimeout(q *hca.QP) explanation {
	a := q.Attributes()
	text := fmt.Sprintf("no packet was dropped, but they came late or out of order for a timeout of %v and %d retries", a.Timeout.Duration(), a.Retries)
	if slices.ContainsFunc(w.fabric.faults.packets, (*packetFault).hasDelayed) {
		text += "; an injected fault is delaying packets"
	}
	return explanation{cause: CauseTimeout, text: text}
}

func (w *witness) explainHoldUp(h *fabric.HoldUp, sl ib.SL, what string) explanation {
	e := explanation{cause: CauseNoCredit, port: h.Port, got: uint64(h.VL)}
	e.text = fmt.Sprintf("%v holds %s: SL %d maps to VL%d, which has no ", w.fabric.graphPort(h.Port), what, sl, h.VL)
	switch h.Root {
	case h.Lane:
		e.cause, e.text = CauseNoWeight, e.text+"weight in its arbitration tables"
	case fabric.Lane{}:
		e.text += "credit because of a credit loop"
	default:
		e.text += fmt.Sprintf("credit because VL%d has no weight in the arbitration tables of %v", h.Root.VL, w.fabric.graphPort(h.Root.Port))
	}
	return e
}

// explainIncident says what q's adapter found wrong with a request, q's own or its peer's.
func (w *witness) explainIncident(h *Host, q *hca.QP, i incident.Incident) explanation {
	e := explanation{cause: causeOfIncident[i.Cause], port: q.Port().Port, got: i.Got, want: i.Want}
	switch i.Cause {
	case incident.ReceiveTooShort:
		e.text = fmt.Sprintf("the receive has room for %d bytes and needs at least %d", i.Want, i.Got)
		if q.Service == transport.UD {
			e.text = fmt.Sprintf("the receive has room for %d bytes and needs %d, since every datagram is placed after %d bytes for its header", i.Want, i.Got, uverbs.GRHSize)
		}
	case incident.OtherPathMTU:
		e.text = fmt.Sprintf("a packet has %d bytes and the path MTU at this end is %d; both ends must use one", i.Got, i.Want)
	case incident.BadResponse:
		e.text = fmt.Sprintf("a response has %d bytes where %d were due; both ends must use one path MTU", i.Got, i.Want)
	case incident.MessageTooLong:
		e.text = fmt.Sprintf("the message has %d bytes and the limit is %d", i.Got, i.Want)
	case incident.OperationDisabled:
		e.text = fmt.Sprintf("the QP's access flags do not allow %s", nameRights(transport.Access(i.Want)))
	case incident.MisalignedAtomic:
		e.text = fmt.Sprintf("an atomic's address, %#x, is not a multiple of 8", i.Address)
	case incident.TooManyReads:
		e.text = fmt.Sprintf("%d reads and atomics are outstanding and the QP serves %d at once", i.Got, i.Want)
	case incident.MalformedWQE:
		e.text = "a WQE" + wrongField(i)
	case incident.BadOpcodeSequence, incident.BadPayloadLength:
		e.text = i.Cause.String()
	default:
		e.key, e.got, e.want, e.text = i.Key, 0, 0, whyNoAccess(h.adapter.Key(i.Key), i)
		if i.Cause == incident.OutOfRange || i.Cause == incident.UnknownKey {
			e.text += w.whoseAddress(h, i)
		}
	}
	if i.Responder {
		e.text = fmt.Sprintf("at QP 0x%06x of %s, %s", uint32(q.Number), h.name, e.text)
	}
	return e
}

// whoseAddress names the two usual ways to miss a region by far.
func (w *witness) whoseAddress(h *Host, i incident.Incident) string {
	own := h.adapter.Key(i.Key)
	if own != nil && i.Address < own.Start && i.Address < own.Length {
		return "; an address counts from that of the region, and not from 0"
	}
	for _, other := range w.fabric.hosts {
		if k := other.adapter.Key(i.Key); k != nil && k.Value() == i.Key && i.Address-k.Start < k.Length && (own == nil || i.Address-own.Start > own.Length) {
			return fmt.Sprintf("; that key and address are of a region on %s, and not on %s", other.name, h.name)
		}
	}
	return ""
}

func wrongField(i incident.Incident) string {
	if i.Want == 0 || i.Field == "size" || i.Field == "inline segment" { // Want is then a bound
		return fmt.Sprintf(" has a wrong %s, %#x", i.Field, i.Got)
	}
	return fmt.Sprintf(" has %s %#x where %#x is due", i.Field, i.Got, i.Want)
}

// whyNoAccess says how a key is wrong. k is what its index names, or nil.
func whyNoAccess(k *hca.Key, i incident.Incident) string {
	need, key := transport.Access(i.Want), fmt.Sprintf("lkey %#x", i.Key)
	if i.Responder && need != transport.LocalWrite {
		key = fmt.Sprintf("rkey %#x", i.Key)
	}
	switch {
	case i.Field == "window":
		return fmt.Sprintf("window %#x cannot be bound or invalidated: %v", i.Key, i.Cause)
	case i.Field != "":
		return fmt.Sprintf("the %s is no longer mapped", i.Field)
	case i.Cause == incident.UnknownKey:
		return key + " is of no region or window"
	case i.Cause == incident.StaleKey && k == nil:
		return key + " was deregistered"
	case i.Cause == incident.StaleKey && k.Value() != i.Key:
		return fmt.Sprintf("%s is out of date or mistaken: the region or window at its index has %#x", key, k.Value())
	case i.Cause == incident.OtherPD:
		return key + " belongs to another PD"
	case i.Cause == incident.MissingRight && need&^k.Access != 0:
		return fmt.Sprintf("%s lacks the access right %s", key, nameRights(need&^k.Access))
	case i.Cause == incident.OutOfRange && k.Length > 0:
		return fmt.Sprintf("%d bytes at offset %d are out of range of %s, which covers %d", i.Length, int64(i.Address-k.Start), key, k.Length)
	}
	return fmt.Sprintf("%s is refused: %v", key, i.Cause)
}

func nameRights(rights transport.Access) string {
	var names []string
	for bit, name := range []string{"LocalWrite", "RemoteWrite", "RemoteRead", "RemoteAtomic", "BindWindows"} {
		if rights>>bit&1 != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

var opsByOperation = map[transport.Operation][3]uverbs.Op{
	transport.Send:        {uverbs.OpSend, transport.Immediate: uverbs.OpSendImm, transport.Invalidate: uverbs.OpSendInv},
	transport.Write:       {uverbs.OpWrite, transport.Immediate: uverbs.OpWriteImm},
	transport.Read:        {uverbs.OpRead},
	transport.CompareSwap: {uverbs.OpCompareSwap},
	transport.FetchAdd:    {uverbs.OpFetchAdd},
}

// opOf is zero for a request that sends nothing, or has no valid opcode.
func opOf(work hca.Work) uverbs.Op {
	if work.Receive {
		return uverbs.OpRecv
	}
	return opsByOperation[work.Operation][work.Extra]
}

func nameQP(service transport.Service, number ib.QPN) string {
	return fmt.Sprintf("%v QP 0x%06x", service, uint32(number))
}

func nameWork(q *hca.QP, work hca.Work) string {
	if work.Length == 0 {
		return fmt.Sprintf("%v on %s", opOf(work), nameQP(q.Service, q.Number))
	}
	return fmt.Sprintf("%v of %d bytes on %s", opOf(work), work.Length, nameQP(q.Service, q.Number))
}
