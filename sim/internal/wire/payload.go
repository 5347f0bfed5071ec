package wire

import "slices"

// bufferSizes keep a queue of small packets from holding large buffers.
var bufferSizes = [...]int{256, 1024, MaxPayload}

// Resize gives the packet a payload of its own, n bytes long, and returns it for the caller to fill.
func (p *Packet) Resize(n int) []byte {
	if n > cap(p.buffer) {
		i, _ := slices.BinarySearch(bufferSizes[:len(bufferSizes)-1], n)
		p.buffer = make([]byte, max(n, bufferSizes[i]))
	}
	p.Payload = p.buffer[:n]
	return p.Payload
}

// Header returns a copy of p with no payload, which shares nothing with it.
func (p *Packet) Header() (h Packet) {
	p.CopyHeader(&h)
	return h
}

// CopyHeader is *h = p.Header(), with one copy in place of three.
func (p *Packet) CopyHeader(h *Packet) {
	*h = *p
	h.Payload, h.buffer, h.borrowed = nil, nil, nil
}

// Loan lets packets carry a request's own memory, which must stay as it is until the
// request ends. Its bytes are then copied once, to their destination, and take no room on the way.
type Loan struct {
	packets []*Packet // nil where one has gone back to its pool
}

// Lend makes memory the packet's payload.
func (l *Loan) Lend(p *Packet, memory []byte) {
	if len(l.packets) == cap(l.packets) {
		l.makeRoom()
	}
	l.packets = append(l.packets, p)
	p.Payload, p.borrowed = memory, &l.packets[len(l.packets)-1]
}

func (l *Loan) makeRoom() {
	const spare = 16
	out := slices.DeleteFunc(l.packets, func(p *Packet) bool { return p == nil })
	l.packets = slices.Grow(out, 2*len(out)+spare)
	for i, p := range l.packets {
		p.borrowed = &l.packets[i]
	}
}

// End gives a copy to each packet that is still on its way.
func (l *Loan) End() {
	for _, p := range l.packets {
		if p != nil {
			lent := p.Payload
			p.giveBack()
			copy(p.Resize(len(lent)), lent)
		}
	}
	l.packets = l.packets[:0]
}

// Next returns where Lend will write, for prefetching.
func (l *Loan) Next() []*Packet { return l.packets[len(l.packets):] }

func (p *Packet) giveBack() {
	if p.borrowed != nil {
		*p.borrowed, p.borrowed, p.Payload = nil, nil, nil
	}
}

// Pool recycles the packets of one fabric, under the fabric's lock.
type Pool struct{ free []*Packet }

// Get returns a packet with every field zero and an empty payload.
func (pool *Pool) Get() *Packet {
	last := len(pool.free) - 1
	if last < 0 {
		return new(Packet)
	}
	p := pool.free[last]
	pool.free = pool.free[:last]
	buffer := p.buffer
	*p = Packet{}
	p.buffer = buffer
	return p
}

// Put takes back a packet that nobody uses any more.
func (pool *Pool) Put(p *Packet) {
	p.giveBack()
	pool.free = append(pool.free, p)
}

// Clone returns a copy of p that shares nothing with it.
func (pool *Pool) Clone(p *Packet) *Packet {
	clone := pool.Get()
	buffer := clone.buffer
	*clone = p.Header()
	clone.buffer = buffer
	copy(clone.Resize(len(p.Payload)), p.Payload)
	return clone
}
