package logline

import "regexp"

// Event is a failure that is no completion, or one whose status cannot be known.
type Event struct {
	Name, Meaning string
	// PortDown says that the reporting host lost its own link.
	PortDown bool
	// Silence says that the peer did not answer, which the fabric may be to blame for.
	Silence bool
}

var (
	portDown       = &Event{Name: "port down", Meaning: "The host's own port lost its link. Check the cable and the switch's port.", PortDown: true}
	peerTimeout    = &Event{Name: "peer timed out", Meaning: "Lustre gave up waiting for the peer, which is down, overloaded or cut off.", Silence: true}
	noNeighbour    = &Event{Name: "address not resolved", Meaning: "The QP could not be connected, because nobody answered for the peer's address. Check the GID index and the route.", Silence: true}
	dialRefused    = &Event{Name: "connection refused", Meaning: "The peer was reached, and said no. Nothing listens on that port, or the program there rejected the request."}
	dialUnanswered = &Event{Name: "connection request not answered", Meaning: "The peer's connection manager did not answer in time. Its host is down or cut off, or its program does not accept.", Silence: true}
	noRoute        = &Event{Name: "no route to the peer", Meaning: "The host found no way to the peer. Check that both ports are active and have their addresses, and on InfiniBand that a subnet manager runs."}
	adapterFailed  = &Event{Name: "adapter failed", Meaning: "The host's own adapter halted or was removed, and its QPs with it. Look in that host's dmesg."}
	cqFailed       = &Event{Name: "CQ failed", Meaning: "The adapter could not write a completion, most often because the CQ was full. Every QP that uses the CQ fails."}
	qpFailed       = &Event{Name: "QP failed", Meaning: "The adapter stopped a QP with no request to report it on. If it refused a peer's request, the peer's log has a remote error."}
	foreignCode    = &Event{Name: "completion with an adapter's own code", Meaning: "This driver prints its adapter's number, which is no verbs status. The program that polled the completion has the status."}
)

// otherDriver matches the messages of other vendors' drivers. A device's name, such as irdma0, is none.
var otherDriver = regexp.MustCompile(`\b(bnxt_(en|re)|qplib|irdma|i40iw|(iw_)?cxgb4|hns3|qedr|ocrdma|erdma)\b|wr_id\[\d+\] = `)

// atBoot matches dmesg's time in the first two minutes, when a healthy link may not be up yet.
var atBoot = regexp.MustCompile(`\[ *(\d\d?|1[01]\d)\.\d{6}\]`)

// findEvent knows the words of rdma-core's ibv_event_type_str, which NCCL, UCX and SPDK print.
func findEvent(l line) *Event {
	async := l.has("async event", "async fatal event")
	switch {
	case async && l.has("port error", "port_err"),
		l.has("link down") && l.has("mlx5_core", "mlx4_en") && !atBoot.MatchString(l.lower):
		return portDown
	case async && l.has("local catastrophic error"),
		l.has("the device has failed or was removed"): // doorbell
		return adapterFailed
	case async && l.has("cq error"),
		l.has("cq error on cqn"): // Linux's cq_err_event_notifier, whose syndrome is no CQE's
		return cqFailed
	case async && l.has("work queue error", "work queue catastrophic error"):
		return qpFailed
	case l.has("timed out rdma with") && l.has("@o2ib"): // kiblnd_check_conns
		return peerTimeout
	case l.has("modify_qp") && l.has("timed out"):
		return noNeighbour
	case l.has(dialCue):
		return dialEvent(l)
	}
	return nil
}

const dialCue = "dial rdma"

// dialEvent knows the errors of package cm. A dial that the program cancelled is no failure.
func dialEvent(l line) *Event {
	switch timedOut := l.has("deadline exceeded"); {
	case l.has("connection refused"):
		return dialRefused
	case l.has("no neighbour answered"), timedOut && l.has("no answer in address resolution"):
		return noNeighbour
	case l.has("connection manager did not answer"), timedOut && l.has("no answer in the exchange"):
		return dialUnanswered
	case l.has("unreachable: "), timedOut && l.has("no answer in route resolution"):
		return noRoute
	}
	return nil
}
