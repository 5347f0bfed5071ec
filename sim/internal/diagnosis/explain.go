package diagnosis

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/topo"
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
	cycle     *[]*fabric.Port // of a PFC deadlock; a pointer keeps explanations comparable
}

func (e explanation) found() bool { return e.cause != "" }

// finding joins what happened to why. q may be nil.
func (r *Recorder) finding(a *Adapter, q inspect.QP, what string, why explanation) Finding {
	f := r.because(why)
	f.Sentence = a.Name + ": " + what + ": " + why.text
	if q != nil {
		f.QPN, f.CreatedAt = q.Info().Number, misuse.ProgramLine(q.Info().Origin)
	}
	return f
}

// because returns the fields that an explanation gives a finding.
func (r *Recorder) because(why explanation) Finding {
	f := Finding{Key: why.key, Got: why.got, Want: why.want}
	if why.port != nil {
		f.Port = r.GraphPort(why.port)
	}
	if why.cycle != nil {
		f.Cycle = new([]*topo.Port)
		for _, p := range *why.cycle {
			*f.Cycle = append(*f.Cycle, r.GraphPort(p))
		}
	}
	return f
}

func (r *Recorder) explainDrop(d *drop) explanation {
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
	if d.reason == fabric.PortNotActive && r.unmanaged() {
		e.cause, why = NoSubnetManager, why+", and there is no subnet manager"
	}
	if e.cause == NoRoute && d.Framing == wire.InfiniBand {
		why += r.whyUnreachable(d)
	}
	if d.congested != nil {
		e = r.explainCongestedDrop(d.congested)
		why = e.text
	}
	if d.reason == fabric.NoSuchQP {
		why += r.whoseQP(d)
	}
	e.text = fmt.Sprintf("%v dropped %s for %s: %s", r.GraphPort(d.port), what, to, why)
	return e
}

// whyUnreachable tells a LID whose port is out of action from one that is mistaken.
func (r *Recorder) whyUnreachable(d *drop) string {
	subnet := d.port.Subnet
	if !d.port.IsEndPort() {
		subnet = d.port.Node.Port(0).Subnet
	}
	for _, a := range r.Adapters {
		for p := range a.Node().AllPorts {
			// A node that was killed or removed has forgotten its LIDs.
			switch owns := p.Owns(d.DLID); {
			case p.Subnet != subnet: // each subnet has its own LIDs
			case (owns || p.LID == 0 && p.FormerLID == d.DLID) && p.Node.Health.Condition != fabric.Working:
				return fmt.Sprintf(", since the adapter of %s failed, was removed or has no power", a.Name)
			case owns && p.State == ib.PortDown:
				return fmt.Sprintf(", since the link of %v is down", r.GraphPort(p))
			}
		}
	}
	return ""
}

// whoseQP finds the adapter that a QP number was taken from by mistake.
func (r *Recorder) whoseQP(d *drop) string {
	for _, a := range r.Adapters {
		if a.Node() != d.port.Node && a.QP(d.DestQP) != nil {
			return "; that is the number of a QP on " + a.Name
		}
	}
	return ""
}

var stateNames = map[transport.State]string{transport.Reset: "RESET", transport.Init: "INIT", transport.Error: "the error state"}

func (d *drop) why() string {
	qp := fmt.Sprintf("QP 0x%06x", uint32(wire.Number(d.DestQP)))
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
		case d.cause == NoSuchQP:
			return "the peer is connected to that port's " + qp + ", and not to this one"
		case d.Opcode.Reliable():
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

func (r *Recorder) explainRNR(d *drop, q inspect.QP) explanation {
	if d.port == nil {
		return explanation{}
	}
	naks := q.Progress().RNRNAKs
	return explanation{cause: NoReceive, port: d.port, got: uint64(naks), text: fmt.Sprintf(
		"QP 0x%06x at %v%s (waiting on RNR for %v at a time; NAKs so far: %d)",
		uint32(wire.Number(d.DestQP)), r.GraphPort(d.port), d.lacksReceive(), d.pause.Duration(), naks)}
}

func explainFailedDevice(q inspect.QP) explanation {
	if p := q.Info().Port; p.Node.Health.Condition != fabric.Working {
		return explanation{cause: DeviceFailed, port: p, text: "the adapter failed or was removed"}
	}
	return explanation{}
}

func explainNoDoorbell() explanation {
	return explanation{cause: NoDoorbell, text: "no doorbell was rung for it; after a post with More, post without it or call Ring"}
}

func explainUnmanaged(p *fabric.Port) explanation {
	return explanation{cause: NoSubnetManager, port: p, text: "there is no subnet manager"}
}

func explainStrayResponse() explanation {
	return explanation{cause: InvalidRequest, text: "it got a response to a request that it did not make"}
}

func explainFailedCQ(i incident.Incident) explanation {
	if i.Cause != incident.CQOverrun {
		return explanation{want: i.Want, text: i.Cause.String()}
	}
	if i.Suspected {
		return explanation{want: i.Want, text: fmt.Sprintf("it got more than its ring of %d entries holds, with no sign that the program had polled", i.Want)}
	}
	return explanation{want: i.Want, text: fmt.Sprintf("it overran its ring of %d entries, since the program did not poll in time", i.Want)}
}

func (r *Recorder) explainTimeout(q inspect.QP) explanation {
	a := q.Attributes()
	text := fmt.Sprintf("no packet was dropped, but they came late or out of order for a timeout of %v and %d retries", a.Timeout.Duration(), a.Retries)
	if r.Delaying() {
		text += "; an injected fault is delaying packets"
	}
	return explanation{cause: Timeout, text: text}
}

func (r *Recorder) explainHoldUp(h *fabric.HoldUp, sl ib.SL, what string) explanation {
	e := explanation{cause: NoCredit, port: h.Port, got: uint64(h.VL)}
	e.text = fmt.Sprintf("%v holds %s: SL %d maps to VL%d, which has no ", r.GraphPort(h.Port), what, sl, h.VL)
	switch h.Root {
	case h.Lane:
		e.cause, e.text = NoWeight, e.text+"weight in its arbitration tables"
	case fabric.Lane{}:
		e.text += "credit because of a credit loop"
	default:
		e.text += fmt.Sprintf("credit because VL%d has no weight in the arbitration tables of %v", h.Root.VL, r.GraphPort(h.Root.Port))
	}
	return e
}

// explainIncident says what q's adapter found wrong with a request, q's own or its peer's.
func (r *Recorder) explainIncident(a *Adapter, q inspect.QP, i incident.Incident) explanation {
	e := explanation{cause: causeOfIncident[i.Cause], port: q.Info().Port, got: i.Got, want: i.Want}
	switch i.Cause {
	case incident.ReceiveTooShort:
		e.text = fmt.Sprintf("the receive has room for %d bytes and needs at least %d", i.Want, i.Got)
		if q.Info().Service == transport.UD {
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
		if transport.Access(i.Want) != transport.RemoteWrite { // mlx5_ib clears these flags, so the card cannot tell which
			e.text += ", or its ResponderReads (max_dest_rd_atomic) is 0"
		}
	case incident.MisalignedAtomic:
		e.text = fmt.Sprintf("an atomic's address, %#x, is not a multiple of 8", i.Address)
	case incident.TooManyReads:
		e.text = fmt.Sprintf("%d reads and atomics are outstanding and the QP serves %d at once", i.Got, i.Want)
	case incident.MalformedWQE:
		e.text = "a WQE" + wrongField(i)
	case incident.BadOpcodeSequence, incident.BadPayloadLength, incident.ForeignSRQ,
		incident.UnknownAH, incident.AHClosed, incident.UnknownPeer, incident.UnsolicitedMismatch:
		e.text = i.Cause.String()
	default:
		e.key, e.got, e.want, e.text = i.Key, 0, 0, whyNoAccess(a, i)+r.whoseRegion(a, q, i)
	}
	if i.Responder {
		e.text = fmt.Sprintf("at QP 0x%06x of %s, %s", uint32(q.Info().Number), a.Name, e.text)
	}
	return e
}

func wrongField(i incident.Incident) string {
	if i.Want == 0 || i.Field == "size" || i.Field == "inline segment" { // Want is then a bound
		return fmt.Sprintf(" has a wrong %s, %#x", i.Field, i.Got)
	}
	return fmt.Sprintf(" has %s %#x where %#x is due", i.Field, i.Got, i.Want)
}
