package mlx

import "math/bits"

// bitmap is a set of small numbers.
type bitmap []uint64

func (b bitmap) add(i uint32) { b[i/64] |= 1 << (i % 64) }

// take removes i, and reports whether it was there.
func (b bitmap) take(i uint32) bool {
	had := b[i/64]>>(i%64)&1 != 0
	b[i/64] &^= 1 << (i % 64)
	return had
}

// next returns the first member from i on, wrapping round to zero.
func (b bitmap) next(i uint32) (member uint32, found bool) {
	for range len(b) + 1 {
		if rest := b[i/64] >> (i % 64); rest != 0 {
			return i + uint32(bits.TrailingZeros64(rest)), true
		}
		i = (i/64 + 1) % uint32(len(b)) * 64
	}
	return 0, false
}
