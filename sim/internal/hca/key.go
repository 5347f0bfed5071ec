package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// anyQP is the queue pair of a key that is tied to none.
const anyQP ib.QPN = 0xffffff

// RegionConfig describes a memory region.
type RegionConfig struct {
	PD            PD
	Memory        memory.Region
	Start, Length uint64 // as work requests address it
	Access        transport.Access
	Origin        misuse.Origin
}

// Key is a memory region or window: an mkey. Its value is a 24-bit index and an
// 8-bit tag, and serves as both lkey and rkey.
type Key struct {
	RegionConfig
	adapter *Adapter
	index   uint32
	tag     uint8
	qpn     ib.QPN
	audit   misuse.Key

	window, free    bool
	peerInvalidates bool
	// target is the part of a region that a window shows. It is looked up at
	// each access, so the window dies with the region.
	target transport.Segment
	list   *translations // nil unless the key is from CreateListKey
}

func (a *Adapter) addKey(k *Key) (*Key, error) {
	index, err := a.keys.add(k)
	if err != nil {
		return nil, err
	}
	a.lastTag++
	k.adapter, k.index, k.tag, k.qpn = a, index, a.lastTag, anyQP
	return k, nil
}

// CreateRegion makes a memory region.
func (a *Adapter) CreateRegion(config RegionConfig) (*Key, error) {
	return a.addKey(&Key{RegionConfig: config})
}

// CreateWindow makes a memory window that is not bound. A peer can invalidate
// one of type 2.
func (a *Adapter) CreateWindow(pd PD, type2 bool) (*Key, error) {
	return a.addKey(&Key{RegionConfig: RegionConfig{PD: pd}, window: true, free: true, peerInvalidates: type2})
}

// Value returns the key as work requests carry it.
func (k *Key) Value() uint32 { return k.index<<8 | uint32(k.tag) }

// Reconfigure changes a region.
func (k *Key) Reconfigure(config RegionConfig) { k.RegionConfig = config }

// Destroy frees the key.
func (k *Key) Destroy() {
	if k.adapter.Monitor.On(misuse.MRs) && !k.window {
		k.auditClose()
	}
	if k.list != nil {
		k.adapter.listBytes -= len(k.list.entries)
	}
	k.adapter.keys.remove(k.index)
}

// findKey returns the region or window at a key's index, whatever its tag.
func (q *QP) findKey(pd PD, value uint32) (*Key, incident.Cause) {
	keys := &q.adapter.keys
	switch k := keys.get(value >> 8); {
	case k == nil && keys.wasUsed(value>>8):
		return nil, incident.StaleKey
	case k == nil:
		return nil, incident.UnknownKey
	case k.PD != pd:
		return nil, incident.OtherPD
	default:
		return k, 0
	}
}

// usableKey returns the region or bound window that this queue pair reaches
// with a key.
func (q *QP) usableKey(pd PD, value uint32) (*Key, incident.Cause) {
	switch k, cause := q.findKey(pd, value); {
	case cause != 0:
		return nil, cause
	case k.free:
		return nil, incident.UnboundWindow
	case k.tag != uint8(value):
		return nil, incident.StaleKey
	case k.qpn != anyQP && k.qpn != q.Number:
		return nil, incident.OtherQP
	default:
		return k, 0
	}
}

// reach checks an access to one key, and returns its offset there.
func (q *QP) reach(pd PD, s transport.Segment, need transport.Access) (*Key, uint64, incident.Cause) {
	k, cause := q.usableKey(pd, s.Key)
	if cause != 0 {
		return nil, 0, cause
	}
	offset := s.Address - k.Start
	switch {
	case k.Access&need != need:
		return nil, 0, incident.MissingRight
	case offset > k.Length || uint64(s.Length) > k.Length-offset:
		return nil, 0, incident.OutOfRange
	}
	return k, offset, 0
}

// Translate implements [transport.Card].
func (q *QP) Translate(s transport.Segment, need transport.Access, responder bool) (transport.Span, incident.Cause) {
	k, offset, cause := q.resolve(s, need, responder)
	if cause != 0 {
		return transport.Span{}, cause
	}
	span := transport.Span{Memory: k.Memory, Offset: offset}
	if need&^transport.RemoteRead != 0 {
		span.Memory = q.adapter.Monitor.Writable(&k.audit, k.Memory)
	}
	return span, 0
}

// resolve checks an access, and returns the region that it ends in and its offset there.
func (q *QP) resolve(s transport.Segment, need transport.Access, responder bool) (*Key, uint64, incident.Cause) {
	pd := q.config.PD
	if responder {
		pd = q.peersPD()
	}
	if srq := q.config.SRQ; srq != nil && responder && need == transport.LocalWrite {
		pd = srq.PD // the buffer was posted there
	}
	k, offset, cause := q.reach(pd, s, need)
	if cause == 0 && k.list != nil && !k.window {
		cause = k.checkParts(offset, uint64(s.Length), need&^transport.RemoteRead != 0)
	}
	if cause != 0 || !k.window {
		return k, offset, cause
	}
	s.Key, s.Address = k.target.Key, k.target.Address+offset
	return q.reachThroughWindow(pd, s, need)
}

// reachThroughWindow checks the region under a window that grants some rights.
// The region need not grant them itself, but it must be writable for writes.
// mlx5_ib never tells the adapter whether a region allows windows.
func (q *QP) reachThroughWindow(pd PD, s transport.Segment, granted transport.Access) (*Key, uint64, incident.Cause) {
	var need transport.Access
	if granted&^transport.RemoteRead != 0 {
		need = transport.LocalWrite
	}
	k, offset, cause := q.reach(pd, s, need)
	if cause == 0 && k.window {
		cause = incident.NotAWindow
	}
	return k, offset, cause
}

// InvalidateForPeer implements [transport.Card].
func (q *QP) InvalidateForPeer(value uint32) incident.Cause {
	k, cause := q.usableKey(q.peersPD(), value)
	switch {
	case cause != 0:
		return cause
	case !k.peerInvalidates:
		return incident.NotAWindow
	}
	k.free, k.qpn = true, anyQP
	return 0
}
