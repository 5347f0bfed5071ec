package mlx

import "sync"

// Register is a doorbell register in a mapped UAR page.
type Register struct {
	Page   []byte
	Offset int
	// BlueFlame is the size of each of the register's two halves, or zero for a
	// non-cached register. Any number of queues may use a non-cached one,
	// whose doorbells are single stores.
	BlueFlame int
	// Shared lets several queues use a BlueFlame register. They all get the same one.
	Shared *SharedRegister
	// Rung, unless nil, is told of each store: its offset, its length and its
	// first eight bytes. A real adapter needs no telling.
	Rung func(offset, length int, head [8]byte)
	// Owner is kept reachable for as long as a queue may store to Page.
	Owner any
}

// SharedRegister makes queues take turns at a BlueFlame register, so that their
// stores do not mingle and the halves alternate. The zero value is ready.
type SharedRegister struct {
	mu   sync.Mutex
	half uint32 // the offset within the register of the half to ring next
	_    cacheLine
}

const doorbellSize = 8

// Store writes value to the word of a doorbell record and then head to the
// register, with the fences between and after. Queues do this themselves; it is
// for code that builds its own.
func (r *Register) Store(record *[4]byte, value uint32, head [8]byte) {
	if r.Shared != nil {
		r.Shared.mu.Lock()
		defer r.Shared.mu.Unlock()
	}
	showRelease(word(record[:]), swap32(value))
	ringRegister(word(record[:]), &r.Page[r.Offset : r.Offset+doorbellSize][0], &head[0], swap32(value), doorbellSize)
	if r.Rung != nil {
		r.Rung(r.Offset, doorbellSize, head)
	}
}

// check panics unless the register lies inside its page.
func (r *Register) check() {
	if r.BlueFlame < maxBlueFlame {
		r.BlueFlame = 0 // no adapter's is smaller, and the short paths count on that
	}
	_ = r.Page[r.Offset+max(doorbellSize, 2*r.BlueFlame)-1]
}
