package transport

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// AETH syndromes (IBA vol. 1, 9.7.5.2). The top bits give the kind, and the
// low five a credit count, a timer or a reason.
const (
	syndromeKind = 0xe0

	positive = 0x00
	rnrNAK   = 0x20
	nak      = 0x60

	plainACK          = positive | 0x1f // says nothing of credits
	nakSequence       = nak
	nakInvalidRequest = nak | 1
	nakAccess         = nak | 2
	nakOperation      = nak | 3

	// endlessRNRRetries as the RNR retry count never runs out.
	endlessRNRRetries = 7

	atomicSize = 8
)

var refusals = map[uint8]Status{nakInvalidRequest: RemoteInvalidRequest, nakAccess: RemoteAccess, nakOperation: RemoteOperation}

// receiveResponse takes an ACK, a NAK, or the data of a read or atomic. Each
// also acknowledges everything before it.
func (q *QP) receiveResponse(p *wire.Packet) {
	if !q.Service.Reliable() || q.state != RTS || p.PSN.Sub(q.unacked) < 0 || p.PSN.Sub(q.sent) >= 0 {
		q.card.Drop(p, fabric.OutOfSequence)
		return
	}
	isAck := p.Opcode.Operation() == wire.Acknowledge
	before, upTo := q.unacked, p.PSN
	if isAck && p.Syndrome&syndromeKind == positive {
		upTo = upTo.Add(1)
	}
	reached := q.retire(upTo)
	if reached && !isAck {
		q.receiveData(p)
	}
	if q.state != RTS {
		return
	}
	if q.unacked != before {
		q.acknowledged += int64(q.unacked.Sub(before))
		q.progress()
	}

	switch {
	case !reached && refusals[p.Syndrome] == Success:
		q.card.Drop(p, fabric.OutOfSequence)
		q.recover(incident.MissingResponse, ImpliedNAKs)
	case !isAck || p.Syndrome&syndromeKind == positive:
	case p.Syndrome&syndromeKind == rnrNAK:
		q.waitForReceiver(ib.RNRTimer(p.Syndrome &^ syndromeKind))
	case p.Syndrome == nakSequence:
		q.recover(incident.SequenceNAK, SequenceNAKs)
	default:
		q.refused(p, reached)
	}
}

// refused handles a NAK that ends the connection. If an earlier response was
// lost it can no longer be had, and its request runs out of retries first.
func (q *QP) refused(p *wire.Packet, isHead bool) {
	q.report(incident.Incident{Cause: incident.PeerRefused, PSN: p.PSN, Got: uint64(p.Syndrome)})
	status, known := refusals[p.Syndrome]
	switch {
	case !isHead:
		q.recover(incident.MissingResponse, ImpliedNAKs)
	case known:
		q.failHead(status)
	default:
		q.failHead(BadResponse)
	}
}

// receiveData places a response that is the very next one expected.
func (q *QP) receiveData(p *wire.Packet) {
	r, mtu := q.head, uint64(q.attrs.MTU.Bytes())
	offset := uint64(p.PSN.Sub(r.first)) * mtu
	data, fits := p.Payload, r.Operation == Read
	if p.Opcode.Has(wire.AtomicAckETH) {
		data, fits = p.Resize(atomicSize), r.Operation == CompareSwap || r.Operation == FetchAdd
		binary.NativeEndian.PutUint64(data, p.Original)
	}
	switch want := min(mtu, r.Length-offset); {
	case !fits || uint64(len(data)) != want:
		q.report(incident.Incident{Cause: incident.BadResponse, PSN: p.PSN, Got: uint64(len(data)), Want: want})
		q.failHead(BadResponse)
		return
	case r.ResponseInline:
		r.Data = append(r.Data, data...)
	case !q.transfer(r.Segments, offset, LocalWrite, data, false):
		q.failHead(LocalProtection)
		return
	}
	q.unacked = q.unacked.Add(1)
	q.retire(q.unacked)
}

// progress follows any advance of the oldest unacknowledged PSN.
func (q *QP) progress() {
	if q.next.Sub(q.unacked) < 0 { // an ACK has overtaken a retry
		q.next = q.unacked
	}
	q.rnrRetries = q.attrs.RNRRetries
	q.renewRetries(q.attrs.Retries)
	q.recovering, q.waitingForReceiver = false, false
	q.restartTimer()
}

func (q *QP) restartTimer() {
	if q.attrs.Timeout != 0 && q.awaited.Sub(q.unacked) > 0 {
		q.fabric.Clock.Timeout(&q.timer, q.scatter(q.ackWait()))
	} else {
		q.fabric.Clock.Cancel(&q.timer)
	}
}

// goBack has everything that is unacknowledged sent again.
func (q *QP) goBack() {
	q.cursor, q.next, q.awaited = q.head, q.unacked, q.unacked
	q.attempts++
	q.fabric.Clock.Cancel(&q.timer)
}

// recover retries once for a loss, however many packets bear witness to it.
func (q *QP) recover(cause incident.Cause, counter Counter) {
	if !q.recovering && !q.waitingForReceiver {
		q.retry(cause, counter)
	}
}

func (q *QP) retry(cause incident.Cause, counter Counter) {
	q.card.Count(counter)
	q.report(incident.Incident{Cause: cause, PSN: q.unacked})
	if q.retries == 0 {
		q.report(incident.Incident{Cause: incident.RetriesExceeded, PSN: q.unacked, Got: uint64(q.attrs.Retries)})
		q.failHead(RetryExceeded)
		return
	}
	q.retries--
	q.recovering = true
	q.goBack()
}

func (q *QP) waitForReceiver(wait ib.RNRTimer) {
	if q.waitingForReceiver {
		return
	}
	q.card.Count(RNRNAKs)
	q.rnrNAKs++
	q.report(incident.Incident{Cause: incident.RNRNAK, PSN: q.unacked})
	if q.rnrRetries == 0 {
		q.report(incident.Incident{Cause: incident.RNRRetriesExceeded, PSN: q.unacked, Got: uint64(q.attrs.RNRRetries)})
		q.failHead(RNRRetryExceeded)
		return
	}
	if q.rnrRetries != endlessRNRRetries {
		q.rnrRetries--
	}
	q.renewRetries(q.attrs.Retries) // the peer is there
	q.waitingForReceiver = true
	q.goBack()
	q.fabric.Clock.Timeout(&q.timer, wait.Duration())
}

func (q *QP) expire() {
	if q.waitingForReceiver {
		q.waitingForReceiver, q.recovering = false, false
	} else {
		q.timedOut()
	}
	q.Wake()
}
