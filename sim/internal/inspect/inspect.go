// Package inspect is what a simulated card shows to the diagnosis, and no
// program can see. A card of any vendor that implements [Card] gets findings.
package inspect

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Card is one adapter. Its methods need the clock's lock.
type Card interface {
	Node() *fabric.Node
	Events() *Events
	Monitor() *misuse.Monitor

	// QP and CQ return nil if there is no such queue.
	QP(ib.QPN) QP
	CQ(number uint32) *misuse.CQ
	// Key returns the region or window that a key leads to, even if the key is out of date.
	Key(value uint32) (Key, bool)

	// These yield in an order that is the same in each run.
	QPs(yield func(QP) bool)
	CQs(yield func(*misuse.CQ) bool)
	Keys(yield func(Key) bool)
}

// Events is what a card tells as it happens. Each may be nil.
type Events struct {
	// OnIncident hears why something failed, and of misuse.
	OnIncident func(incident.Incident)
	// OnFailure hears of each work request that ends in an error other than a flush.
	OnFailure func(QP, Work, transport.Status)
	// OnStop is called before a command takes a queue pair to the Reset or Error state.
	OnStop func(QP, transport.State)
}

// QP is one queue pair. It is the same value for as long as the queue pair exists.
type QP interface {
	// These are those of [transport.QP].
	State() transport.State
	Attributes() transport.Attributes
	Progress() transport.Progress
	Serving() transport.Served

	Info() QPInfo
	// Unannounced returns a request that is in the send ring, and had no doorbell.
	Unannounced() (Work, bool)
	// AwaitsMessage reports whether a receive is posted.
	AwaitsMessage() bool
}

// QPInfo is what a queue pair was made with, and what it last did.
type QPInfo struct {
	Number         ib.QPN
	Service        transport.Service
	Port           *fabric.Port
	SendCQ, RecvCQ *misuse.CQ // nil for the target of an XRC connection
	SRQ            uint32     // its number, or zero
	Origin         misuse.Origin

	// Unsignaled is the request that was finished last, if it succeeded without a completion.
	Unsignaled *Work
}

// Work names a work request.
type Work struct {
	Receive   bool
	Operation transport.Operation
	Extra     transport.Extra
	Length    uint64
	To        ib.GID // with SRD
}

// WorkOf names a send request.
func WorkOf(r *transport.Request) Work {
	return Work{Operation: r.Operation, Extra: r.Extra, Length: r.Length}
}

// Key is a memory region or window.
type Key struct {
	Value         uint32
	Start, Length uint64
	Access        transport.Access
	Origin        misuse.Origin
}

// Covers reports whether an address is inside the key's range.
func (k Key) Covers(address uint64) bool { return address-k.Start < k.Length }
