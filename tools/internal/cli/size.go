package cli

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?$`)

// ParseSize reads a number of bytes such as 65536, 64M or 1.5 GiB. Its units are binary.
func ParseSize(text string) (bytes float64, ok bool) {
	parts := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, false
	}
	bytes, _ = strconv.ParseFloat(parts[1], 64) // too large is infinite
	if parts[2] != "" {
		bytes = math.Ldexp(bytes, 10*(1+strings.Index("KMGT", parts[2])))
	}
	return bytes, true
}
