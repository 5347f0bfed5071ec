package efacard

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Key is a memory region. Its value has 24 bits, and is both lkey and rkey.
type Key struct {
	inspect.Key
	pd     *PD
	memory memory.Region
	audit  misuse.Key
}

// CreateKey registers memory. The card chooses the region's Value.
func (pd *PD) CreateKey(region inspect.Key, pinned memory.Region) (k *Key, err error) {
	k = &Key{Key: region, pd: pd, memory: pinned}
	k.Value, err = pd.card.keys.add(k)
	return k, err
}

// Destroy frees the key.
func (k *Key) Destroy() {
	c := k.pd.card
	if c.monitor.On(misuse.MRs) {
		var last misuse.Queue // each request is a queue of its own
		for _, holder := range k.audit.Holders() {
			if holder.Use != last.Use || holder.Number != last.Number {
				c.qp(ib.QPN(holder.Number)).report(incident.Incident{Cause: incident.KeyInUse, Key: k.Value, Field: string(holder.Use)})
			}
			last = *holder
		}
	}
	c.keys.remove(k.Value)
}

// reach returns the region of a buffer, or why the queue pair may not use it so.
func (q *QP) reach(b efaio.Buffer, need transport.Access) (*Key, incident.Cause) {
	switch k := q.card.keys.get(b.Key); {
	case k == nil && q.card.keys.wasUsed(b.Key):
		return nil, incident.StaleKey
	case k == nil:
		return nil, incident.UnknownKey
	case k.pd != q.PD:
		return nil, incident.OtherPD
	case k.Access&need != need:
		return nil, incident.MissingRight
	case b.Addr-k.Start > k.Length || uint64(b.Len) > k.Length-(b.Addr-k.Start):
		return nil, incident.OutOfRange
	default:
		return k, 0
	}
}

// role is the half of a queue pair that acts.
type role bool

const requester, responder role = false, true

func (q *QP) refuseAccess(cause incident.Cause, b efaio.Buffer, need transport.Access, by role) {
	q.report(incident.Incident{Cause: cause, Responder: bool(by), Key: b.Key, Address: b.Addr, Length: uint64(b.Len), Want: uint64(need)})
}

// transfer copies data to the buffers if need is a right to write, and otherwise
// from them. The offset is into their concatenation, which is long enough.
func (q *QP) transfer(buffers []efaio.Buffer, offset uint64, data []byte, need transport.Access, by role) bool {
	for _, b := range buffers {
		if offset >= uint64(b.Len) || len(data) == 0 {
			offset -= uint64(b.Len)
			continue
		}
		part := data[:min(uint64(b.Len)-offset, uint64(len(data)))]
		k, cause := q.reach(b, need)
		if cause == 0 && k.copy(b.Addr-k.Start+offset, part, need) != nil {
			cause = incident.MemoryGone
		}
		if cause != 0 {
			q.refuseAccess(cause, b, need, by)
			return false
		}
		offset, data = 0, data[len(part):]
	}
	return true
}

func (k *Key) copy(offset uint64, data []byte, need transport.Access) error {
	if need&(transport.LocalWrite|transport.RemoteWrite) == 0 {
		return k.memory.Read(offset, data)
	}
	return k.pd.card.monitor.Writable(&k.audit, k.memory).Write(offset, data)
}

func totalLength(buffers []efaio.Buffer) (total uint64) {
	for _, b := range buffers {
		total += uint64(b.Len)
	}
	return total
}
