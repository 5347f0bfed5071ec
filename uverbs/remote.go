package uverbs

import (
	"fmt"
)

// Remote is a range of a peer's memory, from its [MR.Remote] or [MW.Remote].
// It marshals as text. Len is for the user: the peer's adapter checks the bounds.
type Remote struct {
	Addr uint64
	Len  uint64
	Key  uint32
}

// At returns the part of r that starts offset bytes in.
func (r Remote) At(offset int) Remote {
	return Remote{Addr: r.Addr + uint64(offset), Len: r.Len - min(r.Len, uint64(offset)), Key: r.Key}
}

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
