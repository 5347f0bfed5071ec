package wire

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// Each write is one SEND if it fits a slot. The ends take turns, so few are ever outstanding.
const (
	slotSize  = 256
	sendSlots = 128
	recvSlots = 16
	isReceive = 1 << 32 // in an ID, above the slot
)

// messages is a connection of rdma_cm as a stream of bytes.
type messages struct {
	conn *cm.Conn
	mr   *uverbs.MR

	posting sync.Mutex
	sent    int
	unread  []byte
}

// OverCM makes a side channel of a connection that has its own queues, and takes it over.
func OverCM(conn *cm.Conn) (_ io.ReadWriteCloser, err error) {
	m := &messages{conn: conn}
	m.mr, err = conn.QP().PD().Register(make([]byte, (sendSlots+recvSlots)*slotSize), uverbs.LocalWrite)
	for slot := sendSlots; slot < sendSlots+recvSlots && err == nil; slot++ {
		err = m.listen(slot)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return m, nil
}

func (m *messages) listen(slot int) error {
	return m.conn.QP().Recv(isReceive|uint64(slot), m.mr.Slice(slot*slotSize, (slot+1)*slotSize))
}

func (m *messages) Write(b []byte) (int, error) {
	m.posting.Lock()
	defer m.posting.Unlock()
	for part := range slices.Chunk(b, slotSize) {
		at := m.sent % sendSlots * slotSize
		m.sent++
		if err := m.conn.QP().Send(0, 0, m.mr.Slice(at, at+copy(m.mr.Bytes()[at:], part))); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}

func (m *messages) Read(b []byte) (int, error) {
	for len(m.unread) == 0 {
		if err := m.advance(); errors.Is(err, cm.ErrDisconnected) {
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
	}
	n := copy(b, m.unread)
	m.unread = m.unread[n:]
	return n, nil
}

// advance takes a completion. If there is none for a while, an empty write asks whether the peer's host is still there.
func (m *messages) advance() error {
	const probeAfter = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), probeAfter)
	defer cancel()
	var done [1]uverbs.Completion
	_, err := m.conn.CQ().Wait(ctx, done[:])
	switch c := done[0]; {
	case errors.Is(err, context.DeadlineExceeded):
		m.posting.Lock()
		defer m.posting.Unlock()
		return m.conn.QP().Write(0, 0, uverbs.Remote{})
	case err != nil || c.Status != uverbs.Success || c.ID&isReceive == 0:
		return err // after a failure, the wait ends with the connection's error
	default:
		slot := int(c.ID &^ isReceive)
		m.unread = slices.Clone(m.mr.Bytes()[slot*slotSize:][:c.Len])
		_ = m.listen(slot) // a broken connection shows in the next wait
		return nil
	}
}

// Close lets the last words arrive.
func (m *messages) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	m.posting.Lock()
	_ = m.conn.QP().AwaitSends(ctx) // the peer may have gone first
	m.posting.Unlock()
	return m.conn.Close()
}
