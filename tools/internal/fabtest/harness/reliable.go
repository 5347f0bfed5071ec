package harness

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/rdm"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// vector returns the address vector that -a names, or a new one.
func (t *T) vector() *rdm.Vector {
	if t.VectorName == "" {
		return new(rdm.Vector)
	}
	if t.vectors[t.VectorName] == nil {
		t.vectors[t.VectorName] = new(rdm.Vector)
	}
	return t.vectors[t.VectorName]
}

// openRDM gives an endpoint its queues, and puts the peer into its vector. Nothing is connected yet.
func (e *Endpoint) openRDM(config uverbs.QPConfig) {
	t, vector := e.t, e.t.vector()
	e.rdm = Must(rdm.Open(t.PD, rdm.Config{QP: config, Connect: t.connectConfig(), Vector: vector}))(t)
	t.closeLater(e.rdm)
	e.Inbox.SRQ, e.Inbox.qp = e.rdm.SRQ, e.rdm.QP
	address := e.rdm.Address()
	if used := &t.session.Used; used.PKey == 0 {
		used.PKey = address.PKey
	}
	e.AimAt(vector.Insert(Swap(t, address)))
}

// AimAt makes an rdm endpoint send to an entry of its vector.
func (e *Endpoint) AimAt(peer rdm.Peer) {
	e.Await()
	if e.Peer, e.QP = peer, nil; e.rdm.QP != nil { // EFA lets in RDMA only from peers that it has a route to
		e.route()
	}
}

func (e *Endpoint) route() {
	if e.QP == nil {
		qp, to, err := e.rdm.Route(e.t.Context, e.Peer)
		e.t.Check(err)
		e.QP, e.To = qp, to
	}
}

// NewDomain makes a protection domain, in which the endpoints and buffers that follow lie.
func (t *T) NewDomain() { t.PD = Must(t.Dev.AllocPD())(t) }

// tagged is a message that came before anyone asked for its tag.
type tagged struct {
	tag  uint32
	data []byte
}

// SendTagged sends the tag's message of the pattern. The tag travels as immediate data.
func (e *Endpoint) SendTagged(tag uint32, size int) {
	slot := e.Slot()
	Fill(slot.Bytes()[:size], int(tag))
	e.Post(uverbs.Work{Op: uverbs.OpSendImm, Imm: tag}, slot, size, true)
}

// Peek reports the size of a message with the tag, if one has come. It does not wait.
func (in *Inbox) Peek(tag uint32) (size int, found bool) {
	for in.Queue.Drain(); in.first < in.next; {
		in.setAside()
	}
	if i := in.match(tag); i >= 0 {
		return len(in.unexpected[i].data), true
	}
	return 0, false
}

// Claim waits for the message with the tag, and keeps those that come before it.
func (in *Inbox) Claim(tag uint32) []byte {
	i := in.match(tag)
	for ; i < 0; i = in.match(tag) {
		in.setAside()
	}
	data := in.unexpected[i].data
	in.unexpected = slices.Delete(in.unexpected, i, i+1)
	return data
}

func (in *Inbox) match(tag uint32) int {
	return slices.IndexFunc(in.unexpected, func(m tagged) bool { return m.tag == tag })
}

func (in *Inbox) setAside() {
	m := in.Next()
	if m.Flags&uverbs.HasImm == 0 {
		in.t.Failf("a message of %d bytes has no tag", len(m.Data))
	}
	in.unexpected = append(in.unexpected, tagged{m.Imm, slices.Clone(m.Data)})
	in.repost()
}
