package mlx

import "sync"

// SRQConfig is the memory and the number of a shared receive queue.
type SRQConfig struct {
	Layout SRQLayout
	Memory []byte // Layout.Size() bytes, formatted by Layout.Format
	Record *[RecordSize]byte
	Number uint32

	Trace      func(Event) // may be nil
	RecvPosted func()      // may be nil; called after the record has moved
}

// SRQ is a receive ring that many queue pairs share. Its entries complete in any
// order, so they form a list: each begins with the index of the next.
type SRQ struct {
	ring       []byte
	stride     uint32
	ids        []uint64
	head, tail uint32 // the free list; tail is never posted
	count      uint32 // requests posted
	record     *uint32
	hooked     bool

	config  SRQConfig
	errFull error

	mu    sync.Mutex // held to change lanes
	lanes laneList
}

// Format links the entries of a new ring: those in use, and apart from them the spare ones.
func (l SRQLayout) Format(memory []byte) {
	for i := range l.Entries {
		next := i + 1
		if i == l.Recvs || next == l.Entries {
			next = 0
		}
		be.PutUint16(memory[i*l.Stride+2:], uint16(next))
	}
}

// NewSRQ starts an empty queue. It panics if the memory does not fit the layout.
func NewSRQ(c SRQConfig) *SRQ {
	return &SRQ{
		ring:    c.Memory[:c.Layout.Size()],
		stride:  uint32(c.Layout.Stride),
		ids:     make([]uint64, c.Layout.Recvs+1),
		tail:    uint32(c.Layout.Recvs),
		record:  word(c.Record[:4]),
		hooked:  c.Trace != nil || c.RecvPosted != nil,
		config:  c,
		errFull: QueueFull("shared receives", c.Layout.Recvs),
	}
}

// Recv posts a receive.
func (s *SRQ) Recv(id uint64, buffers ...Buffer) error {
	if len(buffers) != 1 || !buffers[0].plain() || s.stride != 2*segmentSize || s.hooked || s.head == s.tail {
		return s.recvAny(id, buffers)
	}
	putBuffer(segmentAt(s.ring, s.head*2*segmentSize+segmentSize)[:], &buffers[0])
	s.publish(id, s.head*2*segmentSize)
	return nil
}

func (s *SRQ) publish(id uint64, offset uint32) {
	s.ids[s.head] = id
	s.head = uint32(be.Uint16(segmentAt(s.ring, offset)[2:]))
	s.count++
	publishToDevice(s.record, swap32(s.count&0xffff))
}

func (s *SRQ) recvAny(id uint64, buffers []Buffer) error {
	c := &s.config
	if err := CheckBuffers(buffers, c.Layout.Buffers); err != nil {
		return err
	}
	if s.head == s.tail && !s.reclaim() {
		return s.errFull
	}
	offset := s.head * s.stride
	wqe := s.ring[offset:][:s.stride]
	rest := wqe[segmentSize:]
	for i := range buffers {
		putBuffer(rest, &buffers[i])
		rest = rest[segmentSize:]
	}
	if len(rest) > 0 {
		putBuffer(rest, &Buffer{Key: endOfList})
		rest = rest[segmentSize:]
	}
	if c.Trace != nil {
		c.Trace(Event{Kind: EventSRQWQE, Queue: c.Number, Index: s.head, Bytes: wqe[:len(wqe)-len(rest)]})
	}
	s.publish(id, offset)
	if c.RecvPosted != nil {
		c.RecvPosted()
	}
	return nil
}
