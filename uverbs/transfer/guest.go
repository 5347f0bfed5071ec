package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// guest is the listener's end of a session. It makes and destroys QPs when
// asked, and takes no part in the transfers.
type guest struct {
	*control
	engine  *Engine
	arrival uint64 // its place among the accepted connections
	workers sync.WaitGroup
	gone    chan struct{} // closed once its QPs are

	known   map[uint64]bool // the buffers whose keys it has
	lanes   map[uint64]*guestLane
	leaving bool
}

type guestLane struct {
	rail   *rail
	queues queues // nil until they are joined
}

const (
	maxGuestLanes = maxRails * maxRails
	acceptPause   = 100 * time.Millisecond
	byeLimit      = time.Second
)

func (e *Engine) accept() {
	for arrival := uint64(0); ; arrival++ {
		conn, err := e.listener.Accept()
		switch {
		case err == nil:
			e.workers.Go(func() { e.serve(conn, arrival) })
		case errors.Is(err, net.ErrClosed), !sleep(e.ctx, acceptPause): // descriptors may have run out
			return
		}
	}
}

func (e *Engine) serve(conn net.Conn, arrival uint64) {
	c := e.newControl(conn)
	defer conn.Close()
	defer c.end(net.ErrClosed)
	ctx, cancel := context.WithTimeout(e.ctx, e.config.Timeout)
	stop := c.until(ctx)
	link, proof, err := e.admit(c)
	stop()
	cancel()
	if err != nil {
		return
	}
	g := &guest{control: c, engine: e, arrival: arrival, gone: make(chan struct{}), known: map[uint64]bool{}, lanes: map[uint64]*guestLane{}}
	if !g.enter(link, proof) {
		return
	}
	c.run(g.handle)
	g.closeLanes()
	e.mu.Lock()
	delete(e.guests, link)
	e.mu.Unlock()
	close(g.gone)
	g.workers.Wait()
}

// enter first destroys the link's earlier session, which settles the writes that it left.
func (g *guest) enter(link uint64, proof []byte) bool {
	e := g.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	for old := e.guests[link]; old != nil; old = e.guests[link] {
		if old.arrival > g.arrival { // the dialler gave up on this connection, and its next one got in first
			return false
		}
		old.end(net.ErrClosed)
		e.mu.Unlock()
		<-old.gone
		e.mu.Lock()
	}
	if e.closed {
		return false
	}
	e.guests[link] = g
	g.send(message{Kind: kindWelcome, Proof: proof, Engine: e.id, Rails: e.railStates()})
	return true
}

// dismiss ends the session so that the dialler knows its writes to be settled.
func (g *guest) dismiss() {
	g.closeLanes()
	ctx, cancel := context.WithTimeout(context.Background(), byeLimit)
	defer cancel()
	_, _ = g.call(ctx, message{Kind: kindBye}) // the answer is to hang up
	g.end(errEngineClosed)
}

func (g *guest) closeLanes() {
	g.engine.mu.Lock()
	g.leaving = true
	lanes := maps.Clone(g.lanes)
	g.engine.mu.Unlock()
	for _, l := range lanes {
		l.queues.close()
	}
}

func (g *guest) queuesOn(r *rail) (all []queues) {
	for _, l := range g.lanes {
		if l.rail == r {
			all = append(all, l.queues)
		}
	}
	return all
}

func (g *guest) handle(m message) error {
	if m.Kind == kindClose {
		g.closeLane(m)
		return nil
	}
	e := g.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	switch b := e.buffers[m.Buffer]; {
	case m.Kind == kindOpen:
		if m.Rail < 0 || m.Rail >= len(e.rails) || len(m.Endpoints) > maxQueues || g.lanes[m.Lane] != nil || len(g.lanes) == maxGuestLanes {
			return errProtocol
		}
		l := &guestLane{rail: e.rails[m.Rail]}
		g.lanes[m.Lane] = l
		g.workers.Go(func() { g.openLane(l, m) }) // on RoCE it can wait seconds for a neighbour
	case m.Kind != kindLookUp && m.Kind != kindNotice, len(m.Data) > MaxNotice:
		return errProtocol
	case b == nil || m.Engine != e.id || e.closed:
		g.reply(m, message{Refusal: refusedStale})
	case m.Kind == kindNotice:
		g.reply(m, e.queueNotice(Notice{Buffer: b, From: g.conn.RemoteAddr(), Message: m.Data}))
	default:
		g.known[b.id] = true
		g.send(b.keys())
		g.reply(m, message{})
	}
	return nil
}

func (g *guest) openLane(l *guestLane, m message) {
	e := g.engine
	e.mu.Lock()
	c := l.rail.card
	e.mu.Unlock()
	var q queues
	err := uverbs.ErrDeviceFailed
	if c != nil {
		q, err = e.createQueues(c, len(m.Endpoints), 1)
	}
	if err == nil {
		err = q.join(c, m.Endpoints, e.config.Path)
	}
	e.mu.Lock()
	if err == nil && (g.leaving || g.lanes[m.Lane] != l || !l.rail.Up || l.rail.card != c) {
		err = fmt.Errorf("%s is down", l.rail.Device)
	}
	if err == nil {
		l.queues = q
		g.reply(m, message{Endpoints: q.endpoints(), Keys: []uverbs.Remote{c.probe.Remote()}})
	}
	e.mu.Unlock()
	if err != nil {
		q.close()
		g.reply(m, message{Refusal: err.Error()})
	}
}

func (g *guest) closeLane(m message) {
	e := g.engine
	e.mu.Lock()
	l := g.lanes[m.Lane]
	if l != nil && l.queues == nil {
		delete(g.lanes, m.Lane) // and an openLane that is under way gives up
	}
	e.mu.Unlock()
	if l != nil {
		l.queues.close()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(g.lanes, m.Lane)
	g.reply(m, message{})
}
