package uverbs

import (
	"fmt"
	"strconv"
	"strings"
)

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
