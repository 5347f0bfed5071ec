package uverbs

import (
	"sync"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// PD is a protection domain. A QP can reach only the memory of its own.
type PD struct {
	object
	passive
	handle command.Handle
	// id is unique in the process. Posts compare it, because loading a pointer
	// atomically would make their buffers escape to the heap.
	id uint64

	hasDMABuf atomic.Bool // it has had one that receives can use

	mu      sync.Mutex
	regions map[uint32]*MR     // by local key
	located atomic.Pointer[MR] // what locate found last; changed under the lock
}

var lastPD atomic.Uint64

// AllocPD creates a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	pd := &PD{id: lastPD.Add(1), regions: map[uint32]*MR{}}
	return created(pd, d.create("allocate a PD", &pd.object, kindPD, pd, func() (err error) {
		pd.handle, err = d.conn.AllocPD()
		return err
	}, &d.object))
}

func created[T any](v *T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return v, nil
}

// Device returns the domain's device.
func (pd *PD) Device() *Device { return pd.dev }

// Close closes the domain and all that was made from it.
func (pd *PD) Close() error { return pd.close() }

func (pd *PD) destroy() error { return pd.dev.conn.DestroyPD(pd.handle) }
