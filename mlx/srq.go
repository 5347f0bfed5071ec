package mlx

import "sync"

// SRQConfig is the memory and the number of a shared receive queue.
type SRQConfig struct {
	Layout SRQLayout
	Memory []byte // Layout.Size() bytes, formatted by Layout.Format
	Record *[RecordSize]byte
	Number uint32

	// An XRC SRQ completes on its own CQ, whichever queue pair a message came through.
	CQ        *CQ    // nil for any other
	UserIndex uint32 // from Directory.Reserve

	Locate     Locator     // needed if a QP that uses it was created with scatter-to-CQE
	Trace      func(Event) // may be nil
	RecvPosted func()      // may be nil; called after the record has moved
}

// SRQ is a receive ring that many queue pairs share. Its entries complete in any
// order, so they form a list: each begins with the index of the next.
type SRQ struct {
	ring   []byte
	stride uint32
	ids    []uint64
	record *uint32

	// The free list is one run of neighbouring entries, which wraps round the
	// ring. Its last entry is posted only once it has been linked to the next run.
	mask   uint32
	count  uint32 // requests posted
	shift  uint32 // the next entry is count plus this
	linked uint32 // the count at which the next entry is the run's last
	limit  uint32 // the short path may post until count is here; recvAny sets it
	jumps  int    // entries that are linked to another than their neighbour
	spare  bitmap // entries that have come back, and are in no list

	config  SRQConfig
	errFull error
	standIn *QP // of an XRC SRQ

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
		viewOf[linkSegment](memory[i*l.Stride:]).next = toBE16(uint16(next))
	}
}

// NewSRQ starts an empty queue. It panics if the memory does not fit the layout.
func NewSRQ(c SRQConfig) *SRQ {
	s := &SRQ{
		ring:    c.Memory[:c.Layout.Size()],
		stride:  uint32(c.Layout.Stride),
		ids:     make([]uint64, c.Layout.Recvs+1),
		spare:   make(bitmap, c.Layout.Recvs/64+1),
		mask:    uint32(c.Layout.Recvs),
		linked:  uint32(c.Layout.Recvs),
		record:  word(c.Record[recvRecord:]),
		config:  c,
		errFull: queueFull("shared receives", c.Layout.Recvs),
	}
	if c.CQ != nil {
		s.standIn = &QP{user: c.UserIndex, ofSRQ: true, returns: c.CQ.laneTo(s), config: QPConfig{UserIndex: c.UserIndex, SendCQ: c.CQ, RecvCQ: c.CQ}}
		c.CQ.directory.set(c.UserIndex, s.standIn)
	}
	return s
}

// Recv posts a receive.
func (s *SRQ) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		count := s.count
		if len(buffers) != 1 || !buffers[0].plain() || count == s.limit {
			return s.recvAny(id, buffers)
		}
		entry := (count + s.shift) & s.mask
		*at(s.ids, entry) = id
		view[srqWQE](s.ring, entry*shortStride).data.set(&buffers[0])
		s.publish(count + 1)
		return nil
	})
}

// shortStride is the size of an srqWQE, which has room for one buffer.
const shortStride = 2 * segmentSize

// RecvBatch posts receives and returns how many, with the error that stopped it short.
func (s *SRQ) RecvBatch(batch []Receive) (n int, err error) {
	for n = s.recvShort(batch); n < len(batch); n += 1 + s.recvShort(batch[n+1:]) {
		if err := s.recvAny(batch[n].ID, []Buffer{batch[n].Buffer}); err != nil {
			return n, err
		}
	}
	return n, nil
}

// recvShort, publish and recvAny are as those of a [RecvQueue].
func (s *SRQ) recvShort(batch []Receive) (n int) {
	first := s.nextEntry()
	ids, ring := s.ids[first:], s.ring
	batch = batch[:min(len(batch), len(ids), int(s.limit-s.count))]
	ids = ids[:len(batch)]
	for offset := first * shortStride; n < len(batch) && batch[n].Buffer.plain(); n, offset = n+1, offset+shortStride {
		view[srqWQE](ring, offset).data.set(&batch[n].Buffer)
		ids[n] = batch[n].ID
	}
	s.publish(s.count + uint32(n))
	return n
}

func (s *SRQ) nextEntry() uint32 { return (s.count + s.shift) & s.mask }

func (s *SRQ) publish(count uint32) {
	s.count = count
	publishToDevice(s.record, swap32(count&counterMask))
}

func (s *SRQ) recvAny(id uint64, buffers []Buffer) error {
	c := &s.config
	if err := checkBuffers(buffers, c.Layout.Buffers); err != nil {
		return err
	}
	entry := s.nextEntry()
	if s.count == s.linked && !s.reclaim() {
		return s.errFull
	}
	s.limit = s.linked
	if s.stride != shortStride || c.Trace != nil || c.RecvPosted != nil {
		s.limit = s.count + 1
	}
	s.ids[entry] = id
	wqe := s.ring[entry*s.stride:][:s.stride]
	size := segmentSize + putReceiveList(wqe[segmentSize:], buffers) // after the link
	if c.Trace != nil {
		c.Trace(Event{Kind: EventSRQWQE, Queue: c.Number, Index: entry, Bytes: wqe[:size]})
	}
	s.publish(s.count + 1)
	if c.RecvPosted != nil {
		c.RecvPosted()
	}
	return nil
}

// Config returns what the queue was made from, for code that writes the ring itself.
func (s *SRQ) Config() SRQConfig { return s.config }
