package transfer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
)

// placement has one byte for each rail of a host: its distance from a buffer, or absent.
type placement string

// absent is the distance of a rail with which the buffer is not registered.
const absent = 0xff

// railCost is about what a rail locks for its CQ and the QPs of a few peers.
const railCost = 128 << 10

// canSpare reports whether half of the memlock limit would stay free.
func (e *Engine) canSpare(bytes int) bool {
	limits := e.host.Limits()
	return limits.Memlock == host.Unlimited || limits.Pinned+uint64(bytes) <= limits.Memlock/2
}

func (b *Buffer) distance(r *rail) locality.Distance {
	if b.engine.config.IgnoreDistance {
		return 0
	}
	return b.place.Distance(r.place)
}

// railsByMerit puts the working and the near first. rising is a rail that is about to be up.
func (b *Buffer) railsByMerit(rising *rail) []*rail {
	rank := func(r *rail) int {
		if r.Up || r == rising {
			return int(b.distance(r))
		}
		return absent
	}
	return slices.SortedStableFunc(slices.Values(b.engine.rails), func(x, y *rail) int { return rank(x) - rank(y) })
}

// spread registers the buffer with each rail that it can. It fails only if the
// buffer ends up on none. The caller holds pinning.
func (b *Buffer) spread(rising *rail, pin func(*card) (*uverbs.MR, error)) error {
	e := b.engine
	var failure error
	for _, r := range b.railsByMerit(rising) {
		if r.card == nil || b.regions[r.index] != nil || b.memory != nil && b.registered() && !e.canSpare(b.size) {
			continue
		}
		mr, err := pin(r.card)
		failure = cmp.Or(failure, err)
		e.mu.Lock()
		b.regions[r.index] = mr
		e.mu.Unlock()
	}
	if b.registered() {
		return nil
	}
	return cmp.Or(failure, uverbs.ErrDeviceFailed)
}

func (b *Buffer) registered() bool {
	return slices.ContainsFunc(b.regions, func(mr *uverbs.MR) bool { return mr != nil })
}

// replace follows a change of the rails. It registers buffers with a device that has
// returned, and moves those that the memlock limit left only on rails that are down.
// A dma-buf stays as it is, since its descriptor is gone. The caller holds pinning.
func (e *Engine) replace(rising *rail) {
	works := func(r *rail) bool { return r.Up || r == rising }
	if !slices.ContainsFunc(e.rails, works) {
		return
	}
	for _, b := range e.memoryBuffers() {
		if !slices.ContainsFunc(e.rails, func(r *rail) bool { return works(r) && b.regions[r.index] != nil }) {
			for _, r := range e.rails {
				b.withdraw(r)
			}
		}
		_ = b.spread(rising, b.pinMemory) // its transfers fail if it is on no rail
		e.mu.Lock()
		b.moved()
		e.mu.Unlock()
	}
}

// withdraw deregisters the buffer from a rail that is down.
func (b *Buffer) withdraw(r *rail) {
	if mr := b.regions[r.index]; mr != nil && mr.Close() == nil {
		b.engine.mu.Lock()
		defer b.engine.mu.Unlock()
		b.regions[r.index] = nil
		b.moved()
	}
}

// shed makes the wanted bytes and some QPs fit the memlock limit, if it can, by leaving
// buffers on fewer rails. A rail is down meanwhile, since peers have its keys.
// The caller holds pinning.
func (e *Engine) shed(wanted, limit uint64) (enough bool) {
	if wanted+railCost <= limit {
		return true
	}
	spares, need := make([][]*Buffer, len(e.rails)), int64(wanted+railCost-limit)
	for _, b := range e.memoryBuffers() {
		held := slices.DeleteFunc(b.railsByMerit(nil), func(r *rail) bool { return b.regions[r.index] == nil })
		for i, r := range slices.Backward(held) {
			if i > 0 && need > 0 {
				spares[r.index], need = append(spares[r.index], b), need-int64(b.size)
			}
		}
	}
	if need > railCost {
		return false
	}
	for i, r := range e.rails {
		if len(spares[i]) == 0 {
			continue
		}
		wasUp := r.Up
		e.takeDown(r, r.card, nil)
		for _, b := range spares[i] {
			b.withdraw(r)
		}
		if wasUp {
			e.bringUp(r, r.Gbps)
		}
	}
	return true
}

func (e *Engine) memoryBuffers() []*Buffer {
	e.mu.Lock()
	defer e.mu.Unlock()
	buffers := slices.SortedFunc(maps.Values(e.buffers), func(a, b *Buffer) int { return cmp.Compare(a.id, b.id) })
	return slices.DeleteFunc(buffers, func(b *Buffer) bool { return b.memory == nil })
}

// forgetRegions is for a rail whose device is about to be closed, and its regions with it.
func (e *Engine) forgetRegions(r *rail) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.buffers {
		b.regions[r.index] = nil
		b.moved()
	}
}

// moved tells this engine's jobs and its peers where the buffer is now registered.
func (b *Buffer) moved() {
	e := b.engine
	now := make([]byte, len(e.rails))
	for i, r := range e.rails {
		now[i] = absent
		if b.regions[i] != nil {
			now[i] = byte(b.distance(r))
		}
	}
	if b.placement == placement(now) { // keys change only by way of absent
		return
	}
	b.placement = placement(now)
	for s := range e.sessions {
		s.reroute()
	}
	for _, g := range e.guests {
		if g.known[b.id] {
			g.send(b.keys())
		}
	}
}

func (b *Buffer) keys() message {
	m := message{Kind: kindKeys, Buffer: b.id, Size: b.size, ReadOnly: b.readOnly, Placement: []byte(b.placement)}
	m.Keys = make([]uverbs.Remote, len(b.regions))
	for i, mr := range b.regions {
		if mr != nil {
			m.Keys[i] = mr.Remote()
		}
	}
	return m
}
