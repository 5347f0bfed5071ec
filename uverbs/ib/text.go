package ib

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

func parseNumber(what, s string, bits int) (uint64, error) {
	digits, hex := strings.CutPrefix(fold(s), "0x")
	base := 10
	if hex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, bits)
	if err != nil {
		return 0, fmt.Errorf("%s %q is not a number from 0 to %#x", what, s, uint64(1)<<bits-1)
	}
	return n, nil
}

func unmarshal[T any](to *T, text []byte, parse func(string) (T, error)) error {
	v, err := parse(string(text))
	if err == nil {
		*to = v
	}
	return err
}

// enum names the values of a type. Codes come from other nodes, so one with no
// name still has a text form that parses back.
type enum[T ~uint8 | ~uint16] struct {
	what  string
	names map[T]string
}

func (e enum[T]) format(v T) string {
	if name, ok := e.names[v]; ok {
		return name
	}
	return fmt.Sprintf("unknown(%d)", uint16(v))
}

func (e enum[T]) parse(s string) (T, error) {
	var known []string
	for _, v := range slices.Sorted(maps.Keys(e.names)) {
		if fold(e.names[v]) == fold(s) {
			return v, nil
		}
		known = append(known, e.names[v])
	}
	var v T
	if _, err := fmt.Sscanf(fold(s), "unknown(%d)", &v); err == nil {
		return v, nil
	}
	return 0, fmt.Errorf("%s %q is none of %s", e.what, s, strings.Join(known, ", "))
}
