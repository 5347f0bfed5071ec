package efa

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// CreateAH creates an address handle. Its path holds the adapter's number for it.
func (c *Context) CreateAH(r provider.AHRequest) (provider.AH, error) {
	var out efaabi.CreateAHResp
	handle, err := c.conn.CreateAH(r.PD, r.Attr, command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return provider.AH{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peers[out.EfaAddressHandle] = r.Attr.GRH.DGID
	ah := provider.AH{Handle: &handle}
	le.PutUint16(ah.Path[:], out.EfaAddressHandle)
	return ah, nil
}

func ahNumber(path *provider.Path) uint16 { return le.Uint16(path[:]) }

// strangers keeps the GIDs of the last senders that had no address handle. A
// completion has no room for a GID, and carries a ticket in place of the timestamp
// that EFA lacks. The ring is as long as the receive queue, so a GID lasts at least
// until the owner has posted more receives.
type strangers struct {
	gids    []ib.GID // empty if the adapter does not tell
	tickets counter
}

func (s *strangers) admit(gid *ib.GID) (ticket uint64) {
	if len(s.gids) == 0 {
		return 0
	}
	ticket = s.tickets.Load() + 1
	s.gids[ticket%uint64(len(s.gids))] = *gid
	s.tickets.publish(ticket)
	return ticket
}

func (s *strangers) find(ticket uint64) (ib.GID, error) {
	switch {
	case len(s.gids) == 0:
		return ib.GID{}, fmt.Errorf("%w: this EFA names only the senders that the PD has an address handle for", errors.ErrUnsupported)
	case ticket == 0 || s.tickets.Load()-ticket >= uint64(len(s.gids)):
		return ib.GID{}, errors.New("the sender is forgotten; ask before posting more receives")
	}
	return s.gids[ticket%uint64(len(s.gids))], nil
}

// Sender returns the GID that a received message came from.
func (qp *QP) Sender(c work.Completion) (ib.GID, error) {
	if c.SourceLID == efaio.UnknownAH {
		return qp.Rings.Load().Recv.strangers.find(c.Timestamp)
	}
	qp.context.mu.Lock()
	defer qp.context.mu.Unlock()
	gid, known := qp.context.peers[uint16(c.SourceLID)]
	if !known {
		return gid, fmt.Errorf("the completion names address handle %d, which this device did not create", c.SourceLID)
	}
	return gid, nil
}
