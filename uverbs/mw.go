package uverbs

import (
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// MW is a memory window of type 2: a key for part of a region, which a QP grants
// ([OpBind]) and withdraws ([OpInvalidate], or the peer's [OpSendInv]) with no
// system call. Only the peer of the QP that bound it can use it.
type MW struct {
	object
	handle command.Handle
	closed atomic.Bool

	// The last bind. A lock here would make the buffers of every Work escape to the heap.
	addr, length atomic.Uint64
	key          atomic.Uint32
}

// AllocMW creates an unbound window. The region that it is bound to must have been registered with [BindWindows].
func (pd *PD) AllocMW() (*MW, error) {
	mw := &MW{}
	return created(mw, pd.dev.create("allocate an MW", &mw.object, kindMW, mw, func() error {
		r, err := pd.dev.conn.AllocMW(pd.handle)
		mw.handle, mw.number = command.Handle(r.MWHandle), r.RKey
		mw.key.Store(r.RKey)
		return err
	}, &pd.object))
}

// Remote returns what the peer needs to use the bind that was posted last. Each bind has a new key.
func (mw *MW) Remote() Remote {
	return Remote{Addr: mw.addr.Load(), Len: mw.length.Load(), Key: mw.key.Load()}
}

// checkBind returns why a window cannot expose b, or nil. A ConnectX does not
// check a bind, so the mistake would show only at the peer's first access.
func (pd *PD) checkBind(b Buffer) error {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	mr := pd.regions[b.Key]
	if mr == nil {
		return provider.Invalid("the window's buffer is of a region that is closed, or of another PD")
	}
	size, offset := uint64(len(mr.extent)), b.Addr-mr.iova
	switch {
	case offset > size || uint64(b.Len) > size-offset:
		return provider.Invalid("the window's %d bytes at offset %d are outside its region of %d", b.Len, int64(offset), size)
	case mr.access&BindWindows == 0:
		return provider.Invalid("the window's region was registered without BindWindows")
	}
	return nil
}

func (mw *MW) bound(b Buffer, key uint32) {
	mw.addr.Store(b.Addr)
	mw.length.Store(uint64(b.Len))
	mw.key.Store(key)
}

// nextKey changes the low byte, which is the part of a key that is ours.
func nextKey(key uint32) uint32 { return key&^0xff | (key+1)&0xff }

// Close frees the window, bound or not.
func (mw *MW) Close() error { return mw.close() }

func (mw *MW) shut()          { mw.closed.Store(true) }
func (mw *MW) destroy() error { return mw.dev.conn.DestroyMW(mw.handle) }
func (mw *MW) release() error { return nil }
