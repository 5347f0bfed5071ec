// Package ibcm is the InfiniBand communication manager of one port, as Linux's
// ib_cm plays it: the exchanges of MADs that make and end a connection or look
// up a datagram service, with their retries and duplicates (IBA vol. 1, 12).
//
//	active                    passive
//	REQ  ───────────────────▶ Service
//	     ◀─────────────────── REP, or REJ; MRA if the REQ comes again first
//	RTU  ───────────────────▶
//	DREQ ◀──────────────────▶ DREP
//
// It knows nothing of IP addresses or of queue pairs beyond their numbers.
package ibcm

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Verdict is what a [Service] makes of a request.
type Verdict uint8

// The verdicts.
const (
	NotMine Verdict = iota
	Taken           // the service has set the Conn's Handler
	Refused         // the service ID is in use, but not for this request
	Busy            // say nothing, so that the request comes again
)

// Service is offered each new request, whose Conn it may keep.
type Service func(c *Conn, request Parameters) Verdict

// Port is a port's communication manager.
type Port struct {
	Services []Service

	end     *fabric.Port
	agent   *mads.Agent
	lastTID uint32
	conns   map[uint32]*Conn
	remotes map[remote]*Conn
}

// remote is what a peer has named: by these a duplicate or a stale connection is known.
type remote struct {
	kind   remoteKind
	node   ib.GUID
	sender mads.Address // of a lookup, which names no node
	number uint32
}

type remoteKind uint8

const (
	remoteID remoteKind = iota
	remoteQP
	remoteLookup
)

// New registers a port's agent. It must be the port's first of its class.
func New(end *fabric.Port) *Port {
	p := &Port{end: end}
	var err error
	p.agent, err = mads.Of(end).Register(mads.Registration{
		QPN: 1, Class: mad.ClassCM, Version: mad.ClassCM.Version(), Methods: mads.MethodSet(mad.Send), Receive: p.receive,
	})
	if err != nil {
		panic("ibcm: " + end.String() + " has a communication manager already")
	}
	return p
}

func (p *Port) nextTID() uint64 {
	p.lastTID++
	return p.agent.TID(p.lastTID)
}

func (p *Port) newConn(path Path, service uint64) *Conn {
	if p.conns == nil {
		p.conns, p.remotes = map[uint32]*Conn{}, map[remote]*Conn{}
	}
	c := &Conn{Path: path, ServiceID: service, port: p, clock: p.end.Node.Fabric.Clock, ackTimeout: min(path.PacketLife+1, ib.MaxTimeout)}
	for c.id == 0 || p.conns[c.id] != nil {
		c.id = c.clock.Rand().Uint32()
	}
	c.timer.Fire = c.expire
	p.conns[c.id] = c
	return c
}

// find returns the connection that a message names by both its IDs.
func (p *Port) find(local, peer uint32) *Conn {
	if c := p.conns[local]; c != nil && c.peerID == peer {
		return c
	}
	return nil
}

// answer replies to a message that belongs to no connection, or to one that has moved on.
func (p *Port) answer(to mads.Address, request mad.Message, a mad.Attribute) {
	m := mad.New(mad.ClassCM, mad.Send, a, 0)
	m.SetTID(request.TID())
	_ = p.agent.Post(to, m) // an answer with no way back is lost, as on a wire
}

// offer finds the service that a request is for.
func (p *Port) offer(c *Conn, request Parameters) Verdict {
	verdict := NotMine
	for _, service := range p.Services {
		switch v := service(c, request); v {
		case Taken, Busy:
			return v
		case Refused:
			verdict = v
		}
	}
	return verdict
}

// Path is a path record, and where the port's tables have its source.
type Path struct {
	mad.PathRecord
	GIDIndex uint8
}

// Address returns how packets go along a path.
func (p *Port) Address(path *Path) (mads.Address, error) {
	to := mads.Address{QPN: 1, SL: path.SL}
	if path.HopLimit > 1 || p.end.Node.LinkLayer == ib.Ethernet {
		to.Global, to.GID, to.GIDIndex = true, path.DGID, path.GIDIndex
		to.HopLimit, to.TrafficClass, to.FlowLabel = path.HopLimit, path.TrafficClass, path.FlowLabel
	}
	if p.end.Node.LinkLayer != ib.Ethernet {
		to.LID, to.PathBits = path.DLID, uint8(path.SLID)&(1<<p.end.LMC-1)
	}
	var err error
	to.PKeyIndex, err = PKeyIndex(p.end, path.PKey)
	return to, err
}

// PKeyIndex finds a partition in a port's table, as a full member if it can.
func PKeyIndex(end *fabric.Port, key ib.PKey) (uint16, error) {
	for _, wanted := range []ib.PKey{key | 0x8000, key.Partition()} {
		if index := slices.Index(end.PKeys, wanted); index >= 0 && key.Partition() != 0 {
			return uint16(index), nil
		}
	}
	return 0, syscall.ENOENT
}
