package uverbs

import (
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type group struct {
	gid ib.GID
	lid ib.LID
}

// Attach makes a UD QP receive a multicast group's datagrams. It does not join
// the port to the group: on InfiniBand the SA does that, and gives the LID. Close detaches.
func (qp *QP) Attach(gid ib.GID, lid ib.LID) error {
	return qp.do(fmt.Sprintf("attach to %v", gid), func() error {
		if qp.transport != UD || !gid.IsMulticast() {
			return fmt.Errorf("%w: it takes a UD QP and a multicast GID", syscall.EINVAL)
		}
		if err := qp.dev.conn.Multicast(abi.CmdAttachMcast, qp.queue.Handle(), gid, lid); err != nil {
			return err
		}
		qp.mu.Lock()
		defer qp.mu.Unlock()
		if qp.groups == nil {
			qp.groups = map[group]struct{}{}
		}
		qp.groups[group{gid, lid}] = struct{}{}
		return nil
	})
}

// Detach undoes Attach.
func (qp *QP) Detach(gid ib.GID, lid ib.LID) error {
	return qp.do(fmt.Sprintf("detach from %v", gid), func() error { return qp.detach(group{gid, lid}) })
}

func (qp *QP) detach(g group) error {
	if err := qp.dev.conn.Multicast(abi.CmdDetachMcast, qp.queue.Handle(), g.gid, g.lid); err != nil {
		return err
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	delete(qp.groups, g)
	return nil
}

func (qp *QP) detachAll() error {
	qp.mu.Lock()
	groups := slices.Collect(maps.Keys(qp.groups))
	qp.mu.Unlock()
	for _, g := range groups {
		if err := qp.detach(g); err != nil {
			return err
		}
	}
	return nil
}
