package traffic

import (
	"cmp"
	"errors"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Flow is one end of a stream of messages: a QP, its peer and its counts.
type Flow struct {
	QP  *uverbs.QP
	SRQ *uverbs.SRQ        // takes the receives, if the QP has no queue for them
	To  uverbs.Destination // of datagrams
	// Peer is what Connect was given. A flow that was connected by other means may be given one too.
	Peer Offer

	// Load is what the next [End.Run] does.
	Load Load
	// Sent and Received are what the last one did.
	Sent, Received Result
	// Err is why the flow failed. It then takes no part in later runs.
	Err error

	end      *End
	ordered  bool   // a completion stands for the requests before it too
	id       uint64 // the flow's bits of a request's ID
	running  bool   // it is part of the present run
	busy     bool   // and has work left
	sender   sender
	receiver receiver
}

// A request's ID is its flow's number, a bit for a receive, and then the slot of
// a receive, or the number of messages that a send's completion stands for.
const (
	idFlowShift = 32
	idReceive   = 1 << 31
	idCount     = idReceive - 1
)

// explain returns the error of a failed completion. Its ID would mean nothing to a reader,
// so it gets the number of the run's first message that is not known to have arrived.
func (f *Flow) explain(c uverbs.Completion) error {
	done := f.sender.completed
	if c.ID&idReceive != 0 {
		done = f.receiver.completed
	}
	c.ID = uint64(done) + 1
	return f.QP.Explain(c)
}

// Offer is what a flow tells its peer.
type Offer struct {
	Endpoint uverbs.Endpoint `json:"endpoint"`
	Memory   uverbs.Remote   `json:"memory,omitzero"` // for the peer to write or read
	SRQ      uint32          `json:"srq,omitempty"`   // of an XRC target
}

// NewFlow makes a flow. The end supplies what config leaves out: the CQ, the port,
// the P_Key, the GID and a reliable type. An XRC target gets an SRQ of its own.
func (e *End) NewFlow(config uverbs.QPConfig) (f *Flow, err error) {
	config.Type, config.Port = cmp.Or(config.Type, e.Reliable()), e.Port.Port
	config.PKey, config.GIDIndex = cmp.Or(config.PKey, e.config.PKey), cmp.Or(config.GIDIndex, e.config.GIDIndex)
	f = &Flow{end: e, SRQ: config.SRQ}
	if config.Type == uverbs.XRCRecv {
		err = f.createTarget(config)
	} else {
		config.SendCQ = cmp.Or(config.SendCQ, e.CQ)
		f.QP, err = e.PD.CreateQP(config)
	}
	if err != nil {
		return nil, err
	}
	return e.enrol(f), nil
}

// Adopt makes a flow of a QP that was made elsewhere, and completes on the end's CQ.
func (e *End) Adopt(qp *uverbs.QP) *Flow { return e.enrol(&Flow{end: e, QP: qp}) }

func (e *End) enrol(f *Flow) *Flow {
	f.ordered = !addressed(f.QP.Type()) || f.QP.Service().Ordered
	number := slices.Index(e.flows, nil)
	if number < 0 {
		number, e.flows = len(e.flows), append(e.flows, nil)
	}
	e.flows[number], f.id = f, uint64(number)<<idFlowShift
	return f
}

func (f *Flow) createTarget(config uverbs.QPConfig) (err error) {
	e := f.end
	if e.domain == nil {
		if e.domain, err = e.Device.OpenXRCDomain(nil); err != nil {
			return err
		}
	}
	if f.SRQ, err = e.PD.CreateSRQ(uverbs.SRQConfig{Recvs: config.Recvs, Domain: e.domain, CQ: e.CQ}); err != nil {
		return err
	}
	if f.QP, err = e.domain.CreateTarget(uverbs.QPConfig{Port: config.Port, PKey: config.PKey, GIDIndex: config.GIDIndex}); err != nil {
		return errors.Join(err, f.SRQ.Close())
	}
	return nil
}

// Offer returns what the peer needs for its [Flow.Connect], with the memory that it may reach.
func (f *Flow) Offer(memory uverbs.Remote) Offer {
	offer := Offer{Endpoint: f.QP.Endpoint(), Memory: memory}
	if f.QP.Type() == uverbs.XRCRecv {
		offer.SRQ = f.SRQ.Number()
	}
	return offer
}

// Connect aims the flow at its peer, whatever the transport. Both ends must call it.
func (f *Flow) Connect(peer Offer, config uverbs.ConnectConfig) (err error) {
	f.Peer = peer
	if addressed(f.QP.Type()) {
		f.To, err = f.QP.Destination(peer.Endpoint, config)
		return err
	}
	return f.QP.Connect(peer.Endpoint, config)
}

// Close frees the flow, and drops what it has outstanding.
func (f *Flow) Close() error {
	if number := f.id >> idFlowShift; f.end.flows[number] == f {
		f.end.flows[number] = nil
	}
	err := f.QP.Close()
	if f.QP.Type() == uverbs.XRCRecv {
		err = errors.Join(err, f.SRQ.Close())
	}
	if f.To.AH != nil {
		err = errors.Join(err, f.To.AH.Close())
	}
	return err
}
