package engine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// work is what the client asks for.
type work struct {
	Size   int64 `json:"size"`
	Page   int64 `json:"page,omitzero"` // zero for one range
	Read   bool  `json:"read"`
	Verify bool  `json:"verify"`
}

const maxPages = 1 << 22

func (w work) check() error {
	switch {
	case w.Size < 1 || w.Page < 0:
		return errors.New("--size and --page must be above zero")
	case w.Page > w.Size:
		return fmt.Errorf("a --page of %s is more than the --size of %s", bytesize.Format(w.Page), bytesize.Format(w.Size))
	case w.Page > 0 && w.Size/w.Page > maxPages:
		return fmt.Errorf("that makes %d pages, and the limit is %d; raise --page or lower --size", w.Size/w.Page, maxPages)
	}
	return nil
}

// ranges are the same at both ends. The client's pages are in order and the
// server's shuffled, but for a short last one.
func (w work) ranges() []transfer.Range {
	size, page := int(w.Size), int(cmp.Or(w.Page, w.Size))
	ranges := make([]transfer.Range, 0, size/page+1)
	for i, place := range rand.New(rand.NewPCG(1, 1)).Perm(size / page) {
		ranges = append(ranges, transfer.Range{Local: i * page, Remote: place * page, Len: page})
	}
	if rest := size % page; rest > 0 {
		ranges = append(ranges, transfer.Range{Local: size - rest, Remote: size - rest, Len: rest})
	}
	return ranges
}

// pages is one end's view of the ranges.
type pages struct {
	memory []byte
	ranges []transfer.Range
	server bool
}

func (p pages) offset(r transfer.Range) int {
	if p.server {
		return r.Remote
	}
	return r.Local
}

// pattern is a round's bytes, in the order of the ranges. A page that is misplaced or stale does not match it.
func pattern(round int) *rand.ChaCha8 {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(round))
	return rand.NewChaCha8(seed)
}

func (p pages) fill(round int) {
	source := pattern(round)
	for _, r := range p.ranges {
		_, _ = source.Read(p.memory[p.offset(r):][:r.Len]) // it cannot fail
	}
}

func (p pages) verify(round int) error {
	source, chunk := pattern(round), make([]byte, 64<<10)
	for _, r := range p.ranges {
		for at, end := p.offset(r), p.offset(r)+r.Len; at < end; at += len(chunk) {
			got := p.memory[at:min(at+len(chunk), end)]
			want := chunk[:len(got)]
			if _, _ = source.Read(want); bytes.Equal(got, want) {
				continue
			}
			i := 0
			for got[i] == want[i] {
				i++
			}
			return fmt.Errorf("after transfer %d, byte %d is %#02x and should be %#02x", round+1, at+i, got[i], want[i])
		}
	}
	return nil
}
