package rdm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	doorDepth  = 16
	knockSize  = 256 // the least MTU
	slotSize   = uverbs.GRHSize + knockSize
	knockAgain = 50 * time.Millisecond
	knockForm  = "knock %t %d %s"
)

// knock is a datagram that offers an RC QP.
type knock struct {
	isAnswer bool
	door     ib.QPN // of the sender
	qp       uverbs.Endpoint
}

func parseKnock(b []byte) (k knock, ok bool) {
	var word string
	if _, err := fmt.Sscanf(string(b), knockForm, &k.isAnswer, (*uint32)(&k.door), &word); err != nil {
		return k, false
	}
	head := len(fmt.Sprintf(knockForm, k.isAnswer, uint32(k.door), ""))
	return k, head < len(b) && k.qp.UnmarshalText(b[head:]) == nil
}

// door is the UD QP at which connections are agreed.
type door struct {
	qp      *uverbs.QP
	cq      *uverbs.CQ
	mr      *uverbs.MR
	sending sync.Mutex

	open    context.Context // ends with the reason why nobody answers any more
	stop    context.CancelCauseFunc
	serving sync.WaitGroup
}

func openDoor(pd *uverbs.PD, like uverbs.QPConfig) (d *door, err error) {
	d = &door{}
	if d.cq, err = pd.Device().CreateCQ(uverbs.CQConfig{}); err != nil {
		return nil, err
	}
	d.qp, err = pd.CreateQP(uverbs.QPConfig{
		Type: uverbs.UD, SendCQ: d.cq, Sends: doorDepth, Recvs: doorDepth, Inline: knockSize, Port: like.Port, GIDIndex: like.GIDIndex, PKey: like.PKey,
	})
	if err == nil {
		d.mr, err = pd.Register(make([]byte, doorDepth*slotSize), uverbs.LocalWrite)
	}
	for slot := 0; slot < doorDepth && err == nil; slot++ {
		err = d.listen(slot)
	}
	if err != nil {
		return nil, errors.Join(err, d.cq.Close())
	}
	return d, nil
}

func (d *door) listen(slot int) error {
	return d.qp.Recv(uint64(slot), d.mr.Slice(slot*slotSize, (slot+1)*slotSize))
}

func (d *door) serve(answer func(knock) error) {
	d.open, d.stop = context.WithCancelCause(context.Background())
	d.serving.Go(func() {
		var err error
		for err == nil {
			err = d.takeOne(answer)
		}
		d.stop(err)
	})
}

func (d *door) takeOne(answer func(knock) error) error {
	var done [1]uverbs.Completion
	_, err := d.cq.Wait(d.open, done[:])
	c := done[0]
	if err != nil || c.Status != uverbs.Success || c.Op != uverbs.OpRecv {
		return errors.Join(err, c.Err())
	}
	k, ok := parseKnock(d.mr.Bytes()[int(c.ID)*slotSize:][uverbs.GRHSize:c.Len])
	if err := d.listen(int(c.ID)); err != nil || !ok {
		return err
	}
	return answer(k)
}

func (d *door) send(to uverbs.Destination, k knock) error {
	d.sending.Lock()
	defer d.sending.Unlock()
	text := fmt.Appendf(nil, knockForm, k.isAnswer, uint32(d.qp.Number()), k.qp)
	if err := d.qp.Post(&uverbs.Work{Op: uverbs.OpSend, To: to, Inline: [][]byte{text}}); !errors.Is(err, uverbs.ErrQueueFull) {
		return err
	}
	return nil // it is as good as lost, and the peer knocks again
}

// knockUntil offers a QP, again and again, until ready is closed.
func (d *door) knockUntil(ctx context.Context, ready <-chan struct{}, to uverbs.Destination, qp uverbs.Endpoint) error {
	select {
	case <-ready:
		return nil
	default:
	}
	for {
		if err := d.send(to, knock{qp: qp}); err != nil {
			return err
		}
		select {
		case <-ready:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-d.open.Done():
			return context.Cause(d.open)
		case <-time.After(knockAgain):
		}
	}
}

// close returns what went wrong while the door was open.
func (d *door) close() error {
	d.stop(nil)
	d.serving.Wait()
	if err := context.Cause(d.open); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
