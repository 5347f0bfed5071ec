package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// System is what two ends agree on before they make buffers and QPs.
type System struct {
	Page      int    `json:"page"` // small messages step through this much memory
	CacheLine int    `json:"cache_line"`
	MTU       ib.MTU `json:"mtu"`
}

// Agree returns the larger page and cache line, and the smaller MTU.
func (c *Channel) Agree(ctx context.Context, ours System) (System, error) {
	theirs, err := c.swapSystem(ctx, ours)
	const largestPage, longestLine = 1 << 20, 1 << 10
	switch {
	case err != nil:
		return ours, fmt.Errorf("couldn't exchange page sizes and MTUs: %w", err)
	case theirs.Page > largestPage || theirs.CacheLine > longestLine || theirs.MTU.Bytes() == 0:
		return ours, fmt.Errorf("the peer claims pages of %d bytes, cache lines of %d and MTU code %d", theirs.Page, theirs.CacheLine, uint8(theirs.MTU))
	}
	return System{max(ours.Page, theirs.Page), max(ours.CacheLine, theirs.CacheLine), min(ours.MTU, theirs.MTU)}, nil
}

func (c *Channel) swapSystem(ctx context.Context, s System) (System, error) {
	if !c.Stock() {
		return Swap(ctx, c, s)
	}
	for _, n := range []*int{&s.Page, &s.CacheLine} {
		b, err := c.swapBytes(ctx, binary.BigEndian.AppendUint32(nil, uint32(*n)))
		if err != nil {
			return s, err
		}
		*n = int(binary.BigEndian.Uint32(b))
	}
	b, err := c.swapBytes(ctx, []byte{'0' + byte(s.MTU), 0})
	if err == nil {
		s.MTU = ib.MTU(b[0] - '0')
	}
	return s, err
}

// SwapKey swaps a key, which perftest also does as a barrier. If patient, the peer
// may be in the middle of a test, and has as long as it takes.
//
// perftest reads a key with a GID only if it sends one, so a server answers in the client's form.
func (c *Channel) SwapKey(ctx context.Context, ours Key, patient bool) (theirs Key, err error) {
	if !c.Stock() {
		return Swap(ctx, c, ours)
	}
	extra := 0
	if c.Version >= widerStruct {
		extra = secondAddressSize
	}
	write := func() {
		if c.overCM {
			c.write(slices.Insert(ours.binary(), secondAddressAt, make([]byte, extra)...))
			return
		}
		if !c.client {
			ours.GIDIndex = theirs.GIDIndex
		}
		c.write(ours.text())
	}
	err = c.inTurn(write, func() (err error) {
		if patient {
			err = c.await(ctx)
		}
		if err == nil {
			theirs, err = c.readKey(ctx, extra)
		}
		return err
	})
	if err == nil && c.client && !c.overCM && (ours.GIDIndex == nil) != (theirs.GIDIndex == nil) {
		err = errors.New("only one end sends a GID; give -x to both, or to neither")
	}
	return theirs, err
}

func (c *Channel) readKey(ctx context.Context, extra int) (Key, error) {
	if c.overCM {
		b, err := c.take(ctx, structure+extra)
		if err != nil {
			return Key{}, err
		}
		return parseBinary(slices.Delete(b, secondAddressAt, secondAddressAt+extra)), nil
	}
	text, err := c.take(ctx, shortText)
	if err == nil && text[shortText-1] != 0 {
		var rest []byte
		rest, err = c.take(ctx, longText-shortText)
		text = append(text, rest...)
	}
	if err != nil {
		return Key{}, err
	}
	return parseText(text)
}

// Report is an end's bandwidth. Peak and Average are in whatever unit the sender prints.
type Report struct {
	Size, Iterations    uint64
	Peak, Average, Mpps float64
}

// SwapReport swaps reports, once the peer has finished its test.
func (c *Channel) SwapReport(ctx context.Context, r Report) (Report, error) {
	if !c.Stock() {
		return Swap(ctx, c, r)
	}
	words := []uint64{r.Size, r.Iterations, math.Float64bits(r.Peak), math.Float64bits(r.Average), math.Float64bits(r.Mpps)}
	for i, word := range words {
		err := c.inTurn(func() { c.write(binary.BigEndian.AppendUint64(nil, word)) }, func() error {
			if err := c.await(ctx); err != nil {
				return err
			}
			b, err := c.take(ctx, 8)
			if err == nil {
				words[i] = binary.BigEndian.Uint64(b)
			}
			return err
		})
		if err != nil {
			return Report{}, err
		}
	}
	return Report{words[0], words[1], figure(words[2]), figure(words[3]), figure(words[4])}, nil
}

// figure returns zero for what is no rate. A server that only waits sends unset memory.
func figure(bits uint64) float64 {
	const absurd = 1e12
	if f := math.Float64frombits(bits); f > 1/absurd && f < absurd {
		return f
	}
	return 0
}
