package misuse

import (
	"hash/maphash"
	"slices"
	"sort"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// A send buffer is on loan to the adapter from its doorbell to its completion.
// Loans may overlap, and an adapter may write into one, as when a pingpong
// receives into the buffer that it sends. So the checksums belong to the memory
// and not to the loans: memory on loan is cut into pieces, each of which lies
// wholly inside or outside every loan. A piece is compared with its checksum
// when a loan on it begins or ends, and before an adapter writes to it.

// pageSize bounds a piece, and so the cost of a small write into a large buffer.
const pageSize = 4096

var checksumSeed = maphash.MakeSeed()

// Foreign is a [memory.Region] of another process.
type Foreign interface {
	// Place returns the process's ID, and the region's address there.
	Place() (process int, address memory.Address)
}

// buffers is all the memory that is on loan.
type buffers struct {
	pages   map[page][]piece // each in the order of addresses
	spare   [][]piece        // so that a steady stream of loans allocates nothing
	loans   uint64           // counts those ever made
	scratch []byte
}

type page struct {
	process int // zero for this one
	number  memory.Address
}

// extent is a range of a region.
type extent struct {
	region         memory.Region
	offset, length uint64
}

// loan is one buffer of one request. Loans are numbered from 1, as they are made.
type loan struct {
	extent
	number uint64
}

// piece is a range within one page.
type piece struct {
	extent
	from     uint64 // in the page
	checksum uint64
	loans    int
	// The program changed it under the loans up to this number. Those up to
	// excusedUpTo are not blamed for that.
	changedUpTo, excusedUpTo uint64
}

func (p *piece) end() uint64 { return p.from + p.length }

// part returns the piece's bytes from one place in its page to another.
func (p piece) part(from, to uint64) piece {
	p.offset, p.length, p.from = p.offset+from-p.from, to-from, from
	return p
}

// byPage yields the extent as one new piece for each page that it touches.
func (e extent) byPage(yield func(page, piece) bool) {
	var process int
	var address memory.Address
	if bytes, local := memory.Local(e.region); local {
		address = memory.AddressOf(bytes)
	} else {
		process, address = e.region.(Foreign).Place()
	}
	for address += memory.Address(e.offset); e.length > 0; {
		from := uint64(address % pageSize)
		length := min(e.length, pageSize-from)
		if !yield(page{process, address / pageSize}, piece{extent: extent{e.region, e.offset, length}, from: from}) {
			return
		}
		address, e.offset, e.length = address+memory.Address(length), e.offset+length, e.length-length
	}
}

// firstAfter returns the index of the first piece that ends after a place.
func firstAfter(pieces []piece, at uint64) int {
	return sort.Search(len(pieces), func(i int) bool { return pieces[i].end() > at })
}

// overlapping visits the pieces that share a byte with an extent.
func (c *Checker) overlapping(e extent, visit func(*piece)) {
	for page, part := range e.byPage {
		pieces := c.buffers.pages[page]
		for i := firstAfter(pieces, part.from); i < len(pieces) && pieces[i].from < part.end(); i++ {
			visit(&pieces[i])
		}
	}
}

// renew takes the piece's checksum. Memory that cannot be read keeps its last one.
func (c *Checker) renew(p *piece) {
	c.Looks++
	if bytes := c.buffers.scratch[:p.length]; p.region.Read(p.offset, bytes) == nil {
		p.checksum = maphash.Bytes(checksumSeed, bytes)
	}
}

// compare notes whether the program has changed the piece since its last checksum.
func (c *Checker) compare(p *piece) {
	before := p.checksum
	c.renew(p)
	if p.checksum != before {
		p.changedUpTo = c.buffers.loans
	}
}

// splitAt sees to it that no piece straddles a place in its page.
func (c *Checker) splitAt(pieces []piece, at uint64) []piece {
	i := firstAfter(pieces, at)
	if i == len(pieces) || pieces[i].from >= at {
		return pieces
	}
	whole := &pieces[i]
	c.compare(whole)
	pieces = slices.Replace(pieces, i, i+1, whole.part(whole.from, at), whole.part(at, whole.end()))
	c.renew(&pieces[i])
	c.renew(&pieces[i+1])
	return pieces
}

func (c *Checker) lend(e extent) loan {
	b := &c.buffers
	if b.pages == nil {
		b.pages, b.scratch = map[page][]piece{}, make([]byte, pageSize)
	}
	for page, part := range e.byPage {
		pieces := b.pages[page]
		if last := len(b.spare) - 1; pieces == nil && last >= 0 {
			pieces, b.spare = b.spare[last], b.spare[:last]
		}
		b.pages[page] = c.cover(c.splitAt(c.splitAt(pieces, part.from), part.end()), part)
	}
	b.loans++
	return loan{e, b.loans}
}

// cover adds a loan to each piece within part, and fills the gaps with new pieces.
func (c *Checker) cover(pieces []piece, part piece) []piece {
	for i, at := firstAfter(pieces, part.from), part.from; at < part.end(); i++ {
		gapEnd := part.end()
		if i < len(pieces) {
			gapEnd = min(gapEnd, pieces[i].from)
		}
		if gapEnd > at {
			pieces = slices.Insert(pieces, i, part.part(at, gapEnd))
			c.renew(&pieces[i])
		} else {
			c.compare(&pieces[i])
		}
		pieces[i].loans++
		at = pieces[i].end()
	}
	return pieces
}

// giveBack ends a loan, and reports whether the program changed the buffer during it.
func (c *Checker) giveBack(l loan) (changed bool) {
	b := &c.buffers
	for page, part := range l.byPage {
		pieces := b.pages[page]
		first, end := firstAfter(pieces, part.from), firstAfter(pieces, part.end())
		for i := first; i < end; i++ {
			p := &pieces[i]
			c.compare(p)
			p.loans--
			changed = changed || p.excusedUpTo < l.number && l.number <= p.changedUpTo
		}
		kept := slices.DeleteFunc(pieces[first:end], func(p piece) bool { return p.loans == 0 })
		pieces = slices.Delete(pieces, first+len(kept), end)
		if len(pieces) > 0 {
			b.pages[page] = pieces
		} else {
			delete(b.pages, page)
			b.spare = append(b.spare, pieces)
		}
	}
	return changed
}

// Writable returns a key's memory for an adapter to write to. What is written
// through it does not count as the program's change.
func (c *Checker) Writable(k *Key, region memory.Region) memory.Region {
	if len(c.buffers.pages) == 0 {
		return region
	}
	k.watched = watchedRegion{region, c}
	return &k.watched
}

// Excuse is for data that an adapter hands over inside a completion. The driver
// copies it to its place at some later time, which no check can see.
func (c *Checker) Excuse(at transport.Span, length uint32) {
	c.overlapping(extent{at.Memory, at.Offset, uint64(length)}, func(p *piece) { p.excusedUpTo = c.buffers.loans })
}

// watchedRegion keeps the checksums right across an adapter's writes.
type watchedRegion struct {
	memory.Region
	checker *Checker
}

// Write implements [memory.Region].
func (w *watchedRegion) Write(offset uint64, p []byte) error {
	return w.change(offset, uint64(len(p)), func() error { return w.Region.Write(offset, p) })
}

// Store64 implements [memory.Region], for atomics.
func (w *watchedRegion) Store64(offset, v uint64) error {
	return w.change(offset, 8, func() error { return w.Region.Store64(offset, v) })
}

func (w *watchedRegion) change(offset, length uint64, write func() error) error {
	c, written := w.checker, extent{w.Region, offset, length}
	c.overlapping(written, c.compare)
	err := write()
	c.overlapping(written, c.renew)
	return err
}
