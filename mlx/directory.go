package mlx

import (
	"sync"
	"sync/atomic"
)

// Directory finds a queue pair by the user index in its CQEs. The CQs of one
// device context share one. The zero value is empty, and it is safe for
// concurrent use.
type Directory struct {
	table atomic.Pointer[[]atomic.Pointer[QP]] // replaced to grow, so that pollers need no lock

	mu   sync.Mutex
	next uint32
	free []uint32
}

// Reserve returns an unused index.
func (d *Directory) Reserve() uint32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.free) - 1; last >= 0 {
		index := d.free[last]
		d.free = d.free[:last]
		return index
	}
	d.next++
	return d.next - 1
}

// Release gives back the index of a queue pair that was retired or never made.
func (d *Directory) Release(index uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free = append(d.free, index)
}

func (d *Directory) set(index uint32, qp *QP) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var table []atomic.Pointer[QP]
	if t := d.table.Load(); t != nil {
		table = *t
	}
	if int(index) >= len(table) {
		grown := make([]atomic.Pointer[QP], 2*index+8)
		for i := range table {
			grown[i].Store(table[i].Load())
		}
		table = grown
		d.table.Store(&grown)
	}
	table[index].Store(qp)
}

func (d *Directory) get(index uint32) *QP {
	if t := d.table.Load(); t != nil && int(index) < len(*t) {
		return (*t)[index].Load()
	}
	return nil
}
