package limits

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// byteSize is a number of bytes, as a flag. Its units are binary.
type byteSize uint64

const unitLetters = "KMGT"

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?$`)

func (s *byteSize) Set(text string) error {
	parts := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("write a size like 65536, 64M or 1.5GiB")
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // too large is infinite
	if parts[2] != "" {
		size = math.Ldexp(size, 10*(1+strings.Index(unitLetters, parts[2])))
	}
	if size < 1 || size > 1<<50 {
		return errors.New("the size must be between 1 byte and 1024 TiB")
	}
	*s = byteSize(size)
	return nil
}

func (s byteSize) String() string {
	n, unit := uint64(s), "bytes"
	for i := 0; i < len(unitLetters) && n > 0 && n%1024 == 0; i++ {
		n, unit = n/1024, unitLetters[i:i+1]+"iB"
	}
	return fmt.Sprintf("%d %s", n, unit)
}

func (byteSize) Type() string { return "SIZE" }
