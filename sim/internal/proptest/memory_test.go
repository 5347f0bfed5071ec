package proptest_test

import (
	"bytes"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

const (
	guardSize  = 64
	gapSize    = 8 // between the buffers of one request
	mostPieces = 3
)

// region is registered memory between two guards that are not, and what all of
// it should hold.
type region struct {
	mr          *uverbs.MR
	have, want  []byte // the registered part
	whole, twin []byte // with the guards
}

func (w *world) newRegion(pd *uverbs.PD, size int, access uverbs.Access) *region {
	r := &region{whole: make([]byte, size+2*guardSize)}
	must(w.random.Read(r.whole))
	r.twin = slices.Clone(r.whole)
	r.have, r.want = r.whole[guardSize:][:size], r.twin[guardSize:][:size]
	r.mr = must(pd.Register(r.have, access))
	return r
}

func (r *region) intact() bool { return bytes.Equal(r.whole, r.twin) }

// firstDifference returns an offset into the registered part, which may lie outside it.
func (r *region) firstDifference() int {
	i := 0
	for i < len(r.whole) && r.whole[i] == r.twin[i] {
		i++
	}
	return i - guardSize
}

// scatter is the buffers of one request, as ranges of a region.
type scatter []struct{ from, to int }

// room is what a scatter of that length takes up.
func room(length int) int { return length + mostPieces*gapSize }

// newScatter splits length bytes unevenly, with gaps, and leaves out empty pieces.
func newScatter(start, length, pieces int) (s scatter) {
	for ; length > 0; pieces-- {
		n := length
		if pieces > 1 {
			n = length/(2*pieces) + 1
		}
		s = append(s, struct{ from, to int }{start, start + n})
		start, length = start+n+gapSize, length-n
	}
	return s
}

func (s scatter) buffers(mr *uverbs.MR) (buffers []uverbs.Buffer) {
	for _, piece := range s {
		buffers = append(buffers, mr.Slice(piece.from, piece.to))
	}
	return buffers
}

// gather returns the first n bytes that the buffers hold.
func (s scatter) gather(memory []byte, n int) []byte {
	data := make([]byte, 0, n)
	for _, piece := range s {
		data = append(data, memory[piece.from:min(piece.to, piece.from+n-len(data))]...)
	}
	return data
}

func (s scatter) fill(memory, data []byte) {
	for _, piece := range s {
		data = data[copy(memory[piece.from:piece.to], data):]
	}
}

// excuse accepts whatever the buffers hold, as after a request that failed part way.
func (r *region) excuse(s scatter) {
	for _, piece := range s {
		copy(r.want[piece.from:piece.to], r.have[piece.from:piece.to])
	}
}
