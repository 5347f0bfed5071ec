package uverbs

import (
	"fmt"
	"strconv"
	"strings"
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

// parseFields reads words of the form name=value, in any order and letter case.
// It skips other words and names, so that a prefix or a later version does no harm.
func parseFields(text []byte, required []string, parsers map[string]func(string) error) error {
	seen := map[string]bool{}
	for word := range strings.FieldsSeq(strings.ToLower(strings.TrimPrefix(string(text), "\ufeff"))) {
		name, value, _ := strings.Cut(word, "=")
		parse := parsers[name]
		if parse == nil {
			continue
		}
		if seen[name] {
			return fmt.Errorf("%s is given twice", name)
		}
		seen[name] = true
		if err := parse(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, name := range required {
		if !seen[name] {
			return fmt.Errorf("%s is missing", name)
		}
	}
	return nil
}

func number[T ~uint8 | ~uint16 | ~uint32 | ~uint64](to *T, bits int) func(string) error {
	return func(s string) error {
		digits, hex := strings.CutPrefix(s, "0x")
		base := 10
		if hex {
			base = 16
		}
		n, err := strconv.ParseUint(digits, base, bits)
		if err != nil {
			return fmt.Errorf("%.40q is not a number of %d bits", s, bits)
		}
		*to = T(n)
		return nil
	}
}
