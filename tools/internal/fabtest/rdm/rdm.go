// Package rdm is a reliable endpoint with no connections: it has one address, one
// queue of receives, and sends to any peer in its address vector.
//
// On EFA that is one SRD QP. Elsewhere the address is of a UD QP, the door. The first
// request for a peer knocks there, and the two ends then join a pair of RC QPs that
// receive into their SRQs. A goroutine answers the door, so the peer need not be polling.
package rdm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Vector is a table of addresses, which endpoints may share. Its zero value is empty.
type Vector struct {
	mu        sync.Mutex
	addresses []uverbs.Endpoint
}

// Peer is an index of a Vector.
type Peer int

// Insert adds what a peer's [Endpoint.Address] returned.
func (v *Vector) Insert(address uverbs.Endpoint) Peer {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.addresses = append(v.addresses, address)
	return Peer(len(v.addresses) - 1)
}

func (v *Vector) at(peer Peer) (uverbs.Endpoint, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if peer < 0 || int(peer) >= len(v.addresses) {
		return uverbs.Endpoint{}, fmt.Errorf("the address vector has no entry %d: %w", peer, syscall.EINVAL)
	}
	return v.addresses[peer], nil
}

func (v *Vector) find(wanted uverbs.Endpoint) (Peer, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.addresses, func(a uverbs.Endpoint) bool { return a.QPN == wanted.QPN && a.LID == wanted.LID && a.GID == wanted.GID })
	return Peer(i), i >= 0
}

// Config describes an endpoint.
type Config struct {
	QP      uverbs.QPConfig // but for Type and SRQ
	Connect uverbs.ConnectConfig
	Vector  *Vector
}

// Endpoint is an open endpoint. Post its receives to SRQ or, if that is nil, to QP.
type Endpoint struct {
	SRQ *uverbs.SRQ
	QP  *uverbs.QP // SRD

	pd     *uverbs.PD
	config Config
	door   *door

	mu    sync.Mutex
	links map[Peer]*link
}

// link is the way to one peer.
type link struct {
	qp    *uverbs.QP
	to    uverbs.Destination // of the peer's door, or of its SRD QP
	ready chan struct{}
	err   error
}

// Transport returns what carries an endpoint's messages on a device.
func Transport(device *uverbs.Device) uverbs.QPType {
	if device.Can(uverbs.SRD) {
		return uverbs.SRD
	}
	return uverbs.RC
}

// Open makes an endpoint. Its queues last as long as the PD.
func Open(pd *uverbs.PD, config Config) (e *Endpoint, err error) {
	e = &Endpoint{pd: pd, config: config, links: map[Peer]*link{}}
	qp := &e.config.QP
	if qp.Type = Transport(pd.Device()); qp.Type == uverbs.SRD {
		e.QP, err = pd.CreateQP(*qp)
		return e, err
	}
	if e.SRQ, err = pd.CreateSRQ(uverbs.SRQConfig{Recvs: qp.Recvs}); err != nil {
		return nil, err
	}
	qp.SRQ = e.SRQ
	if e.door, err = openDoor(pd, *qp); err != nil {
		return nil, err
	}
	e.door.serve(e.answer)
	return e, nil
}

// Close stops answering the door.
func (e *Endpoint) Close() error {
	if e.door == nil {
		return nil
	}
	return e.door.close()
}

// Address returns what peers put into their vectors. The endpoint hears only peers that are in its own.
func (e *Endpoint) Address() uverbs.Endpoint {
	if e.door == nil {
		return e.QP.Endpoint()
	}
	return e.door.qp.Endpoint()
}

// Route returns the QP and the destination for a request to a peer. The first call may wait for the peer's door.
func (e *Endpoint) Route(ctx context.Context, peer Peer) (*uverbs.QP, uverbs.Destination, error) {
	l, err := e.link(peer)
	switch {
	case err != nil:
		return nil, uverbs.Destination{}, err
	case e.door == nil:
		return e.QP, l.to, nil
	}
	err = e.door.knockUntil(ctx, l.ready, l.to, l.qp.Endpoint())
	if err == nil {
		err = l.err
	}
	return l.qp, uverbs.Destination{}, err
}

func (e *Endpoint) link(peer Peer) (*link, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.links[peer]; l != nil {
		return l, nil
	}
	address, err := e.config.Vector.at(peer)
	if err != nil {
		return nil, err
	}
	l := &link{ready: make(chan struct{})}
	if e.door == nil {
		l.to, err = e.QP.Destination(address, e.config.Connect)
	} else if l.to, err = e.door.qp.Destination(address, e.config.Connect); err == nil {
		if l.qp, err = e.pd.CreateQP(e.config.QP); err != nil {
			err = errors.Join(err, l.to.AH.Close())
		}
	}
	if err != nil {
		return nil, err
	}
	e.links[peer] = l
	return l, nil
}

// answer connects to a peer that has knocked or answered. Two that knock at once both succeed.
func (e *Endpoint) answer(k knock) error {
	door := k.qp
	door.QPN = k.door
	peer, known := e.config.Vector.find(door)
	if !known {
		return nil
	}
	l, err := e.link(peer)
	if err != nil {
		return err
	}
	select {
	case <-l.ready: // the last answer was lost
	default:
		l.err = l.qp.Connect(k.qp, e.config.Connect)
		close(l.ready)
	}
	if k.isAnswer || l.err != nil {
		return l.err
	}
	return e.door.send(l.to, knock{qp: l.qp.Endpoint(), isAnswer: true})
}
