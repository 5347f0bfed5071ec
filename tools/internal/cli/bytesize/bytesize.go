// Package bytesize reads and writes numbers of bytes for every flag that takes
// one. The units are binary: 4K is 4096.
package bytesize

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

const (
	units   = "KMGT"
	largest = 1 << 50
)

var syntax = regexp.MustCompile(`^(?:(0X[0-9A-F]+)|(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?)$`)

// Parse reads a size such as 65536, 0x1000, 64M or 1.5 GiB.
func Parse(text string) (int64, error) {
	parts := syntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, errors.New("write a size such as 512, 4K or 1.5M")
	}
	hex, decimal, unit := parts[1], parts[2], parts[3]
	if hex != "" {
		decimal = hex + "P0" // the exponent that ParseFloat requires after hexadecimal digits
	}
	n, _ := strconv.ParseFloat(decimal, 64) // too large is infinite
	if unit != "" {
		n = math.Ldexp(n, 10*(1+strings.Index(units, unit)))
	}
	switch {
	case n > largest:
		return 0, fmt.Errorf("no size is above %s", Format(largest))
	case unit == "" && n != math.Trunc(n):
		return 0, errors.New("a size is in whole bytes")
	}
	return int64(n), nil
}

// Format writes a size for a message, such as 256 MiB or 1000 bytes.
func Format(n int64) string {
	n, unit := inLargestUnit(n)
	if unit == "" {
		return fmt.Sprintf("%d bytes", n)
	}
	return fmt.Sprintf("%d %siB", n, unit)
}

// inLargestUnit divides n by the largest unit that leaves no remainder.
func inLargestUnit(n int64) (_ int64, unit string) {
	for i := 0; i < len(units) && n > 0 && n%1024 == 0; i++ {
		n, unit = n/1024, units[i:i+1]
	}
	return n, unit
}

// Flag returns a flag that stores a size in *n. What *n holds is the default.
func Flag[T ~int | ~int64](n *T) pflag.Value { return flag[T]{n} }

type flag[T ~int | ~int64] struct{ n *T }

func (flag[T]) Type() string { return "SIZE" }

func (f flag[T]) String() string {
	n, unit := inLargestUnit(int64(*f.n))
	return strconv.FormatInt(n, 10) + unit
}

func (f flag[T]) Set(text string) error {
	n, err := Parse(text)
	if err != nil {
		return err
	}
	if int64(T(n)) != n {
		return errors.New("the size is too large for a 32-bit machine")
	}
	*f.n = T(n)
	return nil
}
