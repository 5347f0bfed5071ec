package cm

import (
	"context"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// link is one RC connection of a stream, with the memory that it locks even when
// idle. The stream's lock guards it.
type link struct {
	*Conn
	number      uint64 // 0 for the first link, and rising
	receiveRing ring
	sendRing    ring // its region goes on with a slot for each receive

	proof   *tag // unless nil, what the peer must send before anything else
	greeted bool // the peer's first status has come
	broken  bool // a message broke the protocol, so no later one counts
	heard   bool // from the peer, since the prober last looked

	failedRequest error

	told          status // the last that was sent
	statusDue     bool
	shortOfMemory bool // a large ring could not be had in this trimPeriod

	posted                     int    // requests that have not completed
	messagesSent, messagesDone uint32 // and those of them that the peer has taken
	messagesTaken              uint32 // from the peer

	// These are kept here so that posting allocates nothing.
	work    uverbs.Work
	buffer  [1]uverbs.Buffer
	inline  [1][]byte
	encoded [statusSize]byte
}

const (
	linkSends = 32
	slotSize  = 64

	// The ID of a receive is its slot. That of a send has idSend, and the position that was reached with it.
	idSend     = 1 << 63
	idLast     = 1 << 62 // the status with flagClosed
	idPosition = idLast - 1
)

// dialLink connects a link. It waits for the reply for as long as patience, or if that is zero as long as the kernel does.
func dialLink(ctx context.Context, r *Route, request []byte, patience time.Duration) (*link, error) {
	l := &link{Conn: &Conn{Path: r.Path, id: r.id}}
	return l.opened("dial", r.use(true, func() error {
		if err := l.prepare(&r.config); err != nil {
			return err
		}
		ctx, cancel := withPatience(ctx, patience)
		defer cancel()
		return l.connect(ctx, &r.config, request)
	}))
}

func withPatience(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	if patience == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, patience)
}

func acceptLink(ctx context.Context, r *Request, reply []byte) (*link, error) {
	l := &link{Conn: &Conn{Path: r.Path, id: r.id}}
	return l.opened("accept", r.use(true, func() error {
		if err := l.prepare(&r.config); err != nil {
			return err
		}
		defer l.confirmByTraffic(ctx)()
		return l.accept(ctx, r, reply)
	}))
}

// opened finishes a dial or an accept, whose outcome is err.
func (l *link) opened(op string, err error) (*link, error) {
	if err := l.established(op, err); err != nil {
		return nil, err
	}
	return l, nil
}

// prepare makes the queues and the small rings, and posts the receives.
func (l *link) prepare(config *Config) error {
	if err := l.makeQueues(uverbs.QPConfig{Sends: linkSends, Recvs: linkReceives}); err != nil {
		return err
	}
	exposed, err := l.own.pd.Register(make([]byte, smallRing), uverbs.RemoteWrite)
	if err != nil {
		return err
	}
	private, err := l.own.pd.Register(make([]byte, smallRing), uverbs.LocalWrite)
	if err != nil {
		return err
	}
	l.receiveRing = ring{exposed, exposed.Bytes()}
	l.sendRing = ring{private, private.Bytes()[:smallRing-linkReceives*slotSize]}
	err = withdrawn(l.id.move(l.qp, uverbs.QPInit, config, reads{}))
	for slot := uint64(0); slot < linkReceives && err == nil; slot++ {
		err = l.postReceive(slot)
	}
	return err
}

// confirmByTraffic lets the peer's first message stand in for its confirmation.
// If that is lost, the kernel asks again only after four seconds.
func (l *link) confirmByTraffic(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	if l.own.cq.Arm(false) == nil {
		watcher.Go(func() {
			if _, err := l.own.channel.Wait(ctx); err == nil {
				_ = tell(l.id, abi.CMCmdNotify, &abi.CMNotify{ID: l.id.number, Event: abi.EventCommEst}) // refused if it has come
			}
		})
	}
	return func() {
		cancel()
		watcher.Wait()
	}
}

func (l *link) slotOffset(slot uint64) int { return l.sendRing.size() + int(slot)*slotSize }

func (l *link) postReceive(slot uint64) error {
	at := l.slotOffset(slot)
	l.buffer[0] = l.sendRing.mr.Slice(at, at+slotSize)
	return l.qp.Recv(slot, l.buffer[:]...)
}

// message returns the bytes of a SEND that has arrived.
func (l *link) message(c *uverbs.Completion) []byte {
	return l.sendRing.mr.Bytes()[l.slotOffset(c.ID):][:min(c.Len, slotSize)]
}

// peerReceives returns how many messages the peer is sure to have a receive for.
func (l *link) peerReceives() uint32 { return linkReceives - (l.messagesSent - l.messagesDone) }

func (l *link) regainReceives(done uint32) error {
	if done-l.messagesDone > l.messagesSent-l.messagesDone {
		return violation("the peer claims %d messages, after %d, with %d sent", done, l.messagesDone, l.messagesSent)
	}
	l.messagesDone = done
	return nil
}

func (l *link) owesReceives() bool { return l.messagesTaken-l.told.messages >= linkReceives/2 }

// mayPost keeps the peer's last receive for a status that gives receives back.
// Otherwise both ends could run out, each waiting for the other.
func (l *link) mayPost() bool { return l.posted < linkSends && l.peerReceives() > 1 }

func (l *link) mayPostStatus() bool {
	return l.mayPost() || l.posted < linkSends && l.peerReceives() == 1 && l.owesReceives()
}

func (l *link) postData(end position, from uverbs.Buffer, to uverbs.Remote, f flags) {
	l.buffer[0] = from
	l.messagesSent++
	l.post(uverbs.Work{ID: uint64(end), Op: uverbs.OpWriteImm, Imm: uint32(f), Buffers: l.buffer[:], Remote: to})
}

func (l *link) postStatus(sent position, st status) {
	st.messages = l.messagesTaken
	l.told, l.statusDue = st, false
	id := uint64(sent)
	if st.flags&flagClosed != 0 {
		id |= idLast
	}
	l.postInline(id, l.told.appendTo(l.encoded[:0]))
}

func (l *link) postInline(id uint64, message []byte) {
	l.inline[0] = message
	l.messagesSent++
	l.post(uverbs.Work{ID: id, Op: uverbs.OpSend, Inline: l.inline[:]})
}

func (l *link) post(w uverbs.Work) {
	l.work = w
	l.work.ID |= idSend
	l.posted++
	if err := l.qp.Post(&l.work); err != nil {
		l.end(err)
	}
}
