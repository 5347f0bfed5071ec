package diagnosis

import (
	"cmp"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// An SRD queue pair talks to many peers at once, and each request fails alone.
// So its drops are kept by peer, and by the failure that they lead to.

type srdTopic struct {
	peer  ib.GID
	leads uverbs.Status
}

// peersKept bounds a queue pair's drops.
const peersKept = 4096

func (r *Recorder) onSRDDrop(q inspect.QP, d fabric.Drop) {
	t := srdTopic{d.Packet.DGID, uverbs.ResponseTimeout}
	switch {
	case d.Packet.Opcode.Has(wire.Response):
		t.peer = d.Packet.SGID
	case d.Reason == fabric.NoReceive:
		t.leads = uverbs.RNRRetryExceeded
	case d.Reason == fabric.NoSuchQP, d.Reason == fabric.WrongQPState, d.Reason == fabric.BadQKey, d.Reason == fabric.WrongTransport:
		t.leads = uverbs.RemoteInvalidRDRequest
	}
	errors := r.errorsOf(q)
	if errors.byPeer == nil || len(errors.byPeer) == peersKept {
		errors.byPeer = map[srdTopic]drop{}
	}
	errors.byPeer[t] = r.keep(d)
}

func (r *Recorder) explainSRDDrop(q inspect.QP, t srdTopic) explanation {
	d, dropped := r.errorsOf(q).byPeer[t]
	if !dropped {
		return explanation{}
	}
	why := r.explainDrop(&d)
	for _, a := range r.Adapters {
		if p := a.Node().Port(1); p.GID(0) == t.peer && p.Node.Health.Condition != fabric.Working {
			why.text += fmt.Sprintf(", since the adapter of %s failed, was removed or has no power", a.Name)
		}
	}
	return why
}

func (r *Recorder) whySRDFailed(q inspect.QP, work inspect.Work, status uverbs.Status) explanation {
	switch status {
	case uverbs.ResponseTimeout:
		return cmp.Or(r.explainSRDDrop(q, srdTopic{work.To, status}), explanation{cause: Timeout, text: "no packet was dropped, but no answer came in time"})
	case uverbs.RNRRetryExceeded, uverbs.RemoteInvalidRDRequest:
		return r.explainSRDDrop(q, srdTopic{work.To, status})
	case uverbs.RemoteAccessError, uverbs.RemoteInvalidRequest, uverbs.RemoteOperationError, uverbs.BadResponse:
		return r.errorsOf(q).peerRefused
	}
	return r.errorsOf(q).local
}

// srdObstacle says why the oldest request has had to be sent again, if it has.
func (r *Recorder) srdObstacle(q inspect.QP, path transport.Path) explanation {
	switch progress := q.Progress(); {
	case progress.WaitingForReceiver:
		why := r.explainSRDDrop(q, srdTopic{path.DGID, uverbs.RNRRetryExceeded})
		why.got = uint64(progress.RNRNAKs)
		return why
	case progress.Attempts > 0:
		return r.explainSRDDrop(q, srdTopic{path.DGID, uverbs.ResponseTimeout})
	}
	return explanation{}
}
