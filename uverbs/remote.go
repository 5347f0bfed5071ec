package uverbs

import (
	"fmt"
	"math"
)

// Remote is a range of a peer's memory, from its [MR.Remote] or [MW.Remote].
// It marshals as text. A write, read or atomic that passes its end is refused when
// posted. If Len is zero the end is unknown, and only the peer's adapter checks.
type Remote struct {
	Addr uint64
	Len  uint64
	Key  uint32
}

// nowhere is the Addr of a Remote that has no bytes left. It tells such a Remote
// from one of unknown length, in any encoding.
const nowhere = math.MaxUint64

// At returns the part of r that starts offset bytes in. If the offset is outside
// r, the result has no address, and holds nothing.
func (r Remote) At(offset int) Remote {
	switch {
	case r.unbounded():
		return Remote{Addr: r.Addr + uint64(offset), Key: r.Key}
	case uint64(offset) < r.Len:
		return Remote{Addr: r.Addr + uint64(offset), Len: r.Len - uint64(offset), Key: r.Key}
	}
	return Remote{Addr: nowhere, Key: r.Key}
}

func (r Remote) unbounded() bool { return r.Len == 0 && r.Addr != nowhere }

func (r Remote) holds(length uint64) bool { return length <= r.Len || r.unbounded() }

func (r Remote) String() string { return fmt.Sprintf("addr=%#x len=%d key=%#x", r.Addr, r.Len, r.Key) }

// MarshalText returns the same as String.
func (r Remote) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (r *Remote) UnmarshalText(text []byte) error {
	var v Remote
	err := parseFields(text, []string{"addr", "key"}, map[string]func(string) error{
		"addr": number(&v.Addr, 64), "len": number(&v.Len, 64), "key": number(&v.Key, 32),
	})
	if err != nil {
		return fmt.Errorf("remote memory %.200q: %w", text, err)
	}
	*r = v
	return nil
}
